"""Defines the operator, who places the bodies before a run and reviews each trial after it."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from messor.hardware.trials.database import RecordedTrial


class Operator(Protocol):
    """The manual steps of an experiment. `RigSession.select_operator` chooses the implementation."""

    def place_bodies(
        self, poses: NDArray[np.floating], instruction: str, wait_until_placed: Callable[[], None]
    ) -> None:
        """Block until the bodies are at `poses`.

        Args:
            poses: (body_count, 3) x in cm, y in cm and heading in radians. NaN removes a body from the arena.
            instruction: The request, as a sentence for a person.
            wait_until_placed: Blocks until the camera confirms the placement. Raises InputError on timeout.
        """

    def review_trial(self, trial: RecordedTrial) -> None:
        """Decide whether `trial` is valid, and store the decision in its metadata."""
