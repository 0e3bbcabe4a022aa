"""Tests a robot's pusher, and the per-trial spreads of its wheels, in the kernel and in the twin."""

import numpy as np
import pytest
from support.foraging import make_poses

import messor
from messor.controllers.integer_network import OUTPUT_ONE
from messor.core.errors import InputError
from messor.sim.teams.recording import to_poses
from messor.sim.teams.stepper import Stepper
from messor.sim.twin import perturbations
from messor.sim.twin.world import Twin

FAR_TOKEN = (30, 170)
FORWARD = np.ones((1, 2))


def make_task(robot_count, overrides=None):
    """Return a task with one token, for Thymios with pushers whose wheels and front sensor are exact."""
    exact_keys = ["wheels.noise", *(f"wheels.{name}_spread" for name in ("gain", "lag", "delay", "grip"))]
    exact_keys += [
        f"infrared.front.{key}" for key in ("gain_spread", "bearing_spread_deg", "noise", "noise_floor")
    ]
    settings = {f"robot.{key}": 0 for key in exact_keys} | {"team.size": robot_count, "tokens.small": 1}
    return messor.load_experiment("thymio_foraging", settings | (overrides or {}))


def start_simulators(task, start, seed=0):
    stepper = Stepper(task)
    stepper.reset(seed, start)
    twin = Twin(task, perturbations.sample_profile_perturbations(task.robot, task.team.size, seed), seed)
    twin.place_bodies(to_poses(start[None])[0])
    return stepper, twin


def drive_forward(task, start, step_count, seed=0):
    """Return the final (2, bodies, 3) poses in the kernel and in the twin."""
    stepper, twin = start_simulators(task, start, seed)
    for _ in range(step_count):
        stepper.step((FORWARD * OUTPUT_ONE).astype(int))
        for _ in range(twin.substeps):
            twin.step(FORWARD * task.robot.wheels.max_speed_cm_s)
    return np.array([to_poses(stepper.poses[None])[0], twin.poses])


def read_front_sensor(task, start):
    return read_front_signals(task, *start_simulators(task, start))


def read_front_signals(task, stepper, twin):
    """Return the first robot's front signal from 0 to 1, in the kernel and in the twin."""
    kernel_signal = stepper.inputs[0, task.robot.inputs.index("front")] / 255
    return kernel_signal, twin.read_sensors().infrared[0, list(task.robot.infrared).index("front")]


def test_pusher_moves_token_that_is_beside_chassis_and_stays_behind_it():
    poses = drive_forward(make_task(1), make_poses((50, 100, 0), (64, 107)), 20)
    assert (poses[:, 1, 0] > 85).all()
    assert poses[:, 1, 0] - poses[:, 0, 0] == pytest.approx([8.5 + 3.6] * 2, abs=0.5)


def test_infrared_passes_over_token():
    assert read_front_sensor(make_task(1), make_poses((50, 100, 0), (63, 100))) == (0, 0)


def test_infrared_detects_chassis_of_other_robot_as_without_pusher():
    start = make_poses((50, 100, 0), (73, 95, 90), FAR_TOKEN)
    bare_body = messor.load_experiment("individual", {"robot": "thymio"}).robot.body
    task = make_task(2)
    bare_task = task.model_copy(update={"robot": task.robot.model_copy(update={"body": bare_body})})
    signals = read_front_sensor(task, start)
    assert min(signals) > 0.1
    assert signals == pytest.approx(read_front_sensor(bare_task, start), abs=0.01)


def measure_latencies(task, step_count):
    """Return the (seeds, 2) seconds of travel lost beyond command_delay_s, in the kernel and in the twin."""
    start = make_poses((50, 100, 0), FAR_TOKEN)
    travels_cm = np.array([drive_forward(task, start, step_count, seed)[:, 0, 0] - 50 for seed in range(8)])
    duration_s = step_count * task.robot.control_period_s
    return duration_s - task.robot.command_delay_s - travels_cm / task.robot.wheels.max_speed_cm_s


def test_lag_spread_varies_travel_between_trials_within_its_range():
    # After the transient, a first-order lag has delayed the robot by its time constant.
    lags_s = measure_latencies(make_task(1, {"robot.wheels.lag_spread": 0.8}), 10)
    assert (np.abs(lags_s - 0.1) < 0.09).all()
    assert (np.ptp(lags_s, axis=0) > 0.04).all()


def test_delay_spread_delays_robot_by_up_to_its_fraction_of_control_period():
    delays_s = measure_latencies(make_task(1, {"robot.wheels.delay_spread": 0.8, "robot.wheels.lag_s": 0}), 5)
    assert (np.abs(delays_s - 0.04) < 0.05).all()
    assert (np.ptp(delays_s, axis=0) > 0.04).all()


def test_noise_spread_varies_infrared_noise_between_trials():
    overrides = {f"robot.infrared.front.{key}": 0.5 for key in ("offset", "noise_spread")}
    task = make_task(1, overrides | {"robot.infrared.front.noise_floor": 0.2})
    start = make_poses((50, 100, 0), FAR_TOKEN)
    amplitudes = []
    for seed in range(8):
        stepper, twin = start_simulators(task, start, seed)
        readings = []
        for _ in range(150):
            stepper.step(np.zeros((1, 2), int))
            readings.append(read_front_signals(task, stepper, twin))
        amplitudes.append(3**0.5 * np.std(readings, axis=0))
    assert (np.abs(np.array(amplitudes) - 0.2) < 0.125).all()
    assert (np.ptp(amplitudes, axis=0) > 0.1).all()


@pytest.mark.parametrize(("grip_spread", "expected_outcomes"), [(0, {False}), (0.9, {False, True})])
def test_grip_spread_lets_some_robots_move_heavier_token(grip_spread, expected_outcomes):
    heavy_token = {"token_kinds.small.pushers": 2, "token_kinds.small.friction_margin": 0.2}
    task = make_task(1, heavy_token | {"robot.wheels.grip_spread": grip_spread})
    start = make_poses((50, 100, 0), (62.2, 100))
    has_moved = np.array([drive_forward(task, start, 10, seed)[:, 1, 0] > 65 for seed in range(8)])
    assert [set(outcomes) for outcomes in has_moved.T] == [expected_outcomes] * 2


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"robot.body.pusher.height_cm": 6}, "pusher.height_cm is 6"),
        ({"robot.body.radius_cm": 7}, "chassis extends 1 cm beyond the pusher"),
        ({"robot.body.pusher.chassis_polygon_cm": [[8, -5], [8, 5], [1, 0]]}, "middle of the axle"),
        ({"robot.infrared.front.sees_tokens": True}, "infrared.front.sees_tokens is true"),
    ],
)
def test_invalid_pusher_is_rejected(overrides, message):
    with pytest.raises(InputError, match=message):
        make_task(1, overrides)
