"""The wheel model, which converts network outputs to the distance that each wheel rolls.

Once per control step, an output passes through the wheel's gain, multiplicative noise and a dead zone to
become a target speed. In each physics step the target passes through a transport delay, interpolated
linearly between whole steps, and a first-order lag, integrated exactly. A robot's own extra delay is
interpolated between control steps.

Speeds are in cm per physics step. Rows 2r and 2r + 1 of a buffer are the left and right wheels of robot r.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from messor.controllers.network import OUTPUT_ONE
from messor.core.backends.cpu import clear_lane
from messor.core.simd.buffers import LaneBuffer, mark_as_scratch
from messor.core.simd.geometry import integrate_arc
from messor.core.simd.jit import jit_function, jit_inline
from messor.core.simd.vector import Lanes, fma, to_float, where
from messor.sim.teams.kernel.noise import advance_rng, to_uniform_noise
from messor.sim.teams.kernel.outputs import Outputs
from messor.sim.teams.kernel.sensors.readings import ErrorStream, sample_trial_errors
from messor.sim.teams.kernel.state import RNG_INCREMENT, RNG_STATE, Bodies, Signals
from messor.sim.teams.task import TeamTask

# Adding and subtracting this rounds a decaying speed to zero before it becomes a slow subnormal float.
_SUBNORMAL_GUARD = 2.0**-20
# A wheel's lag is drawn from this many values, because the bits of NumPy's exponential depend on the CPU.
_LAG_LEVEL_COUNT = 32


class WheelState(NamedTuple):
    """The constants of the wheel model, and the state of all wheels."""

    dead_zone: np.float32  # in units of the network's output
    relative_noise: np.float32
    half_inverse_base: np.float32  # 0.5 / wheel base, in 1/cm
    delay_fraction: np.float32  # the fractional part of the delay in physics steps
    history_length: int  # physics steps
    has_extra_delay: bool
    extra_delay: LaneBuffer  # (robots,) in control periods, or empty unless `has_extra_delay`
    previous_target: LaneBuffer  # (wheels,) before the extra delay, or empty likewise
    mean_decay: LaneBuffer  # (wheels,) the fraction of a speed error that remains, averaged over a step
    end_decay: LaneBuffer  # (wheels,) the fraction that remains at the end of the step
    gain: LaneBuffer  # (wheels,) speed per unit of output
    target_speed: LaneBuffer  # (wheels,)
    target_history: LaneBuffer  # (history_length * wheels,) a ring buffer of past target speeds
    speed: LaneBuffer  # (wheels,)
    travel: LaneBuffer  # (wheels,) cm rolled in this step, filled for the impulse solver only


def create_wheel_state(task: TeamTask) -> WheelState:
    """Compute the constants of the task's wheels, and allocate their buffers."""
    config = task.robot.wheels
    wheel_count = 2 * task.team.size
    delay_step_count, delay_fraction = divmod(round(task.robot.command_delay_s / task.step_s, 9), 1)
    history_length = int(delay_step_count) + 2  # also holds the current step, and one for interpolation
    delayed_robot_count = task.team.size if config.delay_spread else 0
    return WheelState(
        dead_zone=np.float32(config.dead_zone_cm_s / config.max_speed_cm_s * OUTPUT_ONE),
        relative_noise=np.float32(config.noise),
        half_inverse_base=np.float32(0.5 / config.base_cm),
        delay_fraction=np.float32(delay_fraction),
        history_length=history_length,
        has_extra_delay=delayed_robot_count > 0,
        extra_delay=LaneBuffer(delayed_robot_count),
        previous_target=LaneBuffer(2 * delayed_robot_count),
        mean_decay=LaneBuffer(wheel_count),
        end_decay=LaneBuffer(wheel_count),
        gain=LaneBuffer(wheel_count),
        target_speed=mark_as_scratch(LaneBuffer(wheel_count)),
        target_history=LaneBuffer(history_length * wheel_count),
        speed=LaneBuffer(wheel_count),
        travel=mark_as_scratch(LaneBuffer(wheel_count)),
    )


def sample_wheel_gains(task: TeamTask, uniform_samples: NDArray[np.float64]) -> NDArray[np.float32]:
    """Return (trials, wheels) values of `WheelState.gain` from (trials, robots, 2) samples in [-1, 1)."""
    config = task.robot.wheels
    variations = task.robot.get_team_variations(task.team.size)
    robot_gains = np.array([(variation.left_gain, variation.right_gain) for variation in variations])
    nominal_gain = config.max_speed_cm_s * task.step_s / OUTPUT_ONE
    gains = nominal_gain * config.gain * robot_gains * (1 + config.gain_spread * uniform_samples)
    return gains.reshape(len(gains), -1).astype(np.float32)


def sample_wheel_decays(task: TeamTask, seeds: NDArray[np.uint64]) -> tuple[NDArray[np.float32], ...]:
    """Return the (trials, wheels) values of `WheelState.mean_decay` and `WheelState.end_decay`."""
    config = task.robot.wheels
    lags_s = config.lag_s * (1 + (config.lag_spread or 0) * np.linspace(-1, 1, _LAG_LEVEL_COUNT))
    step_s = task.step_s
    end_decays = np.array([math.exp(-step_s / lag_s) if lag_s else 0.0 for lag_s in lags_s])
    mean_decays = (1 - end_decays) * lags_s / step_s
    samples = sample_trial_errors(seeds, ErrorStream.WHEEL_LAG, (2 * task.team.size,))
    levels = ((samples + 1) * (_LAG_LEVEL_COUNT / 2)).astype(int)
    return mean_decays.astype(np.float32)[levels], end_decays.astype(np.float32)[levels]


def sample_extra_delays(task: TeamTask, seeds: NDArray[np.uint64]) -> NDArray[np.float32]:
    """Return the rows of `WheelState.extra_delay` for each of the (trials,) `seeds`."""
    spread = task.robot.wheels.delay_spread or 0
    samples = sample_trial_errors(seeds, ErrorStream.COMMAND_DELAY, (task.team.size if spread else 0,))
    return (spread * (samples + 1) / 2).astype(np.float32)


@jit_inline
def reset_wheels(wheels: WheelState, bodies: Bodies, lane: int) -> None:
    """Stop the wheels in `lane`, and discard their delayed commands."""
    clear_lane(wheels.speed, lane, 2 * bodies.robot_count)
    clear_lane(wheels.target_history, lane, 2 * bodies.robot_count * wheels.history_length)
    if wheels.has_extra_delay:
        clear_lane(wheels.previous_target, lane, 2 * bodies.robot_count)


@jit_inline
def set_target_speeds(wheels: WheelState, robot_count: int, outputs: Outputs, signals: Signals) -> None:
    """Convert the network's `outputs` to target speeds, with gain, noise, dead zone and extra delay."""
    rng_state = signals.rng[RNG_STATE]
    for wheel in range(2 * robot_count):
        output = to_float(outputs.values[wheel // 2 * outputs.output_count + wheel % 2])
        rng_state = advance_rng(rng_state, signals.rng[RNG_INCREMENT])
        speed = output * wheels.gain[wheel] * fma(to_uniform_noise(rng_state), wheels.relative_noise, 1.0)
        wheels.target_speed[wheel] = where(abs(output) < wheels.dead_zone, 0.0, speed)
    signals.rng[RNG_STATE] = rng_state
    if wheels.has_extra_delay:
        for wheel in range(2 * robot_count):
            speed = wheels.target_speed[wheel]
            change = wheels.previous_target[wheel] - speed
            wheels.target_speed[wheel] = fma(change, wheels.extra_delay[wheel // 2], speed)
            wheels.previous_target[wheel] = speed


@jit_inline
def _step_wheel(wheels: WheelState, wheel: int, newest_row: int, oldest_row: int, delayed_row: int) -> Lanes:
    """Apply the delay and the lag to one wheel, and return the distance that it rolls in this step."""
    wheels.target_history[newest_row + wheel] = wheels.target_speed[wheel]
    target = wheels.target_history[delayed_row + wheel]
    target = fma(wheels.target_history[oldest_row + wheel] - target, wheels.delay_fraction, target)
    error = wheels.speed[wheel] - target
    wheels.speed[wheel] = fma(error, wheels.end_decay[wheel], target) + _SUBNORMAL_GUARD - _SUBNORMAL_GUARD
    return fma(error, wheels.mean_decay[wheel], target)


@jit_function
def step_wheels(wheels: WheelState, bodies: Bodies, physics_step: int, uses_impulse_solver: bool) -> None:
    """Advance all wheels by one physics step.

    For the impulse solver, store the result in `wheels.travel`. For the quasi-static solver, rotate each
    robot and set its displacement to the chord of its arc.
    """
    wheel_count = 2 * bodies.robot_count
    newest_row = physics_step % wheels.history_length * wheel_count
    oldest_row = (physics_step + 1) % wheels.history_length * wheel_count
    delayed_row = (physics_step + 2) % wheels.history_length * wheel_count
    for robot in range(bodies.robot_count):
        left = _step_wheel(wheels, 2 * robot, newest_row, oldest_row, delayed_row)
        right = _step_wheel(wheels, 2 * robot + 1, newest_row, oldest_row, delayed_row)
        if uses_impulse_solver:
            wheels.travel[2 * robot] = left
            wheels.travel[2 * robot + 1] = right
            continue
        dx, dy, heading_x, heading_y = integrate_arc(
            bodies.heading_x[robot], bodies.heading_y[robot], left, right, wheels.half_inverse_base
        )
        bodies.displacement_x[robot] = dx
        bodies.displacement_y[robot] = dy
        bodies.heading_x[robot] = heading_x
        bodies.heading_y[robot] = heading_y
