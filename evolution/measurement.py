"""The mean fitness of one team over several trials, which each task extends with its own statistics."""

import math

from messor.core.config import Settings

# A difference of this many standard errors is not put down to chance.
_SIGNIFICANT_STANDARD_ERRORS = 2


class FitnessMeasurement(Settings):
    """A mean fitness, with its uncertainty."""

    fitness: float
    """The mean fitness of a trial. That of a pair is the mean reward of its robots."""
    standard_error: float | None = None
    """The standard error of the fitness, which is unknown after one trial."""
    trials: int
    """The number of trials."""

    def is_significantly_above(self, other: FitnessMeasurement) -> bool:
        """Return whether this fitness exceeds that of `other` by more than their errors explain."""
        standard_error = math.hypot(self.standard_error or 0, other.standard_error or 0)
        return self.fitness - other.fitness > _SIGNIFICANT_STANDARD_ERRORS * standard_error
