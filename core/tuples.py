"""Traversal of the nested tuples that hold a kernel's state and arguments."""

from collections.abc import Iterator
from typing import Any


def flatten_tuple(value: Any) -> Iterator[Any]:
    """Yield the leaves of the nested tuple `value`, depth first."""
    if isinstance(value, tuple):
        for item in value:
            yield from flatten_tuple(item)
    else:
        yield value
