"""Infrared fits to real readings and to readings from the kernel."""

import itertools
import json
import tomllib

import numpy as np
import pytest
from support import foraging
from support.cli import require_data_file, run_cli_error, run_cli_ok

PEAKS_DEG = (-69, -42, -7, 15, 44, 76, 169, -166)  # of the Khepera's sensors
# Of the reference robot.
RADIUS_CM = 3.75
FULL_COUNT = 600


def write_samples(path, rows, header="sensor,distance_cm,bearing_deg,reading"):
    path.write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]))
    return path


def calibrate_infrared(directory, *options):
    return json.loads(run_cli_ok("calibrate", "ir", *options, "--out", directory / "out.toml", "--json"))


def test_real_khepera_fit_predicts_held_out_distances(tmp_path):
    readings = np.loadtxt(
        require_data_file("khepera_ir", "wall.sam"), skiprows=1, comments=("TURN", "END")
    ).reshape(20, 180, 8)
    rows = [
        (sensor, round(0.5 + 0.2 * gap, 1), 2 * angle, count)
        for (gap, angle, sensor), count in np.ndenumerate(readings)
    ]
    training_rows, held_out_rows = (
        [row for row in rows if round(row[1] * 10) % 4 == remainder] for remainder in (1, 3)
    )
    fit = calibrate_infrared(
        tmp_path,
        "--samples",
        write_samples(tmp_path / "a.csv", training_rows),
        "--check",
        write_samples(tmp_path / "b.csv", held_out_rows),
    )
    assert fit["check_rms"] < 35
    assert [sensor["bearing_deg"] for sensor in fit["sensors"].values()] == pytest.approx(PEAKS_DEG, abs=6)


def simulate_readings(overrides, diameters_cm=(0, 1.8)):
    """Return rows of the reference robot's left sensor in the kernel. A diameter of 0 is the wall."""
    robot = foraging.make_profile(foraging.ALICE.with_name("reference.toml"), exact=True)
    sensor_overrides = {f"robot.infrared.left.{key}": value for key, value in overrides.items()}
    task = foraging.make_task(1, 1, 0, 0.05, robot, sensor_overrides)
    simulator = foraging.create_simulator(task)
    team = foraging.make_stationary_team(task)
    rows = []
    for diameter_cm, gap_cm, bearing_deg in itertools.product(
        diameters_cm, (0.3, 1, 2, 3, 4.5, 6), range(-40, 140, 4)
    ):
        if diameter_cm:
            robot_y_cm = 25
            token_cm = (25, robot_y_cm - RADIUS_CM - gap_cm - diameter_cm / 2)
        else:
            robot_y_cm = RADIUS_CM + gap_cm
            token_cm = (45, 45)
        start = foraging.make_poses((25, robot_y_cm, -90 - bearing_deg), token_cm)
        signal = foraging.get_signal(task, simulator.trace_trial(team, len(rows), start), "left")[0, 0]
        rows.append(("left", gap_cm, bearing_deg, round(signal * FULL_COUNT / 255), diameter_cm))
    return rows


def test_fit_recovers_kernel_sensor_parameters_and_noise(tmp_path):
    expected = {
        "bearing_deg": 51,
        "half_angle_deg": 52,
        "range_cm": 8,
        "steepness": 0.4,
        "gain": 1.1,
        "offset": 0.05,
        "noise": 0.06,
    }
    path = write_samples(
        tmp_path / "a.csv", simulate_readings(expected), "sensor,distance_cm,bearing_deg,reading,diameter_cm"
    )
    fit = calibrate_infrared(tmp_path, "--samples", path, "--robot=reference")
    sensor = fit["sensors"]["left"]
    assert sensor.pop("steepness") == pytest.approx(expected.pop("steepness"), abs=0.1)
    assert sensor.pop("noise") == pytest.approx(expected.pop("noise"), rel=0.35)
    assert {key: sensor[key] for key in expected} == pytest.approx(expected, rel=0.04)
    assert fit["check_rms"] < 8
    assert "fitness" in run_cli_ok(
        "evolve",
        "individual",
        f"--set=robot='{tmp_path / 'out.toml'}'",
        "--generations=1",
        "--set=evolution={teams=2,trials=1,retest_trials=1}",
        "--out",
        tmp_path / "run",
    )


def test_fleet_fit_writes_counts_and_spread_and_reports_dead_sensor(tmp_path):
    robots = {
        "A": {"gain": 0.8, "bearing_deg": 42, "offset": 0.1},
        "B": {"gain": 1.2, "bearing_deg": 48},
        "C": {"gain": 0},
    }
    rows = [
        (name, 0, *row[1:4])
        for name, overrides in robots.items()
        for row in simulate_readings(overrides, [0])
    ]
    path = write_samples(tmp_path / "a.csv", rows, "Robot,sensor,distance_cm,bearing_deg,reading")
    fit = calibrate_infrared(tmp_path, "--samples", path, "--robot=reference")
    assert len(fit["faults"]) == 1
    assert "left of C was not fitted" in fit["faults"][0]
    assert "dead" in fit["faults"][0]
    assert fit["sensors"]["left"]["bearing_spread_deg"] == pytest.approx(6 / 2**0.5 * 3**0.5, abs=0.3)
    counts = [
        list(entry["sensors"]["left"].values())
        for entry in tomllib.loads((tmp_path / "out.toml").read_text())["fleet"]
    ]
    assert np.ravel(counts) == pytest.approx([60, 540, 0, 720], abs=4)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([(0, 1, bearing, bearing) for bearing in range(90)], "fewer than 3 distances"),
        ([(0, gap, 30 * (gap % 2), 500 - 50 * gap) for gap in range(9)], "fewer than 8 bearings"),
        ([(0, gap, 90, 500 - 50 * gap) for gap in range(9)], "remove that column"),
        ([("nose", 1, 0, 5)], "unknown sensor 'nose'"),
        ([(0, -1, 0, 5)], "line 2: distance_cm is -1"),
    ],
)
def test_insufficient_or_invalid_readings_are_rejected(tmp_path, rows, message):
    assert message in run_cli_error(
        "calibrate",
        "ir",
        "--samples",
        write_samples(tmp_path / "a.csv", rows),
        "--robot=epuck",
        "--out",
        tmp_path / "a",
    )
