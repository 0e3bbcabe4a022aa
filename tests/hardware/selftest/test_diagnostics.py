"""Tests `rig check` and the link rate against faults that the virtual arena injects."""

import threading
from types import SimpleNamespace

import numpy as np
import pytest
from support import virtual_arenas

from messor.commands.rig_check import run_checks
from messor.core.errors import HardwareError, InputError
from messor.hardware.emulation.epuck import EPuck
from messor.hardware.fleet.link_rate import check_link_rates, measure_link_rates
from messor.hardware.fleet.open_loop import create_test_program
from messor.hardware.selftest.diagnostics import measure_frame_rate
from messor.hardware.selftest.guided_check import check_with_guidance
from messor.hardware.selftest.obstacles import cast_to_capsules, to_unit_vectors
from messor.hardware.selftest.results import Status
from messor.hardware.virtual import wiring
from messor.hardware.virtual.lockstep import LockStepClock
from messor.sim.teams.arena_geometry import compute_capsule_distances


def get_texts(findings, status=Status.FAILED):
    return [f"{finding.subject}: {finding.text}" for finding in findings if finding.status == status]


def assert_failures(findings, expected_prefixes):
    failures = sorted(get_texts(findings))
    assert len(failures) == len(expected_prefixes), failures
    for text, prefix in zip(failures, sorted(expected_prefixes), strict=True):
        assert text.startswith(prefix)


def test_reports_motor_ground_and_link_faults():
    faults = {
        "swapped_motors": [1],
        "mirrored_ground": [1],
        "dead_sensors": {"back": [1]},
        "reversed_left_motor": [2],
        "reversed_right_motor": [2],
        "clipped_floor": [2],
        "slow_link": [2],
    }
    session = virtual_arenas.create_virtual_session(
        "elisa3", {"team.size": 2, "tokens.small": 1}, height_px=480, faults=faults
    )
    findings = run_checks(session, None)
    assert_failures(
        findings,
        [
            "robot 1: the motors are swapped. ",
            "robot 1: the ground sensors are mirrored",
            "robot 1: the infrared sensor back is dead",
            "robot 2: the left motor is reversed, and the right motor is reversed. ",
            "robot 2: the link is too slow",
            *["robot 2: the floor is clipped"] * 4,
        ],
    )
    assert not get_texts(findings, Status.SKIPPED)


def test_reports_correct_settings_for_miswired_profile_in_polygon_with_obstacles():
    overrides = {
        "arena.polygon_cm": [[-18, 10], [18, 10], [36, 40], [0, 70], [-36, 40]],
        "arena.obstacles": [
            {"from_cm": [-14, 26], "to_cm": [6, 24], "thickness_cm": 2},
            {"center_cm": [14, 44], "radius_cm": 3},
        ],
        "robot.infrared.left.channel": 2,
        "robot.infrared.right.channel": 0,
        "robot.camera.mirrored": True,
    }
    session = virtual_arenas.create_virtual_session(
        "reference", overrides | {"team.size": 1, "tokens.small": 1}, height_px=480
    )
    findings = run_checks(session, None)
    assert not get_texts(findings, Status.SKIPPED)
    infrared, camera = get_texts(findings)
    assert "infrared sensors are mirrored" in infrared
    assert "infrared.left.channel = 0" in infrared and "infrared.right.channel = 2" in infrared
    assert "sensors.camera.mirrored = false" in camera


def test_ray_meets_capsule_where_marching_along_it_does():
    rng = np.random.default_rng(0)
    capsules = np.array([(2, 1, 9, 6, 0.5), (4, 8, 4, 8, 1.5), (8, 0, 8, 3, 1.0)])
    origins = rng.uniform(0, 10, (300, 2))
    origins = origins[compute_capsule_distances(capsules, origins).min(axis=1) > 0]
    directions = to_unit_vectors(rng.uniform(0, 7, len(origins)))
    lengths = np.arange(0, 15, 0.01)
    points = origins[:, None] + lengths[:, None] * directions[:, None]
    is_inside = compute_capsule_distances(capsules, points).min(axis=2) < 0
    expected = np.where(is_inside.any(axis=1), lengths[is_inside.argmax(axis=1)], np.inf)
    assert cast_to_capsules(origins, directions, capsules) == pytest.approx(expected, abs=0.011)


def test_motion_checks_are_skipped_without_camera():
    session = virtual_arenas.create_virtual_session("elisa3", faults={"dead_sensors": {"floor_left": [2]}})
    session.place_bodies(np.array([(11, 11, 0), (33, 11, 0), (22, 33, 0), *[(np.nan, 0, 0)] * 4]))
    session.rig = session.rig.model_copy(update={"camera": None})
    findings = run_checks(session, None)
    assert_failures(findings, ["robot 2: the ground sensor floor_left is dead"])
    assert "--guided" in get_texts(findings, Status.SKIPPED)[0]
    assert session.twin.steps == 0


def test_guided_check_reports_swapped_motors_and_mirrored_and_dead_sensors():
    session = virtual_arenas.create_virtual_session("reference", {"team.size": 1})
    emulator = session.emulators[0]
    channels_by_sensor = {"left": 2, "front": 1, "right": 0, "high": 4}  # `back` is not connected
    wheel_answers = iter(["rf", "lf"])
    session.update_sensors = lambda _: None

    def simulate_user(text, choices):
        emulator.channels[:11] = [0] * 5 + [600] * 6
        for name, channel in channels_by_sensor.items():
            if f"sensor {name} " in text:
                emulator.channels[channel] = 500
        if "black card" in text:
            emulator.channels[5:8] = 50
        return next(wheel_answers) if choices else ""

    findings = list(check_with_guidance(session, 0, simulate_user))
    expected = [
        "the motors are swapped",
        "the infrared sensors are mirrored",
        "the infrared sensor back is dead",
    ]
    assert_failures(findings, [f"robot 1: {text}" for text in expected])
    assert get_texts(findings, Status.PASSED) == ["robot 1: the camera's pixels run from left to right"]


def test_link_rate_matches_the_injected_delay():
    session = virtual_arenas.create_virtual_session("reference", faults={"slow_link": [2]})
    programs = [create_test_program(session.rig.robot)] * 3
    rates = measure_link_rates(session.open_connections(), programs)
    assert [rate.is_sufficient for rate in rates] == [True, False, True]
    assert rates[1].rate_hz == pytest.approx(1 / (1.15 * 0.05), rel=0.05)
    with pytest.raises(
        HardwareError, match=r"20 Hz: robot 2 \(17\.\d Hz\)\. Set robot.control_period_s to 0.07"
    ):
        check_link_rates(session.open_connections(), programs)


def test_link_rate_includes_the_wait_for_a_camera_frame(monkeypatch):
    monkeypatch.setattr(wiring, "create_emulator", lambda *_: EPuck(1, 0xFFFF))
    session = virtual_arenas.create_virtual_session("epuck", {"robot.control_period_s": 0.1})
    with pytest.raises(HardwareError, match=r"10 Hz: robot 1 \(4\.\d Hz\)"):
        check_link_rates(session.open_connections(), [create_test_program(session.rig.robot)] * 3)


def test_frame_rate_ignores_the_burst_from_a_new_stream():
    clock = LockStepClock(lambda _: None)
    listeners = []
    done = threading.Event()

    def emit_frames():
        for interval_s in [0.004] * 25 + [1 / 15] * 300:
            if clock.wait_for_event(done, interval_s):
                return
            if listeners[-1]:
                listeners[-1](SimpleNamespace(frame=SimpleNamespace(time_s=clock.now())))

    clock.start_thread(emit_frames)
    rate_hz = measure_frame_rate(SimpleNamespace(clock=clock), SimpleNamespace(set_listener=listeners.append))
    done.set()
    clock.sleep(1)
    assert rate_hz == pytest.approx(15, rel=0.01)


@pytest.mark.parametrize(
    ("faults", "message"),
    [
        ({"swapped_motors": [4]}, "from 1 to 3"),
        ({"clipped_floor": [1]}, "has no such sensor"),
        ({"dead_sensors": {"lefft": [1]}}, "Did you mean 'left'"),
    ],
)
def test_fault_without_effect_is_refused(faults, message):
    with pytest.raises(InputError, match=message):
        virtual_arenas.create_virtual_session("epuck", faults=faults)


def test_virtual_channel_follows_hardware_layout_not_profile():
    session = virtual_arenas.create_virtual_session(
        "epuck", {"team.size": 1, "tokens.small": 1, "robot.infrared.left.channel": 2}
    )
    session.place_bodies(np.array([(30, 4.2, 0), (50, 50, 0)]))  # the home wall is on its right
    assert session.emulators[0].channels[2] > 500


def test_real_calibration_gives_virtual_robots_no_corrections():
    fleet = [{"name": "Red", "marker": 4, "left_trim": 1.2, "measured": {"left_gain": 0.83}}]
    overrides = {"robot.calibrated_on": "real", "robot.fleet": fleet, "robot.wheels.gain_spread": 0}
    session = virtual_arenas.create_virtual_session("elisa3", overrides)
    corrections = session.rig.get_corrections(session.rig.robots[0])
    assert corrections.trims == (1, 1)
    assert corrections.sensors["floor_left"].full_count == session.rig.robot.ground["floor_left"].full_count
    assert (session.twin.perturbations.wheel_gain == 1).all()
