"""The base class of evolutionary runs, and the schema of their checkpoints."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping
from importlib.metadata import version
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from messor.controllers.controller_file import Controller, Provenance
from messor.core.backends.base import Backend
from messor.core.config import Settings
from messor.core.errors import InputError
from messor.evolution.evaluator import Evaluator
from messor.evolution.experiment import Experiment
from messor.evolution.optimizer import Optimizer
from messor.sim.version import MODEL_VERSION

GENERATIONS_TABLE_NAME = "generations.csv"
LINEAGE_TABLE_NAME = "lineage.csv"
HISTORY_DIGITS = 6
_MESSOR_VERSION = version("messor")


class RunComponents(NamedTuple):
    """The replaceable parts of a run. None selects the CPU, or the experiment's own algorithm and task."""

    backend: Backend | None = None
    optimizer: Optimizer | None = None
    evaluator: Evaluator | None = None

    @property
    def names(self) -> dict[str, str]:
        """The class names of the custom optimizer and evaluator. They are stored, but never imported."""
        roles = {"optimizer": self.optimizer, "evaluator": self.evaluator}
        return {role: type(value).__name__ for role, value in roles.items() if value is not None}


DEFAULT_COMPONENTS = RunComponents()


class EvaluationRequest(NamedTuple):
    """One generation's trials. `evaluate(teams, seeds)` returns a dataclass of arrays with a row per team."""

    evaluate: Callable[[NDArray[Any], NDArray[np.uint64]], Any]
    teams: NDArray[Any]  # (teams, robots, genes)
    seeds: NDArray[np.uint64]  # (teams, trials)


class CheckpointSchema(Settings):
    """The fields that run.json has for every kind of run."""

    origin: Provenance
    """The versions, the seed and the number of completed generations."""
    components: dict[str, str] = Field({})
    """The class names of a custom optimizer and evaluator, by role."""
    history: list[list[float]]
    """One row of the run's columns for each generation."""

    def check_history(self, column_count: int) -> None:
        """Raise ValueError unless `history` has a row of `column_count` values for each generation."""
        row_lengths = [len(row) for row in self.history]
        check_consistency({"history": row_lengths == [column_count] * self.origin.generation})


def check_consistency(checks: Mapping[str, bool]) -> None:
    """Raise ValueError for the first field of a checkpoint whose entry in `checks` is False."""
    for field_name, is_consistent in checks.items():
        if not is_consistent:
            raise ValueError(
                f"{field_name} is damaged: it does not fit the run. Restore the file from a copy."
            )


class Run[Kind: Experiment](ABC):
    """The state of one evolutionary run. `step`, or `ask` and then `tell`, advances it by a generation."""

    has_controller = True
    table_names: tuple[str, ...] = (GENERATIONS_TABLE_NAME,)  # the keys that `get_tables` can return
    accepts_custom_components = False

    def __init__(self, experiment: Kind, seed: int, components: RunComponents = DEFAULT_COMPONENTS) -> None:
        if components.names and not self.accepts_custom_components:
            raise InputError(
                f"An experiment of the kind {experiment.kind!r} takes no optimizer or evaluator."
            )
        self.experiment = experiment
        self.seed = seed
        self.components = components
        self.component_names = components.names  # of the components that produced its generations
        self.model = MODEL_VERSION
        self.messor = _MESSOR_VERSION  # the version that simulated its last generation
        self.history: list[list[float]] = []  # a row of `columns` per generation

    @property
    def generations(self) -> int:
        """The number of completed generations."""
        return len(self.history)

    @property
    def origin(self) -> Provenance:
        """The versions, seed and generation that identify the current state."""
        return Provenance(messor=self.messor, model=self.model, seed=self.seed, generation=self.generations)

    @property
    @abstractmethod
    def columns(self) -> list[str]:
        """The names of the columns of `history`. The first two are "best" and "mean"."""

    @property
    @abstractmethod
    def finished(self) -> bool:
        """Whether `finish` has been called since the last step."""

    @property
    def robot_steps(self) -> int:
        """The control steps that this object has simulated, summed over robots."""
        return 0

    @property
    def batch_key(self) -> Hashable:
        """A value that is equal for runs whose next requests can be evaluated in one batch."""
        return self.experiment.simulation_key

    @abstractmethod
    def ask(self) -> EvaluationRequest:
        """Breed the next generation, and return the trials that score it."""

    @abstractmethod
    def tell(self, result: Any) -> None:
        """Record the result of the last request, and pass it to the optimizer."""

    def step(self) -> None:
        """Breed and score one generation."""
        request = self.ask()
        self.tell(request.evaluate(request.teams, request.seeds))

    def check_components(self, source: object) -> None:
        """Raise InputError unless it has the optimizer and evaluator that produced its generations."""
        for role in ("optimizer", "evaluator"):
            stored_name = self.component_names.get(role, "built-in")
            actual_name = self.components.names.get(role, "built-in")
            if stored_name != actual_name:
                raise InputError(
                    f"{source} uses the {role} {stored_name}, and this call has the {role} {actual_name}. "
                    "Resume it with the same one from Python, or choose another directory."
                )

    def adopt_scorer(self, experiment: Kind, source: object) -> None:  # noqa: B027
        """Take the scorer of `experiment`, whose file may have been edited since the run was stored.

        Raises InputError, naming `source`, if it scores the last generation differently.
        """

    @abstractmethod
    def finish(self) -> object:
        """Measure the result, and return something that prints as a summary of it."""

    def is_outperformed_by(self, controller: Controller) -> bool:
        """Return whether `controller` clearly beats the champion, on the trials of the re-test."""
        return False

    @abstractmethod
    def outcome(self) -> dict[str, float]:
        """Return the final metrics by name. Those that need `finish` are absent until it is called."""

    @abstractmethod
    def controller(self) -> Controller:
        """Return the champion's controller, or that of the highest-scoring team before `finish`."""

    def curves(self) -> dict[str, NDArray[np.float64]]:
        """Return a (generations,) array for each metric, such as the "best" and the "mean" fitness."""
        return dict(zip(self.columns, np.transpose(self.history), strict=True))

    def get_tables(self) -> dict[str, list[dict[str, Any]]]:
        """Return the rows of each CSV file in the run's directory, by file name."""
        rows = [
            {"generation": generation, **dict(zip(self.columns, values, strict=True))}
            for generation, values in enumerate(self.history, 1)
        ]
        return {GENERATIONS_TABLE_NAME: rows}

    def to_state_dict(self) -> dict[str, Any]:
        """Return all state as JSON-compatible data for `from_state_dict`."""
        state = {
            "origin": self.origin.to_dict(),
            "experiment": self.experiment.to_dict(),
            "history": self.history,
        }
        return state | {"components": self.component_names} if self.component_names else state

    @classmethod
    @abstractmethod
    def from_state_dict(
        cls, state: dict[str, Any], source: object, components: RunComponents = DEFAULT_COMPONENTS
    ) -> Self:
        """Return the run whose `to_state_dict` returned `state`. Raises InputError if that is damaged."""

    @classmethod
    def _from_checkpoint(
        cls, experiment: Kind, checkpoint: CheckpointSchema, components: RunComponents
    ) -> Self:
        """Return a run with the fields of `checkpoint` that all kinds share."""
        run = cls(experiment, checkpoint.origin.seed, components)
        run.component_names = checkpoint.components
        run.model = checkpoint.origin.model
        run.messor = checkpoint.origin.messor
        run.history = checkpoint.history
        return run

    def _append_history(self, row: Iterable[float]) -> None:
        """Record a completed generation, with one value for each of `columns`."""
        self.messor = _MESSOR_VERSION
        self.history.append([round(float(value), HISTORY_DIGITS) for value in row])
