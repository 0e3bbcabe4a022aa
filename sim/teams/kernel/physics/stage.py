"""The physics stage: for each physics step, the wheel model and one of the two contact solvers."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from messor.core.backends.cpu import load_lane
from messor.core.simd.buffers import IndexBuffer
from messor.core.simd.jit import jit_inline
from messor.sim.teams.kernel.outputs import Outputs
from messor.sim.teams.kernel.physics.broad_phase import BroadPhaseState, find_contact_candidates
from messor.sim.teams.kernel.physics.contact_candidates import compute_pair_capacity
from messor.sim.teams.kernel.physics.floor_friction import sample_wheel_impulse_limits
from messor.sim.teams.kernel.physics.impulse_solver import (
    ImpulseSolverState,
    create_impulse_solver_state,
    reset_warm_start,
    step_impulse_solver,
)
from messor.sim.teams.kernel.physics.push_credit import PushCredit
from messor.sim.teams.kernel.physics.quasi_static import (
    QuasiStaticState,
    create_quasi_static_state,
    step_quasi_static_solver,
)
from messor.sim.teams.kernel.physics.static_geometry import StaticGeometry, create_static_geometry
from messor.sim.teams.kernel.state import Bodies, Signals
from messor.sim.teams.kernel.wheels import (
    WheelState,
    create_wheel_state,
    reset_wheels,
    sample_extra_delays,
    sample_wheel_decays,
    sample_wheel_gains,
    set_target_speeds,
    step_wheels,
)
from messor.sim.teams.task import TeamTask


class PhysicsState(NamedTuple):
    """The constants and buffers of the wheels and of both contact solvers."""

    substep_count: int  # physics steps in a control step
    uses_impulse_solver: bool  # see `TeamTask.uses_impulse_solver`
    physics_step: IndexBuffer  # (1,) the physics steps that this state has run
    wheels: WheelState
    geometry: StaticGeometry
    quasi_static: QuasiStaticState
    impulse_solver: ImpulseSolverState


class PhysicsInputs(NamedTuple):
    """The physical parameters that differ between the trials of a batch."""

    wheel_gains: NDArray[np.float32]  # see `wheels.sample_wheel_gains`
    mean_decays: NDArray[np.float32]  # see `wheels.sample_wheel_decays`
    end_decays: NDArray[np.float32]
    extra_delays: NDArray[np.float32]  # see `wheels.sample_extra_delays`
    wheel_impulse_limits: NDArray[np.float32]  # see `floor_friction.sample_wheel_impulse_limits`


def create_physics_state(task: TeamTask) -> PhysicsState:
    """Compute the physical constants of `task`, and allocate the solvers' buffers."""
    geometry = create_static_geometry(task)
    pair_capacity = compute_pair_capacity(task)
    return PhysicsState(
        substep_count=task.substeps,
        uses_impulse_solver=task.uses_impulse_solver,
        physics_step=IndexBuffer(1, np.int64),
        wheels=create_wheel_state(task),
        geometry=geometry,
        quasi_static=create_quasi_static_state(task, 0 if task.uses_impulse_solver else pair_capacity),
        impulse_solver=create_impulse_solver_state(
            task, geometry, pair_capacity if task.uses_impulse_solver else 0
        ),
    )


def create_physics_inputs(
    task: TeamTask, seeds: NDArray[np.uint64], wheel_samples: NDArray[np.float64]
) -> PhysicsInputs:
    """Derive each trial's parameters from its seed, and from (trials, robots, 2) samples in [-1, 1)."""
    mean_decays, end_decays = sample_wheel_decays(task, seeds)
    return PhysicsInputs(
        sample_wheel_gains(task, wheel_samples),
        mean_decays,
        end_decays,
        sample_extra_delays(task, seeds),
        sample_wheel_impulse_limits(task, seeds),
    )


@jit_inline
def load_physics(physics: PhysicsState, inputs: PhysicsInputs, bodies: Bodies, trial: int, lane: int) -> None:
    """Copy the parameters of `trial` into `lane`, and reset the state that the previous trial left there."""
    load_lane(physics.wheels.gain, lane, inputs.wheel_gains[trial])
    load_lane(physics.wheels.mean_decay, lane, inputs.mean_decays[trial])
    load_lane(physics.wheels.end_decay, lane, inputs.end_decays[trial])
    load_lane(physics.wheels.extra_delay, lane, inputs.extra_delays[trial])
    reset_wheels(physics.wheels, bodies, lane)
    if physics.uses_impulse_solver:
        load_lane(physics.impulse_solver.friction.max_wheel_impulse, lane, inputs.wheel_impulse_limits[trial])
        reset_warm_start(physics.impulse_solver, bodies, lane)


@jit_inline
def step_physics(
    physics: PhysicsState,
    broad_phase: BroadPhaseState,
    bodies: Bodies,
    outputs: Outputs,
    signals: Signals,
    credit: PushCredit,
) -> None:
    """Advance the bodies by one control period under `outputs`.

    `broad_phase` must be current, because the first physics step reuses it.
    """
    set_target_speeds(physics.wheels, bodies.robot_count, outputs, signals)
    for substep in range(physics.substep_count):
        if substep:
            find_contact_candidates(broad_phase, bodies)
        step_wheels(physics.wheels, bodies, physics.physics_step[0], physics.uses_impulse_solver)
        physics.physics_step[0] += 1
        candidates = broad_phase.contacts
        if physics.uses_impulse_solver:
            step_impulse_solver(
                physics.impulse_solver, physics.wheels, physics.geometry, bodies, candidates, credit
            )
        else:
            step_quasi_static_solver(physics.quasi_static, physics.geometry, bodies, candidates, credit)
