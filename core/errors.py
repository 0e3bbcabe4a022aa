"""Exceptions and warnings for problems that the user can correct."""


class InputError(ValueError):
    """An invalid file, setting or directory. The message names the cause and the correction."""


class HardwareError(InputError):
    """A robot, link or camera is unreachable or misbehaves."""


class InputWarning(UserWarning):
    """Input that is valid, but probably not intended."""
