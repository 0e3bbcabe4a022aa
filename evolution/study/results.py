"""The metrics of each run that a study keeps in memory and compares."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from messor.controllers.controller_file import Provenance
from messor.evolution.run import HISTORY_DIGITS, Run


@dataclass(frozen=True)
class Result:
    """The final metrics and the curves of one stored run."""

    origin: Provenance
    finished: bool
    outcome: dict[str, float]
    curves: dict[str, NDArray[np.float64]]  # (generations,)

    @classmethod
    def from_run(cls, run: Run[Any]) -> Self:
        """Extract the result of `run`."""
        # Rounding makes ties of means that differ only in their order of summation.
        outcome = {name: round(value, HISTORY_DIGITS) for name, value in run.outcome().items()}
        return cls(run.origin, run.finished, outcome, run.curves())

    def get_metric(self, metric: str) -> float | None:
        """Return a final metric, or a curve's value such as "best@20", or None if the run lacks it."""
        name, separator, generation = metric.partition("@")
        if not separator:
            return self.outcome.get(name)
        if int(generation) > self.origin.generation:
            return None
        return float(self.curves[name][int(generation) - 1])


# The finished runs of each condition, by their number.
Results = dict[str, dict[int, Result]]
