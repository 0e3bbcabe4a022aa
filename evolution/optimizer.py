"""The interface between a run and its search algorithm."""

import json
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from messor.core.errors import InputError


class Optimizer(Protocol):
    """A search algorithm that maximizes points. It does not know what evaluates its teams."""

    def ask(self) -> ArrayLike:
        """Return the next generation, with shape (teams, genes) for clones or (teams, robots, genes).

        Floats are weights, and integers are genes.
        """

    def tell(self, points: NDArray[np.float64], /) -> None:
        """Accept the (teams, robots) mean points per trial of the teams from the last `ask`."""

    def get_state(self) -> Any:
        """Return all state as JSON-compatible data. It is called only after a `tell`.

        Arrays are stored as nested lists.
        """

    def set_state(self, state: Any, /) -> None:
        """Continue from a state that `get_state` returned."""


def serialize_state(optimizer: Optimizer) -> Any:
    """Return the state of `optimizer` as plain data. Raises InputError if JSON cannot hold it."""

    def convert_array(value: object) -> Any:
        if isinstance(value, np.ndarray | np.generic):
            return value.tolist()
        raise InputError(
            f"{type(optimizer).__qualname__}.get_state returned a {type(value).__name__}; expected only "
            "dicts, lists, arrays, strings and numbers."
        )

    return json.loads(json.dumps(optimizer.get_state(), default=convert_array))
