"""Refits a profile to recordings whose true profile is known, and ranks controllers."""

import json
from contextlib import closing

import numpy as np
import pytest

import messor
from messor.calibration.transfer.ranking import compute_corrections
from messor.calibration.transfer.refit import measure_errors, refit_profile
from messor.calibration.transfer.replay import MotionReplay, SensorReplay
from messor.hardware.deploy.program import compile_program
from messor.hardware.rig.planning import build_rig_config
from messor.hardware.trials.database import RecordedTrial
from messor.hardware.trials.schema import create_database
from messor.sim.robots.profile import load_profile
from messor.sim.teams.recording import to_poses
from messor.sim.teams.simulator import Simulator
from messor.sim.teams.task import TeamTask

PROFILE = load_profile("thymio_pusher")
CHANGES = {"team.size": 2, "arena.side_cm": 80, "tokens.small": 3, "trial.duration_s": 12}
# A calibrated fleet, whose robots do not differ from their profile.
CHANGES |= {f"robot.wheels.{key}_spread": 0.0 for key in ("gain", "lag", "delay")}
CHANGES |= {f"robot.ground.floor_left.{key}_spread": 0.0 for key in ("gain", "offset")}
CHANGES |= {
    f"robot.infrared.{name}.{key}": 0.0
    for name in PROFILE.infrared
    for key in ("gain_spread", "bearing_spread_deg")
}


def record_kernel_trial(directory, true_changes, seed, camera_delay_s=0.0, sample_stride=1):
    """Return a trial that declares the profile of CHANGES, and whose robots have `true_changes`."""
    controller = messor.load_controller("thymio_forager")
    task = TeamTask.from_experiment_dict(messor.load_experiment("thymio_foraging", CHANGES).to_dict(), "")
    true_task = messor.load_experiment("thymio_foraging", CHANGES | true_changes)
    trace = Simulator(true_task, controller.network).trace_trial(controller.get_team_genomes(2), seed)
    robots = [{"name": f"robot {index}", "port": "", "marker": 4 + index} for index in range(2)]
    rig = {"robot": task.robot.to_dict(), "robots": robots, **build_rig_config(task, 2)}
    program = compile_program(task.robot, controller.network, controller.genomes[0], 1)
    sensors = [(PROFILE.infrared | PROFILE.ground)[name] for name in task.robot.signals]
    with closing(create_database(directory, {"task": task.to_dict(), "rig": rig})) as database, database:
        for step, poses in enumerate(to_poses(trace.poses).tolist()):
            database.execute("INSERT INTO frames VALUES (?, ?)", (step, step / 10 + camera_delay_s))
            rows = [(step, body, *pose) for body, pose in enumerate(poses)]
            database.executemany("INSERT INTO poses VALUES (?, ?, ?, ?, ?)", rows)
        for step, robot in np.ndindex(trace.outputs.shape[:2]):
            if step % sample_stride == 0:
                channels = [0] * len(sensors)
                for sensor, signal in zip(sensors, trace.signals[step, robot].tolist(), strict=True):
                    channels[sensor.channel] = round((signal + 0.5) / 255 * sensor.full_count)
                commands = program.convert_outputs(trace.outputs[step, robot].tolist())
                row = (step / 10, robot, json.dumps(channels), *commands)
                database.execute("INSERT INTO samples VALUES (?, ?, ?, NULL, ?, ?, 0, 0)", row)
    controller.save(directory / "controller.json")
    return RecordedTrial(directory)


def test_refit_recovers_the_flawed_values_and_keeps_all_others(tmp_path):
    true_values = {"wheels.gain": 0.8} | {f"infrared.{name}.gain": 0.4 for name in PROFILE.infrared}
    true_changes = {f"robot.{key}": value for key, value in true_values.items()}
    trials = [record_kernel_trial(tmp_path / str(seed), true_changes, seed, 0.15) for seed in range(2)]
    refit = refit_profile(trials[0].task, trials)
    # Rounded wheel commands and the replay's time steps may move the wheel base slightly.
    expected = true_values | {"wheels.base_cm": PROFILE.wheels.base_cm}
    assert {"wheels.base_cm": PROFILE.wheels.base_cm} | refit.values == pytest.approx(expected, rel=0.02)
    assert (refit.motion_offset_s, refit.sensor_offset_s) == pytest.approx((0.15, 0.15), abs=0.03)

    held_out = record_kernel_trial(tmp_path / "held_out", true_changes, 2, 0.15)
    changes = CHANGES | {f"robot.{key}": value for key, value in refit.values.items()}
    profiles = {"old": held_out.task.robot, "new": messor.load_experiment("thymio_foraging", changes).robot}
    errors = measure_errors([held_out], profiles, refit)
    for quantity in ("robot_position_cm", "infrared_percent"):
        assert errors[quantity]["new"] < errors[quantity]["old"] / 3


def test_replay_skips_robots_whose_telemetry_has_gaps(tmp_path):
    trial = record_kernel_trial(tmp_path / "trial", {}, 3, camera_delay_s=0.01, sample_stride=5)
    assert MotionReplay([trial]).compute_errors(trial.task.robot, 0) == {}
    assert SensorReplay([trial]).compute_errors(trial.task.robot, 0) == {}
    assert refit_profile(trial.task, [trial]).values == {}


@pytest.mark.parametrize("gap_deviation", [0.0, 1.0, 10.0])
def test_corrections_are_nearly_as_accurate_as_the_better_of_ignoring_and_trusting_trials(gap_deviation):
    rng = np.random.default_rng(0)
    true_gaps = rng.normal(0, gap_deviation, 200)
    gaps = rng.normal(5 + true_gaps[:, None], 1, (200, 2))
    true_deviations = true_gaps - true_gaps.mean()
    estimates = (compute_corrections(list(gaps), 1.0), 0, gaps.mean(axis=1) - gaps.mean())
    error, *simple_errors = (np.mean((estimate - true_deviations) ** 2) for estimate in estimates)
    assert error < min(simple_errors) + 0.02
