"""The settings and the stored state of a refinement."""

from pathlib import Path
from typing import Any, NamedTuple

from messor.calibration.transfer.refit import Refit
from messor.controllers.controller_file import Controller, to_hex
from messor.core.config import Integer, Settings, diff_dicts
from messor.core.files import read_json, write_json
from messor.core.random import RandomStream, generate_trial_seeds
from messor.evolution import checkpoint
from messor.evolution.teams.experiment import TeamExperiment

STATE_NAME = "refinement.json"
_FORMAT_NAME = "messor-refinement"
_FORMAT_VERSION = 1
_FOREIGN_STATE_NAMES = (checkpoint.STATE_NAME, "study.json", "series.json", "round1")


class RefinementPlan(NamedTuple):
    """Everything that determines a refinement, apart from what the robots do."""

    controller: Controller
    experiment: TeamExperiment  # with the rig's task and profile, and the generations of one round
    trial_count: int  # of valid trials in all rounds
    round_count: int
    seed: int
    is_flashed: bool
    is_virtual: bool

    def get_trial_count(self, round_number: int) -> int:
        """Return the number of valid trials in one round, which is numbered from 1."""
        return len(range(round_number - 1, self.trial_count, self.round_count))

    def get_round_seed(self, round_number: int) -> int:
        """Return the seed of one round's evolution and of its trials' starts."""
        return int(generate_trial_seeds(self.seed, RandomStream.ORDER, 1, round_number)[0]) // 2

    def to_settings_dict(self) -> dict[str, Any]:
        """Return the values that must be equal when the refinement is resumed."""
        return {
            "controller": to_hex(self.controller.genomes),
            "trials": self.trial_count,
            "rounds": self.round_count,
            "generations": self.experiment.evolution.generations,
            "seed": self.seed,
            "flashed": self.is_flashed,
            "virtual": self.is_virtual,
            "experiment": self.experiment.resume_key,
        }


class RoundResult(Settings):
    """What a round concluded from its own trials and from those of the earlier rounds."""

    trials: list[str]
    """The directories of those trials, relative to the refinement's."""
    refit: Refit
    best: str
    """The name of the controller from which the next round evolves."""


class RoundState(Settings):
    """The decisions of one round so far."""

    teams: list[Integer] | None = None
    """The indices of the filmed teams in the last generation of the round's run."""
    result: RoundResult | None = None


class RefinementState(Settings):
    """The content of a refinement's state file. Runs and series store their own progress."""

    settings: dict[str, Any]
    rounds: list[RoundState]
    """The rounds that have started."""


class StateFile:
    """The state in `directory`, which the caller has locked.

    Raises InputError if the directory holds other results, or a refinement with another `plan`.
    """

    def __init__(self, directory: Path, plan: RefinementPlan) -> None:
        self._path = directory / STATE_NAME
        self._settings = plan.to_settings_dict()
        self.rounds: list[RoundState] = []
        if self._path.exists():
            content = read_json(self._path, _FORMAT_NAME, _FORMAT_VERSION)
            stored = RefinementState.validate_dict(content, self._path)
            checkpoint.raise_if_different(
                diff_dicts(stored.settings, self._settings), directory, "refinement"
            )
            self.rounds = stored.rounds
        else:
            checkpoint.check_no_foreign_files(directory, _FOREIGN_STATE_NAMES, STATE_NAME)

    def update_round(self, round_number: int, **fields: Any) -> RoundState:
        """Store `fields` in one round, which starts if it is the next one, and return its state."""
        if round_number > len(self.rounds):
            self.rounds.append(RoundState.model_validate({}))
        self.rounds[round_number - 1] = self.rounds[round_number - 1].model_copy(update=fields)
        state = RefinementState(settings=self._settings, rounds=self.rounds)
        write_json(self._path, _FORMAT_NAME, _FORMAT_VERSION, state.to_dict())
        return self.rounds[round_number - 1]
