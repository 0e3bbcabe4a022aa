"""Converts a trial to a `Scene`, which the player, the video and the plot of paths all draw."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from messor.controllers.network import SIGNAL_OUTPUT
from messor.core.polygons import make_disc_polygon
from messor.reports.arena_shapes import ArenaDrawing, create_arena_drawing
from messor.sim.pairs.kernel.targets import BOTH, FIRST, SECOND
from messor.sim.pairs.task import ROBOT_COUNT, PairTask
from messor.sim.teams.arena import Arena
from messor.sim.teams.recording import Readings, Recording, to_poses
from messor.sim.teams.task import TeamTask

if TYPE_CHECKING:
    from messor.sim.pairs.simulator import PairTrace

ROBOT_COLOUR = "#23395b"
HEADING_COLOUR = "#8ecae6"
TARGET_COLOUR = "#8a94a3"
# The halo of a robot whose signal is on, and its radius in robot radii.
SIGNAL_COLOUR = "#f0e442"
SIGNAL_RADIUS_FACTOR = 1.5
# Okabe and Ito's colours, which colour-blind readers can tell apart.
PALETTE = ("#009e73", "#d55e00", "#cc79a7", "#e69f00", "#0072b2", "#56b4e9")
PAIR_COLOURS = (PALETTE[1], PALETTE[4])
_PAIR_STEPS_PER_FRAME = 4
_PAIR_STEPS_PER_SECOND = 50.0
# The triangle that shows a robot's heading, in units of half the robot's length.
_HEADING_TRIANGLE = np.array([(0.85, 0), (-0.4, 0.6), (-0.4, -0.6)])


# player.js reads the field names of the named tuples.
class SceneBody(NamedTuple):
    """The name and the colour of a body."""

    label: str  # in tables and menus
    group: str  # in a legend
    colour: str
    is_continuous: bool = True  # False for a target, which jumps when it respawns


class Shape(NamedTuple):
    """A filled polygon that moves with a body."""

    body: int  # the index into the scene's poses
    colour: str
    outline: NDArray[np.float64]  # (vertices, 2) cm forward and left of the body's centre


class EventCounter(NamedTuple):
    """A count of events, such as deliveries, that the player increments at each of `times`."""

    label: str
    colour: str
    times: list[float]


class Clock(NamedTuple):
    """The unit and display format of a scene's times."""

    unit: str
    decimals: int
    per_second: float  # units per second of playback at normal speed


@dataclass(frozen=True)
class Scene:
    """Everything that is needed to draw a trial, independent of its task."""

    arena: ArenaDrawing
    clock: Clock
    times: NDArray[np.float64]  # (frames,)
    poses: NDArray[np.float32]  # (frames, bodies, 3) as in a recording; robots come first
    bodies: list[SceneBody]
    robot_count: int
    robot_radius_cm: float
    shapes: list[Shape]  # in drawing order
    verb: str  # the heading of the counters, such as "Delivered"
    counters: list[EventCounter]
    score: str
    legend: str
    crosses: list[tuple[float, float, str]] = field(default_factory=list)  # x, y and colour
    readings: Readings | None = None

    def get_signal_bits(self, frame_index: int) -> NDArray[np.bool_]:
        """Return (robots,) whether each robot's output `signal` is on in a frame."""
        if not self.readings or SIGNAL_OUTPUT not in self.readings.output_names:
            return np.zeros(self.robot_count, bool)
        outputs = self.readings.outputs[min(frame_index, len(self.readings.outputs) - 1)]
        return np.asarray(outputs[:, self.readings.output_names.index(SIGNAL_OUTPUT)] > 0)


def get_token_colours(task: TeamTask) -> dict[str, str]:
    """Return the colour of each kind of token that is present in the arena."""
    return {
        name: PALETTE[index % len(PALETTE)]
        for index, name in enumerate(task.token_kinds)
        if task.tokens.get(name)
    }


def create_scene_from_recording(recording: Recording) -> Scene:
    """Return the scene of a simulated or filmed trial of a team."""
    task = recording.task
    robot_count = task.team.size
    token_colours = get_token_colours(task)
    tokens = zip(task.token_names, task.radii_cm[robot_count:], strict=True)
    shapes = [
        Shape(body_index, token_colours[name], make_disc_polygon(radius_cm))
        for body_index, (name, radius_cm) in enumerate(tokens, robot_count)
    ]
    for robot_index in range(robot_count):
        shapes += _create_robot_shapes(robot_index, ROBOT_COLOUR, task.robot.body.outline_cm)
    token_names = np.array(task.token_names)
    is_delivered = ~np.isnan(recording.delivered_s)
    counters = [
        EventCounter(
            f"of {task.tokens[name]} {name}",
            colour,
            recording.delivered_s[(token_names == name) & is_delivered].tolist(),
        )
        for name, colour in token_colours.items()
        if task.has_deliveries
    ]
    bodies = [SceneBody(f"robot {index + 1}", "robots", ROBOT_COLOUR) for index in range(robot_count)]
    for name, colour in token_colours.items():
        bodies += [
            SceneBody(f"{name} {index + 1}", f"{name} tokens", colour) for index in range(task.tokens[name])
        ]
    if recording.body_labels:
        bodies = [
            body._replace(label=label) for body, label in zip(bodies, recording.body_labels, strict=True)
        ]
    # The home strip means nothing in a task without tokens.
    arena = task.arena if task.has_deliveries else task.arena.model_copy(update={"home_cm": 0.0})
    return Scene(
        arena=create_arena_drawing(arena, recording.patch_shades, shows_gradient=bool(task.robot.ground)),
        clock=Clock(unit="s", decimals=1, per_second=1.0),
        times=recording.time_s,
        poses=recording.poses,
        bodies=bodies,
        robot_count=robot_count,
        robot_radius_cm=task.robot.body.radius_cm,
        shapes=shapes,
        verb="Delivered",
        counters=counters,
        score="no score, as its scorer was not named"
        if recording.fitness is None
        else f"fitness {recording.fitness:.3f}",
        legend=_format_legend(recording),
        readings=recording.readings,
    )


def _format_legend(recording: Recording) -> str:
    """Return the sentences that explain the picture of `recording`."""
    task = recording.task
    output_names = recording.readings.output_names if recording.readings else ()
    sentences = {
        "Home is the strip at the bottom.": task.has_deliveries,
        "Obstacles are brown.": task.arena.obstacles,
        "An amber dot is a light.": task.arena.lights,
        "A robot whose signal is on has a yellow halo.": SIGNAL_OUTPUT in output_names,
        "Click a robot to see its signals and outputs.": recording.readings,
    }
    return " ".join(sentence for sentence, applies in sentences.items() if applies)


def create_foraging_scene(_experiment: object, recording: Recording) -> Scene:
    """Return the scene of a simulated foraging trial, whose recording includes its task."""
    return create_scene_from_recording(recording)


def create_pair_scene(task: PairTask, trace: PairTrace) -> Scene:
    """Return the scene of a trial of the pair task. A cross marks each shared capture."""
    step_count = task.trial.steps
    frame_steps = np.unique([*range(0, step_count, _PAIR_STEPS_PER_FRAME), step_count])
    shapes = [
        Shape(ROBOT_COUNT + target_index, TARGET_COLOUR, make_disc_polygon(task.targets.radius_cm))
        for target_index in range(task.targets.count)
    ]
    robot_outline_cm = make_disc_polygon(task.robot.radius_cm, task.robot.radius_cm)
    for robot_index in range(ROBOT_COUNT):
        shapes += _create_robot_shapes(robot_index, PAIR_COLOURS[robot_index], robot_outline_cm)

    capture_steps, target_indices, present_masks, first_arrival_masks = trace.events.T
    counters = [
        EventCounter(label, colour, (capture_steps[present_masks == mask] + 1).tolist())
        for label, mask, colour in (
            ("together", BOTH, ROBOT_COLOUR),
            ("by robot 1 alone", FIRST, PAIR_COLOURS[0]),
            ("by robot 2 alone", SECOND, PAIR_COLOURS[1]),
        )
    ]
    colours_by_first_arrival = {0: ROBOT_COLOUR, FIRST: PAIR_COLOURS[0], SECOND: PAIR_COLOURS[1]}
    capture_positions = trace.poses[capture_steps, :2, ROBOT_COUNT + target_indices].tolist()
    captures = zip(capture_positions, present_masks, first_arrival_masks, strict=True)
    crosses = [
        (x, y, colours_by_first_arrival[first_arrival_mask])
        for (x, y), present_mask, first_arrival_mask in captures
        if present_mask == BOTH
    ]
    bodies = [
        SceneBody(f"robot {index}", f"robot {index}", colour) for index, colour in enumerate(PAIR_COLOURS, 1)
    ]
    bodies += [
        SceneBody(f"target {index + 1}", "targets", TARGET_COLOUR, False)
        for index in range(task.targets.count)
    ]
    # This task's side may exceed the limit of a team's arena, so it is not validated.
    arena = Arena.model_construct(side_cm=task.arena.side_cm, home_cm=0.0)
    return Scene(
        arena=create_arena_drawing(arena, shows_gradient=False),
        clock=Clock(unit="steps", decimals=0, per_second=_PAIR_STEPS_PER_SECOND),
        times=frame_steps.astype(float),
        poses=to_poses(trace.poses[frame_steps]),
        bodies=bodies,
        robot_count=ROBOT_COUNT,
        robot_radius_cm=task.robot.radius_cm,
        shapes=shapes,
        verb="Captured",
        counters=counters,
        score=f"a mean reward of {trace.captures.compute_rewards(task).mean():.0f}",
        legend="Robot 1 is orange and robot 2 blue.",
        crosses=crosses,
    )


def _create_robot_shapes(body_index: int, colour: str, outline_cm: NDArray[np.float64]) -> list[Shape]:
    """Return a robot's outline, and a triangle on it that points forward."""
    rear_cm = outline_cm[:, 0].min()
    front_cm = outline_cm[:, 0].max()
    center_cm = ((rear_cm + front_cm) / 2, 0)
    triangle_cm = _HEADING_TRIANGLE * (front_cm - rear_cm) / 2 + center_cm
    return [Shape(body_index, colour, outline_cm), Shape(body_index, HEADING_COLOUR, triangle_cm)]
