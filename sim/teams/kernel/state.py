"""The state that all stages share: the poses of the bodies and the sensor signals of the robots."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from messor.controllers import integer_network
from messor.core.simd.buffers import LaneBuffer, mark_as_scratch
from messor.core.simd.jit import jit_inline
from messor.sim.robots import components
from messor.sim.robots.profile import Profile
from messor.sim.teams.task import TeamTask

# The files that are compiled into the kernel. A change in any of them invalidates the cached machine code.
SOURCES = [
    *Path(__file__).parent.rglob("*.py"),
    *Path(integer_network.__file__).parent.glob("*.py"),
    Path(components.__file__),
]

# A distance in cm that exceeds the size of any arena. It is a finite substitute for infinity.
FAR = 1e4


class Bodies(NamedTuple):
    """The arena and its bodies, in cm. Every buffer has one row per body: robots first, then tokens."""

    robot_count: int
    body_count: int
    arena_side: np.float32  # extent along x
    arena_depth: np.float32  # extent along y
    radius: LaneBuffer
    x: LaneBuffer
    y: LaneBuffer
    heading_x: LaneBuffer  # cosine of the heading
    heading_y: LaneBuffer  # sine of the heading
    displacement_x: LaneBuffer  # in the current physics step
    displacement_y: LaneBuffer


class Signals(NamedTuple):
    """The sensor readings, from 0 to 255 in the order of `Profile.signals`, and the noise generator."""

    signal_count: int  # per robot
    values: LaneBuffer  # (robots * signal_count,)
    rng: LaneBuffer  # (RNG_ROWS,) see `noise`


# Rows of `Signals.rng`.
RNG_STATE, RNG_INCREMENT, RNG_ROWS = range(3)


def create_bodies(task: TeamTask) -> Bodies:
    """Allocate the bodies of `task`, with all poses set to zero."""
    body_count = len(task.radii_cm)
    arena_side, arena_depth = np.array(task.arena.size_cm, np.float32)
    return Bodies(
        robot_count=task.team.size,
        body_count=body_count,
        arena_side=arena_side,
        arena_depth=arena_depth,
        radius=LaneBuffer.from_constants(task.radii_cm),
        x=LaneBuffer(body_count),
        y=LaneBuffer(body_count),
        heading_x=LaneBuffer(body_count),
        heading_y=LaneBuffer(body_count),
        displacement_x=mark_as_scratch(LaneBuffer(body_count)),
        displacement_y=mark_as_scratch(LaneBuffer(body_count)),
    )


def create_signals(task: TeamTask) -> Signals:
    """Allocate the signals of all robots of `task`."""
    signal_count = len(task.robot.signals)
    return Signals(
        signal_count=signal_count,
        values=mark_as_scratch(LaneBuffer(task.team.size * signal_count, np.int16)),
        rng=LaneBuffer(RNG_ROWS, np.int32),
    )


def get_signal_indices(profile: Profile, names: Iterable[str]) -> list[int]:
    """Return the index of each of `names` in `profile.signals`."""
    return [profile.signals.index(name) for name in names]


@jit_inline
def apply_displacements(bodies: Bodies) -> None:
    """Add each body's displacement to its position."""
    for body in range(bodies.body_count):
        bodies.x[body] += bodies.displacement_x[body]
        bodies.y[body] += bodies.displacement_y[body]
