"""The proximity stage: the neighbour search, and the infrared sensors that use its result."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from messor.core.backends.cpu import load_lane
from messor.core.simd.jit import jit_function, jit_inline
from messor.core.simd.lists import count_rows
from messor.sim.teams.kernel.physics.broad_phase import (
    BroadPhaseState,
    create_broad_phase_state,
    find_neighbours,
    finish_neighbour_search,
    start_neighbour_search,
)
from messor.sim.teams.kernel.sensors.infrared import (
    InfraredState,
    create_infrared_state,
    sample_infrared_noise,
    sample_infrared_parameters,
    write_infrared_signals,
)
from messor.sim.teams.kernel.sensors.infrared_arena import (
    InfraredArena,
    accumulate_obstacle_echoes,
    compute_polygon_echoes,
    create_infrared_arena,
    hide_occluded_neighbours,
)
from messor.sim.teams.kernel.sensors.infrared_echoes import accumulate_body_echoes, compute_rectangle_echoes
from messor.sim.teams.kernel.state import Bodies, Signals
from messor.sim.teams.task import TeamTask


class ProximityState(NamedTuple):
    """The constants and buffers of the neighbour search and of the infrared sensors."""

    broad_phase: BroadPhaseState
    infrared: InfraredState
    arena: InfraredArena


class ProximityInputs(NamedTuple):
    """The infrared parameters of the trials of a batch."""

    infrared_parameters: NDArray[np.float32]  # see `infrared.sample_infrared_parameters`
    infrared_noise: NDArray[np.float32]  # see `infrared.sample_infrared_noise`


def create_proximity_state(task: TeamTask) -> ProximityState:
    """Compute the constants of the task's infrared sensors, and allocate the neighbour lists."""
    return ProximityState(
        create_broad_phase_state(task), create_infrared_state(task), create_infrared_arena(task)
    )


def create_proximity_inputs(
    task: TeamTask, seeds: NDArray[np.uint64], uniform_samples: NDArray[np.float64]
) -> ProximityInputs:
    """Derive each trial's parameters from its seed, and (trials, robots, sensors, 2) samples in [-1, 1)."""
    return ProximityInputs(
        sample_infrared_parameters(task, uniform_samples), sample_infrared_noise(task, seeds)
    )


@jit_inline
def load_proximity(proximity: ProximityState, inputs: ProximityInputs, trial: int, lane: int) -> None:
    """Copy the parameters of `trial` into `lane`."""
    load_lane(proximity.infrared.trial_parameters, lane, inputs.infrared_parameters[trial])
    load_lane(proximity.infrared.noise, lane, inputs.infrared_noise[trial])


@jit_function
def read_proximity(proximity: ProximityState, bodies: Bodies, signals: Signals) -> None:
    """Update the broad phase and the infrared signals for the current poses."""
    broad_phase, infrared, arena = proximity
    has_obstacles = len(arena.shapes.capsules) > 0
    if arena.is_wide_rectangle:
        compute_rectangle_echoes(infrared, bodies)
    else:
        compute_polygon_echoes(infrared, arena, bodies)
    if has_obstacles:
        accumulate_obstacle_echoes(infrared, arena, bodies)
    pair_counts = start_neighbour_search(broad_phase, bodies)
    robot = 0
    while robot < bodies.robot_count:
        robot, size, pair_counts = find_neighbours(broad_phase, bodies, robot, pair_counts)
        if has_obstacles:
            hide_occluded_neighbours(arena, broad_phase.neighbours, count_rows(size.item_count), bodies)
        accumulate_body_echoes(infrared, broad_phase.neighbours, size)
    finish_neighbour_search(broad_phase, bodies, pair_counts)
    write_infrared_signals(infrared, bodies.robot_count, signals)
