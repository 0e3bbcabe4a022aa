"""Fits the friction of tokens to the speeds at which robots push them."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from messor.calibration.collection.start_poses import place_pushers
from messor.calibration.data.tables import Origin, check_rows, read_table, write_table
from messor.calibration.fits import acceptance
from messor.calibration.fits.acceptance import FitRejectedError, compute_rms
from messor.controllers.network import OUTPUT_ONE
from messor.core.angles import Floats
from messor.core.config import format_unknown_name
from messor.core.errors import InputError
from messor.sim.teams.recording import to_trace_layout
from messor.sim.teams.stepper import Stepper
from messor.sim.teams.task import TeamTask

# A push lasts as long as a free robot takes for RUN_RADII, and a top speed is the mean over WINDOW_RADII.
RUN_RADII = 7
WINDOW_RADII = 1.5
_MAX_BYTES = 1_000_000
_MAX_ROBOT_COUNT = 12
_MIN_REPEAT_COUNT = 3  # of equivalent pushes, among which one can be an outlier
_PRIOR_WEIGHT = 0.03  # of the task's own friction, which is kept if the speeds do not determine it
_MARGINS = np.arange(1, 20) / 20  # these keep the number of robots that a token needs
# These are relative to the speed of a free robot.
_MAX_SPEED_RATIO = 1.2
_MIN_MOVING_SPEED_RATIO = 0.15
_MAX_SCATTER = 0.4
_MIN_OUTLIER_ERROR = 0.2
_TOLERANCE = 0.15
_NOISE_BOUNDS = (0.05, 0.08)
_PERCENT = 100
_ADVICE = "Check the speeds, and the sizes of the robot and the token."


class Pushes(NamedTuple):
    """Measured pushes of tokens. Each field has one element per push, and is a CSV column."""

    token: NDArray[np.str_]
    robots: Floats
    free_cm_s: Floats
    pushing_cm_s: Floats  # NaN if the token was not seen
    line: NDArray[np.int_]  # in its file, or 0

    @property
    def speed_ratio(self) -> Floats:
        """The token's speed relative to that of a free robot."""
        return self.pushing_cm_s / self.free_cm_s

    def select_rows(self, mask: NDArray[np.bool_]) -> Pushes:
        """Return the pushes that `mask` selects."""
        return Pushes._make(field[mask] for field in self)

    def get_labels(self) -> list[str]:
        """Return the line of each push, for messages."""
        return [f"line {line}" for line in self.line.tolist()]


class PushFit(NamedTuple):
    """The accepted frictions. Errors are relative to the speed of a free robot."""

    frictions: dict[str, float]  # in full pushes
    droop: float
    check_rms_before: float
    check_rms: float  # with each push held out in turn
    faults: list[str]
    expected: list[float]  # the kernel's speed ratio in each push, or 0 for a token that was not fitted


class _GridSearch(NamedTuple):
    """The errors of every candidate friction of one kind of token."""

    pushes: Pushes
    frictions: Floats
    errors: Floats  # (droops, frictions, pushes)
    costs: Floats  # (droops, frictions)
    errors_before: Floats  # (pushes,)
    friction_before: float


def read_pushes(path: Path) -> tuple[Pushes, Origin]:
    """Read a table of pushes. An empty pushing_cm_s means that the token was not seen."""
    numeric = ("robots", "free_cm_s", "pushing_cm_s")
    table, origin = read_table(path, numeric, ("token",), nullable=["pushing_cm_s"], max_bytes=_MAX_BYTES)
    robots, free_cm_s, pushing_cm_s = (table.numbers[name] for name in numeric)
    is_invalid_count = (robots < 1) | (robots > _MAX_ROBOT_COUNT) | (robots % 1 > 0)
    check_rows(path, table, "robots", is_invalid_count, f"Give 1 to {_MAX_ROBOT_COUNT} robots.")
    check_rows(path, table, "free_cm_s", free_cm_s <= 0, "Give a speed above 0.")
    check_rows(path, table, "pushing_cm_s", pushing_cm_s < 0, "Give a speed of 0 or more.")
    tokens = np.char.lower(table.texts["token"])
    return Pushes(tokens, robots, free_cm_s, pushing_cm_s, np.array(table.lines)), origin


def write_pushes(path: Path, pushes: Pushes, origin: Origin) -> None:
    """Write `pushes` in the format of `read_pushes`."""
    write_table(path, {name: column for name, column in pushes._asdict().items() if name != "line"}, origin)


def simulate_push(task: TeamTask, name: str, robot_count: int, friction: float, droop: float) -> float:
    """Return the top speed of a `name` token in the kernel, relative to that of a free robot."""
    profile = task.robot
    radius_cm = profile.body.radius_cm
    diameter_cm = task.token_kinds[name].diameter_cm
    side_cm = 8 * (RUN_RADII + robot_count) * radius_cm + 4 * diameter_cm  # the walls are out of reach
    spreads = {"gain_spread": 0.0, "lag_spread": None, "delay_spread": None, "grip_spread": None}
    wheels = profile.wheels.model_copy(update=spreads | {"noise": 0.0, "droop": droop})
    push_task = task.model_copy(
        update={
            "team": task.team.model_copy(update={"size": robot_count}),
            "arena": task.arena.model_copy(update={"side_cm": side_cm, "depth_cm": None}),
            "tokens": {name: 1},
            "robot": profile.model_copy(update={"wheels": wheels, "token_friction": {name: friction}}),
        }
    )
    # The speed depends on the physics step, which would be longer without the task's smaller tokens.
    trial = task.trial.model_copy(update={"physics_step_s": min(task.step_s, push_task.step_s)})
    stepper = Stepper(push_task.model_copy(update={"trial": trial}))
    poses = np.vstack([place_pushers(radius_cm, diameter_cm / 2, robot_count), np.zeros(3)])
    stepper.reset(0, to_trace_layout(poses + np.array([side_cm / 2, side_cm / 2, 0])))
    period_travel_cm = wheels.max_speed_cm_s * profile.control_period_s
    window_size = max(1, round(WINDOW_RADII * radius_cm / period_travel_cm))
    path = [stepper.poses[:2, -1]]
    for _ in range(max(1, round(RUN_RADII * radius_cm / period_travel_cm))):
        stepper.step(np.full((robot_count, 2), OUTPUT_ONE))
        path.append(stepper.poses[:2, -1])
    max_travel_cm = np.hypot(*np.subtract(path[window_size:], path[:-window_size]).T).max()
    return float(max_travel_cm) / (window_size * period_travel_cm * wheels.gain)


def fit_pushing(pushes: Pushes, task: TeamTask) -> PushFit:
    """Fit the friction of each kind of token, and whether the wheels of `task.robot` slow under load.

    In a tie, the profile's `droop` is kept. Raises InputError if no friction is accepted.
    """
    droops = list(dict.fromkeys([task.robot.wheels.droop or 0.0, 0.0, 1.0]))
    searches = {}
    faults: list[str] = []
    for name in np.unique(pushes.token).tolist():
        token_pushes = pushes.select_rows(pushes.token == name)
        if name not in task.token_kinds:
            message = format_unknown_name("token", name, task.token_kinds)
            raise InputError(f"Line {token_pushes.line[0]} of the pushes has an {message}")
        token_pushes = _remove_outliers(name, token_pushes, faults)
        if fault := _find_data_error(name, task.token_kinds[name].pushers, token_pushes):
            faults.append(fault)
        else:
            searches[name] = _search_frictions(task, name, token_pushes, droops)
    # The tokens share the droop, so the others are fitted again after a rejection.
    while searches:
        total_costs = np.sum([search.costs.min(axis=1) for search in searches.values()], axis=0)
        droop_index = int(total_costs.argmin())
        errors = {name: _compute_held_out_errors(search, total_costs) for name, search in searches.items()}
        try:
            for name in sorted(searches, key=lambda name: -compute_rms(errors[name])):
                _accept_token(name, searches[name], errors[name], droop_index)
        except FitRejectedError as error:
            faults.append(str(error))
            del searches[name]
            continue
        return _build_fit(pushes, searches, errors, droop_index, droops[droop_index], faults)
    raise FitRejectedError("\n".join(["These pushes determine no friction.", *faults]))


def _build_fit(
    pushes: Pushes,
    searches: dict[str, _GridSearch],
    errors: dict[str, Floats],
    droop_index: int,
    droop: float,
    faults: list[str],
) -> PushFit:
    """Return the best friction of each accepted kind of token at one droop. `errors` are held out."""
    frictions = {}
    expected = np.zeros(len(pushes.line))
    for name, search in searches.items():
        best = search.costs[droop_index].argmin()
        frictions[name] = round(float(search.frictions[best]), 2)
        speed_ratios = search.pushes.speed_ratio - search.errors[droop_index, best]
        for robot_count, speed_ratio in zip(search.pushes.robots, speed_ratios, strict=True):
            expected[(pushes.token == name) & (pushes.robots == robot_count)] = speed_ratio
    rms_before = compute_rms(np.concatenate([search.errors_before for search in searches.values()]))
    rms_after = compute_rms(np.concatenate([*errors.values()]))
    return PushFit(frictions, droop, rms_before, rms_after, faults, expected.round(4).tolist())


def _remove_outliers(name: str, pushes: Pushes, faults: list[str]) -> Pushes:
    """Return `pushes` without those that are far from the median of their repeats, if they are few."""
    is_outlier = np.zeros(len(pushes.line), bool)
    for robot_count in np.unique(pushes.robots):
        mask = (pushes.robots == robot_count) & np.isfinite(pushes.speed_ratio)
        if np.count_nonzero(mask) >= _MIN_REPEAT_COUNT:
            deviations = pushes.speed_ratio[mask] - np.median(pushes.speed_ratio[mask])
            is_outlier[mask] = acceptance.find_outliers(deviations, _MIN_OUTLIER_ERROR)
    if not 0 < is_outlier.mean() <= acceptance.MAX_OUTLIER_FRACTION:
        return pushes
    labels = acceptance.format_labels(pushes.select_rows(is_outlier).get_labels())
    faults.append(f"Outliers among the pushes of a {name} token were ignored: {labels}.")
    return pushes.select_rows(~is_outlier)


def _find_data_error(name: str, required_count: int, pushes: Pushes) -> str | None:
    """Return why `pushes` of a token that needs `required_count` robots cannot be fitted, if they cannot."""

    def format_lines(mask: NDArray[np.bool_]) -> str:
        return acceptance.format_labels(pushes.select_rows(mask).get_labels())

    speed_ratios = pushes.speed_ratio
    has_enough_robots = pushes.robots >= required_count
    if (mask := ~(speed_ratios < _MAX_SPEED_RATIO)).any():
        return (
            f"A {name} token was not seen, or went faster than a free robot ({format_lines(mask)}). "
            "Are the speeds swapped?"
        )
    if required_count > 1 and has_enough_robots.all():
        return f"A {name} token may need fewer than {required_count} robots. Push it with one fewer too."
    if (mask := ~has_enough_robots & (speed_ratios > _MIN_MOVING_SPEED_RATIO)).any():
        return (
            f"Fewer than {required_count} robots move a {name} token ({format_lines(mask)}). Make it heavier."
        )
    if has_enough_robots.sum() < 2:
        return f"A {name} token was not pushed twice by {required_count} or more robots."
    if speed_ratios[has_enough_robots].max() < _MIN_MOVING_SPEED_RATIO:
        return f"{required_count} robots cannot move a {name} token. Make it lighter."
    if np.ptp(speed_ratios[mask := pushes.robots == pushes.robots[has_enough_robots].min()]) > _MAX_SCATTER:
        return (
            f"Like pushes moved a {name} token at very different speeds ({format_lines(mask)}). "
            "Aim the robots well, and repeat."
        )
    return None


def _search_frictions(task: TeamTask, name: str, pushes: Pushes, droops: list[float]) -> _GridSearch:
    """Simulate `pushes` with each candidate friction and droop, and with the present ones."""
    kind = task.token_kinds[name]
    robot_counts, count_indices = np.unique(pushes.robots, return_inverse=True)

    def compute_errors(friction: float, droop: float) -> Floats:
        speed_ratios = [simulate_push(task, name, int(count), friction, droop) for count in robot_counts]
        return pushes.speed_ratio - np.array(speed_ratios)[count_indices]

    frictions = kind.pushers - 1 + _MARGINS
    errors = np.array([[compute_errors(friction, droop) for friction in frictions] for droop in droops])
    costs = np.square(errors).sum(axis=2) + _PRIOR_WEIGHT * (_MARGINS - kind.friction_margin) ** 2
    friction_before = (task.robot.token_friction or {}).get(name, kind.pushers - 1 + kind.friction_margin)
    return _GridSearch(
        pushes, frictions, errors, costs, compute_errors(friction_before, droops[0]), friction_before
    )


def _compute_held_out_errors(search: _GridSearch, total_costs: Floats) -> Floats:
    """Return the error of each push under the fit to all others. `total_costs` (droops,) sums all tokens."""
    costs = (search.costs + (total_costs - search.costs.min(axis=1))[:, None]).reshape(-1, 1)
    errors = search.errors.reshape(len(costs), -1)
    return errors[(costs - errors**2).argmin(axis=0), np.arange(errors.shape[1])]


def _accept_token(name: str, search: _GridSearch, errors: Floats, droop_index: int) -> None:
    """Raise FitRejectedError unless the held-out `errors` of one kind of token pass the acceptance rule."""
    pushes = search.pushes
    groups = [pushes.speed_ratio[pushes.robots == count] for count in np.unique(pushes.robots)]
    noise_rms = max(float(group.std(ddof=1)) if len(group) > 1 else 0.0 for group in groups)
    friction = search.frictions[search.costs[droop_index].argmin()]
    acceptance.accept_fit(
        f"the friction of a {name} token",
        errors_after=_PERCENT * errors,
        errors_before=_PERCENT * search.errors_before,
        labels=pushes.get_labels(),
        noise_rms=_PERCENT * float(np.clip(noise_rms, *_NOISE_BOUNDS)),
        tolerance=_PERCENT * _TOLERANCE,
        unit="% of the free speed",
        advice=_ADVICE,
        is_unchanged=droop_index == 0 and bool(np.isclose(friction, search.friction_before)),
    )
