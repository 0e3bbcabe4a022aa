"""Implements the operator of a virtual rig, which needs no person."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from messor.hardware.rig.operator import Operator
from messor.hardware.rig.session import RigSession

if TYPE_CHECKING:
    from messor.hardware.trials.database import RecordedTrial


class AutomaticOperator(Operator):
    """Moves the simulated bodies of `session` directly, and never overrides the validity of a trial."""

    def __init__(self, session: RigSession) -> None:
        self._session = session

    def place_bodies(
        self, poses: NDArray[np.floating], instruction: str, wait_until_placed: Callable[[], None]
    ) -> None:
        self._session.place_bodies(poses)
        wait_until_placed()

    def review_trial(self, trial: RecordedTrial) -> None:
        """Leave the metadata of `trial` unchanged."""
