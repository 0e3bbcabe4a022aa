"""The results of `rig check`."""

from enum import StrEnum
from typing import NamedTuple


class Status(StrEnum):
    """The outcome of a check, as it is printed."""

    PASSED = "ok"
    FAILED = "FAIL"
    SKIPPED = "SKIP"


class Finding(NamedTuple):
    """The result of one check of `subject`, which is a robot's label or a part of the rig."""

    subject: str
    text: str
    status: Status


def create_finding(subject: str, text: str, has_passed: bool, remedy: str = "") -> Finding:
    """Return a passed finding, or a failed one with `remedy` appended to its `text`."""
    if has_passed:
        return Finding(subject, text, Status.PASSED)
    return Finding(subject, f"{text}. {remedy}" if remedy else text, Status.FAILED)


def create_skip(subject: str, skipped_checks: str, reason: str) -> Finding:
    """Return the finding for a check that was skipped. `skipped_checks` ends in "was" or "were"."""
    return Finding(subject, f"{skipped_checks} not checked: {reason}", Status.SKIPPED)
