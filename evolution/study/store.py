"""A study's directory: study.json, and a directory for each run that has started.

A run's own directory holds its most advanced state. Its finished states at other lengths are in
subdirectories, so that changing the number of generations never discards a result.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from messor.core.config import diff_dicts
from messor.core.errors import InputError
from messor.core.files import lock_directory, read_json, write_json
from messor.core.outputs import OutputDirectory
from messor.evolution import checkpoint
from messor.evolution.registry import restore_run
from messor.evolution.run import Run
from messor.evolution.study.design import Condition, Study
from messor.evolution.study.results import Result, Results

FORMAT = "messor-study"
VERSION = 1
STATE_NAME = "study.json"
FIGURE_DIRECTORY_NAME = "figures"
TABLE_NAMES = ("runs.csv", "summary.csv", "curves.csv", "claims.csv", "comparisons.csv")
_SNAPSHOT_PREFIX = "generations-"


class Store:
    """The stored runs of a study.

    Args:
        study_directory: The study's directory.
        study: Its conditions, with the number of generations to reach.
        patterns: Patterns of the conditions to work on. Results always cover all conditions.
    """

    def __init__(self, study_directory: Path, study: Study, patterns: Sequence[str] = ()) -> None:
        self.directory = study_directory
        self.study = study
        self.selected_runs = study.list_runs(patterns)
        # For each condition name and run number, the stored states by their directories.
        self._states: dict[tuple[str, int], dict[Path, Result]] = {}
        for condition, run_number in study.list_runs():
            run_directory = _get_run_directory(study_directory, condition, run_number)
            directories = [run_directory, *sorted(run_directory.glob(f"{_SNAPSHOT_PREFIX}*"))]
            self._states[condition.name, run_number] = {
                directory: Result.from_run(self._load_state(condition, run_number, directory))
                for directory in directories
                if (directory / checkpoint.STATE_NAME).exists()
            }

    @property
    def stored_results(self) -> list[Result]:
        """All stored states, finished or not."""
        return [result for states in self._states.values() for result in states.values()]

    def check_model_versions(self) -> None:
        """Raise InputError if a stored run is of a model version that gives its experiment other results."""
        for condition, run_number in self.study.list_runs():
            for result in self._states[condition.name, run_number].values():
                checkpoint.check_model_version(condition.experiment, result.origin.model, self.directory)

    @property
    def longer_run_count(self) -> int:
        """How many runs hold more generations than their condition asks for."""
        return sum(self._is_longer(condition, run_number) for condition, run_number in self.study.list_runs())

    def load(self, condition: Condition, run_number: int) -> Run[Any]:
        """Return the state from which a started run continues."""
        states = self._get_resumable_states(condition, run_number)
        directory = max(states, key=lambda path: _get_progress(states[path]))
        return self._load_state(condition, run_number, directory)

    def save(self, condition: Condition, run_number: int, state: dict[str, Any]) -> None:
        """Store a run's state, after moving a finished state that it would replace to a snapshot."""
        run_directory = _get_run_directory(self.directory, condition, run_number)
        states = self._states[condition.name, run_number]
        result = Result.from_run(restore_run(state, run_directory))
        directory = run_directory
        if self._is_longer(condition, run_number):
            directory = run_directory / f"{_SNAPSHOT_PREFIX}{condition.experiment.evolution.generations}"
        elif (previous := states.get(run_directory)) and previous.finished:
            snapshot_directory = run_directory / f"{_SNAPSHOT_PREFIX}{previous.origin.generation}"
            previous_state = read_json(
                run_directory / checkpoint.STATE_NAME, checkpoint.FORMAT, checkpoint.VERSION
            )
            write_json(
                snapshot_directory / checkpoint.STATE_NAME,
                checkpoint.FORMAT,
                checkpoint.VERSION,
                previous_state,
            )
            states[snapshot_directory] = previous
        write_json(directory / checkpoint.STATE_NAME, checkpoint.FORMAT, checkpoint.VERSION, state)
        states[directory] = result

    def get_generation_count(self, condition: Condition, run_number: int) -> int:
        """Return how many of the condition's generations a run has completed."""
        states = self._get_resumable_states(condition, run_number)
        return max((result.origin.generation for result in states.values()), default=0)

    def is_done(self, condition: Condition, run_number: int) -> bool:
        """Return whether a run is finished at the condition's number of generations."""
        return condition.experiment.evolution.generations in self._get_finished_results(condition, run_number)

    def get_pending_runs(self) -> list[tuple[Condition, int]]:
        """Return the condition and number of each selected run that is not done."""
        return [run_id for run_id in self.selected_runs if not self.is_done(*run_id)]

    def collect_results(self) -> tuple[Study, Results]:
        """Return the finished runs, and the study with the lengths at which they are reported.

        A condition is reported at the length that most of its runs have finished, so that an extension
        replaces its rows only once it has as many. Ties go to the requested length, then to the longest.
        """
        conditions = []
        results: Results = {}
        for condition in self.study.conditions:
            finished = {
                run_number: self._get_finished_results(condition, run_number)
                for run_number in range(1, condition.runs + 1)
            }
            requested_length = condition.experiment.evolution.generations
            run_counts = Counter(length for by_length in finished.values() for length in by_length)
            _, _, length = max(
                (run_counts[length], length == requested_length, length)
                for length in (requested_length, *run_counts)
            )
            conditions.append(
                condition.model_copy(
                    update={"experiment": condition.experiment.with_generation_count(length)}
                )
            )
            results[condition.name] = {
                run_number: by_length[length]
                for run_number, by_length in finished.items()
                if length in by_length
            }
        return self.study.with_conditions(conditions), results

    def check_scorers(self) -> None:
        """Raise InputError if a condition's scorer cannot be loaded, or disagrees with a stored run."""
        for condition in self.study.conditions:
            condition.experiment.check_scorer()
            if condition.experiment.scorer_source is None:
                continue
            for run_number in range(1, condition.runs + 1):
                if directory := next(iter(self._states[condition.name, run_number]), None):
                    checkpoint.load_run(directory).adopt_scorer(condition.experiment, directory)
                    break

    def _is_longer(self, condition: Condition, run_number: int) -> bool:
        """Return whether a run's own directory holds more generations than `condition` asks for."""
        latest = self._states[condition.name, run_number].get(
            _get_run_directory(self.directory, condition, run_number)
        )
        return latest is not None and latest.origin.generation > condition.experiment.evolution.generations

    def _get_resumable_states(self, condition: Condition, run_number: int) -> dict[Path, Result]:
        """Return a run's states that do not exceed the condition's generations, by their directories."""
        return {
            directory: result
            for directory, result in self._states[condition.name, run_number].items()
            if result.origin.generation <= condition.experiment.evolution.generations
        }

    def _get_finished_results(self, condition: Condition, run_number: int) -> dict[int, Result]:
        """Return a run's finished results by their number of generations."""
        states = self._states[condition.name, run_number]
        return {result.origin.generation: result for result in states.values() if result.finished}

    def _load_state(self, condition: Condition, run_number: int, directory: Path) -> Run[Any]:
        """Load the run in `directory`. Raises InputError if it is damaged or belongs to another condition."""
        try:
            run = checkpoint.load_run(directory)
        except InputError as error:
            raise InputError(
                f"{error}\nOr remove {directory}, and the study will make that run again."
            ) from None
        checkpoint.check_resume_compatible(
            run, condition.experiment, self.study.derive_seed(condition, run_number), directory
        )
        return run


def open_outputs(study_directory: Path) -> OutputDirectory:
    """Return the tables, figures and report of a study, which may be older than their manifest."""
    outputs = OutputDirectory(study_directory, "study")
    if (study_directory / STATE_NAME).exists():
        figure_names = [
            f"{FIGURE_DIRECTORY_NAME}/{path.name}"
            for path in (study_directory / FIGURE_DIRECTORY_NAME).glob("[!.]*")
        ]
        outputs.adopt_unrecorded([*TABLE_NAMES, checkpoint.REPORT_NAME, *figure_names])
    return outputs


def _get_progress(result: Result) -> tuple[int, bool]:
    """Return a sort key by which the most advanced state is the greatest."""
    return result.origin.generation, result.finished


def load_store(study_directory: Path) -> Store:
    """Open the stored study in `study_directory`, finished or not, whichever model version produced it."""
    return Store(study_directory, _read_study(study_directory))


def plan_study(study_directory: Path, study: Study, patterns: Sequence[str] = ()) -> Store:
    """Return the store of `study`, with the runs that `study_directory` already holds, and write nothing.

    Raises InputError if the directory holds another study, runs of another model version or foreign files.
    """
    if (study_directory / STATE_NAME).exists():
        study = _extend_study(_read_study(study_directory), study, study_directory)
    else:
        checkpoint.check_no_foreign_files(
            study_directory,
            (checkpoint.STATE_NAME, checkpoint.REPORT_NAME, *TABLE_NAMES, FIGURE_DIRECTORY_NAME),
            STATE_NAME,
        )
    store = Store(study_directory, study, patterns)
    store.check_model_versions()
    store.check_scorers()
    return store


@contextmanager
def open_store(study_directory: Path, study: Study, patterns: Sequence[str] = ()) -> Iterator[Store]:
    """Lock `study_directory`, create or extend its study.json, and yield the store from `plan_study`."""
    with lock_directory(study_directory):
        store = plan_study(study_directory, study, patterns)
        write_json(study_directory / STATE_NAME, FORMAT, VERSION, store.study.to_dict())
        yield store


def _get_run_directory(study_directory: Path, condition: Condition, run_number: int) -> Path:
    return study_directory / "runs" / condition.name / str(run_number)


def _read_study(study_directory: Path) -> Study:
    """Return the study in the study.json of `study_directory`."""
    return Study.validate_dict(
        read_json(study_directory / STATE_NAME, FORMAT, VERSION), study_directory / STATE_NAME
    )


def _extend_study(old_study: Study, new_study: Study, study_directory: Path) -> Study:
    """Return `new_study` with enough runs to include those that `old_study` has started.

    A study may gain conditions, runs and generations, and change its claims. Any other difference raises
    InputError.
    """
    conditions = {condition.name: condition for condition in new_study.conditions}
    differences = diff_dicts(old_study.seed, new_study.seed, "the seed")
    for old_condition in old_study.conditions:
        if not (new_condition := conditions.get(old_condition.name)):
            differences.append(f"the condition {old_condition.name} is there but not here")
            continue
        differences += diff_dicts(
            old_condition.experiment.resume_key, new_condition.experiment.resume_key, old_condition.name
        )
        started_numbers = [
            run_number
            for run_number in range(1, old_condition.runs + 1)
            if _get_run_directory(study_directory, old_condition, run_number).exists()
        ]
        conditions[old_condition.name] = new_condition.model_copy(
            update={"runs": max(new_condition.runs, *started_numbers, 0)}
        )
    checkpoint.raise_if_different(differences, study_directory, "study")
    return new_study.with_conditions(list(conditions.values()))
