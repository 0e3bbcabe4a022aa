"""Applies a task's scorer to trajectories. The kernel, the twin and filmed trials are all scored here."""

import functools
import sys
import traceback
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, redirect_stdout
from threading import current_thread, main_thread
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from messor.core.config import format_unknown_name
from messor.core.errors import InputError
from messor.sim.teams.score_config import ScoreConfig, ScorerSource
from messor.sim.teams.scoring import Scores, compute_scores, count_deliveries
from messor.sim.teams.task import TeamTask
from messor.sim.teams.trajectories import Trajectories

type Scorer = Callable[[Trajectories], Any]

# Sums of scores below this magnitude, and of their squares, stay finite.
_MAX_SCORE = 1e100


class ScorerError(InputError):
    """A scorer is not available, raised an exception, or returned invalid scores."""


def score_trajectories(task: TeamTask, trajectories: Trajectories) -> Scores:
    """Return the scores of `trajectories` under `task.score`. Raises ScorerError if the scorer fails.

    A team's score is also the points of each of its robots. With scores for each robot, the team's fitness is
    their mean.
    """
    if task.is_scored_by_deliveries:
        return compute_scores(task, trajectories.deliveries)
    token_counts = count_deliveries(task, trajectories.deliveries)
    scores = _call_scorer(task, trajectories)
    if len(scores) > 1 and len(scores) in _list_other_axis_lengths(trajectories):
        # A result along the wrong axis has the right shape in this batch, but not for a single trial.
        _call_scorer(task, trajectories.select_trials(slice(1)))
    if scores.ndim == 2:
        return Scores(scores, scores.mean(axis=1), token_counts)
    return Scores(scores[:, None].repeat(task.team.size, axis=1), scores, token_counts)


def _call_scorer(task: TeamTask, trajectories: Trajectories) -> NDArray[np.float64]:
    """Return the validated (trials,) or (trials, robots) result of the scorer of `task`."""
    scorer = load_scorer(task.task)
    try:
        with _redirect_prints():
            result = scorer(trajectories)
    except (Exception, SystemExit) as error:
        raise ScorerError(
            f"The scorer {task.task.score} {_describe_exception(error, task.task.source)}"
        ) from error
    return _validate_scores(result, task.task.score, len(trajectories.poses), task.team.size)


def _list_other_axis_lengths(trajectories: Trajectories) -> list[int]:
    """Return the length of each axis, other than that of the trials, of the arrays in `trajectories`."""
    arrays = (trajectories.poses, trajectories.token_positions, trajectories.outputs)
    return [length for array in arrays for length in array.shape[1:]]


def _redirect_prints() -> AbstractContextManager[object]:
    """Return a context that sends a scorer's prints to the standard error, apart from a command's result.

    The streams are global, so this does nothing on the worker threads of a study, which prints no JSON.
    """
    return redirect_stdout(sys.stderr) if current_thread() is main_thread() else nullcontext()


def check_scorer(task: TeamTask) -> None:
    """Raise ScorerError unless the scorer of `task` can be loaded. Call it before any long work."""
    if not task.is_scored_by_deliveries:
        load_scorer(task.task)


def load_scorer(config: ScoreConfig) -> Scorer:
    """Return the function of `config.score`, running its file once. Raises ScorerError if that fails."""
    if not config.is_user_code:
        from messor.sim.teams import built_in_scorers  # imports SciPy

        return getattr(built_in_scorers, f"score_{config.score}")
    if config.source is None:
        raise ScorerError(
            f"task.score is {config.score}, and Messor never runs code that only a stored file names. If you "
            f"trust that code, add --score {config.score} with the path of your copy. From Python, load the "
            "experiment's own file."
        )
    return _import_function(config.source)


@functools.cache
def _import_function(source: ScorerSource) -> Scorer:
    """Run `source` as a module, and return its function."""
    module = ModuleType(f"messor_scorer_{source.sha256}")
    module.__file__ = source.path
    sys.modules[module.__name__] = module  # where dataclasses and numba look for it
    try:
        with _redirect_prints():
            exec(compile(source.text, source.path, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        raise ScorerError(
            f"task.score: loading {source.path} {_describe_exception(error, source)}"
        ) from error
    functions = {name: value for name, value in vars(module).items() if callable(value)}
    if source.function_name not in functions:
        advice = format_unknown_name("function", source.function_name, functions)
        raise ScorerError(f"task.score: {source.path}: {advice}")
    return functions[source.function_name]


def _describe_exception(error: BaseException, source: ScorerSource | None) -> str:
    """Return "raised", with the type and the message of `error` and its last line in `source`."""
    frames = traceback.extract_tb(error.__traceback__)
    line_numbers = [frame.lineno for frame in frames if source and frame.filename == source.path]
    location = f" in line {line_numbers[-1]}" if line_numbers else ""
    advice = ". A scorer can import installed packages only" if isinstance(error, ImportError) else ""
    return f"raised {type(error).__name__}{location}: {error}{advice}"


def _validate_scores(result: Any, name: str, trial_count: int, robot_count: int) -> NDArray[np.float64]:
    """Return a copy of the `result` of the scorer `name` as floats. Raises ScorerError if it is invalid."""
    expected = f"expected (trials,) = ({trial_count},) or (trials, robots) = ({trial_count}, {robot_count})"
    try:
        scores = np.asarray(np.ma.filled(result, np.nan)).astype(float, order="C", casting="same_kind")
    except TypeError, ValueError:
        raise ScorerError(f"The scorer {name} returned a {type(result).__name__}; {expected}.") from None
    if scores.shape not in ((trial_count,), (trial_count, robot_count)):
        raise ScorerError(f"The scorer {name} returned the shape {scores.shape}; {expected}.")
    if (invalid_scores := scores[~(np.abs(scores) < _MAX_SCORE)]).size:
        value = "NaN" if np.isnan(invalid_scores[0]) else invalid_scores[0]
        raise ScorerError(
            f"The scorer {name} returned {value}; expected finite scores of magnitude below {_MAX_SCORE:g}."
        )
    return scores
