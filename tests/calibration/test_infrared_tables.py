"""Infrared tables as users make them: with outliers, totals, unusual names or a single bearing."""

import json
import tomllib

import numpy as np
import pytest
from support.cli import require_data_file, run_cli, run_cli_error, run_cli_ok

from messor.calibration.data.infrared_samples import read_samples
from messor.calibration.infrared_screening import find_spikes
from messor.sim.robots.profile import load_profile

pytestmark = pytest.mark.usefixtures("blank_figures")

HEADER = "sensor,distance_cm,bearing_deg,reading"


def build_rows(label="front", axis_deg=0, seed=0):
    """Return the rows of a sensor with a cosine lobe on the rim of a small robot."""
    rng = np.random.default_rng(seed)
    return [
        [label, gap, axis_deg + angle, round(27 + 700 * (1 - gap / 3) ** 2 * cosine + rng.normal(0, 2))]
        for gap in (0.25, 0.5, 1, 1.5, 2.25)
        for angle in range(-90, 91, 20)
        for cosine in [np.cos(np.radians(angle))]
    ]


def build_arguments(directory, rows, header=HEADER):
    path = directory / "samples.csv"
    path.write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]), "utf-8")
    return "calibrate", "ir", "--samples", path, "--out", directory / "out.toml", "--json"


def calibrate_infrared(directory, rows, *options, header=HEADER):
    return json.loads(run_cli_ok(*build_arguments(directory, rows, header), *options))


@pytest.mark.parametrize(("index", "reading"), [(19, 65535), (4, 65535), (12, 0), (41, 1023), (30, -9999)])
def test_outlier_is_named_and_does_not_move_the_fit(tmp_path, index, reading):
    rows = build_rows()
    highest_reading = max(row[3] for row in rows)
    rows[index][3] = reading
    fit = calibrate_infrared(tmp_path, rows)
    assert fit["faults"] == [
        f"Outliers of the sensor front were ignored: line {index + 2} (reading {reading})."
    ]
    assert fit["sensors"]["front"]["bearing_deg"] == pytest.approx(0, abs=0.5)
    assert fit["sensors"]["front"]["full_count"] == pytest.approx(highest_reading, abs=5)


@pytest.mark.parametrize("label", ["Total", "Gesamt"])
def test_total_row_does_not_change_the_fit(tmp_path, label):
    expected = calibrate_infrared(tmp_path, build_rows())["sensors"]
    assert calibrate_infrared(tmp_path, [*build_rows(), [label, 55, 0, 10587]])["sensors"] == expected


def test_shuffled_readings_are_rejected(tmp_path):
    rows = build_rows()
    readings = np.random.default_rng(0).permutation([row[3] for row in rows])
    message = run_cli_error(
        *build_arguments(tmp_path, [[*row[:3], reading] for row, reading in zip(rows, readings, strict=True)])
    )
    assert "is rejected" in message
    assert "line " in message
    assert not (tmp_path / "out.toml").exists()


@pytest.mark.parametrize("labels", [("+45", "-45"), ("левый", "правый"), ("a" * 50 + "1", "a" * 50 + "2")])
def test_distinct_sensor_names_stay_distinct(tmp_path, labels):
    fit = calibrate_infrared(tmp_path, build_rows(labels[0], 45) + build_rows(labels[1], -45))
    bearings = {fit["labels"][name]: sensor["bearing_deg"] for name, sensor in fit["sensors"].items()}
    assert bearings == pytest.approx(dict(zip(labels, (45, -45), strict=True)), abs=0.5)


def test_sensor_names_that_would_merge_are_refused(tmp_path):
    message = run_cli_error(*build_arguments(tmp_path, build_rows("1") + build_rows("ir1", 90)))
    assert "'1' and 'ir1'" in message


def test_robot_names_keep_their_spelling(tmp_path):
    rows = [[robot, *row] for robot in ("Красный", "+1", "-1") for row in build_rows()]
    rows[1][0] = "КРАСНЫЙ"
    calibrate_infrared(tmp_path, rows, header=f"robot,{HEADER}")
    entries = tomllib.loads((tmp_path / "out.toml").read_text("utf-8"))["fleet"]
    assert {entry["name"] for entry in entries} == {"Красный", "+1", "-1"}


def test_table_without_bearings_fits_the_curve_and_keeps_the_lobe(tmp_path):
    distances_cm = np.arange(12) / 2
    rows = [("left", gap, round(540 * max(1 - gap / 5, 0) ** 2)) for gap in distances_cm]
    fit = calibrate_infrared(tmp_path, rows, "--robot=reference", header="sensor,distance_cm,reading")
    profile = load_profile(str(tmp_path / "out.toml"))
    sensor = profile.infrared["left"]
    nominal = load_profile("reference").infrared["left"]
    assert (sensor.bearing_deg, sensor.half_angle_deg) == (nominal.bearing_deg, nominal.half_angle_deg)
    predicted = sensor.full_count * (sensor.offset + sensor.gain * sensor.compute_response(distances_cm))
    assert predicted == pytest.approx([row[2] for row in rows], abs=6)
    assert fit["check_rms"] < 10 < fit["check_rms_before"]
    assert profile.provenance.find_category("infrared.left.range_cm") == "measured"
    assert profile.provenance.find_category("infrared.left.half_angle_deg") != "measured"


@pytest.mark.parametrize("options", [[], ["--robot=thymio"]])
def test_real_thymio_distance_table_is_fitted(tmp_path, options):
    path = require_data_file("thymio", "infrared_distance.csv")
    result = run_cli("calibrate", "ir", "--samples", path, "--out", tmp_path / "out.toml", *options)
    assert (result.status, result.err) == (0, "")
    sensor = tomllib.loads((tmp_path / "out.toml").read_text())["infrared"]["front"]
    distances_cm, readings = np.loadtxt(path, delimiter=",", skiprows=1, usecols=(1, 3)).T
    response = [*sensor["response"], 0]
    levels = np.interp(distances_cm, np.linspace(0, sensor["range_cm"], len(response)), response)
    predicted = sensor["full_count"] * (sensor["offset"] + sensor["gain"] * levels)
    assert predicted == pytest.approx(readings, abs=0.05 * readings.max())


def test_nearest_reading_of_a_steep_curve_is_not_an_outlier(tmp_path):
    rows = [("front", gap, round(30 + 3500 * max(1 - gap / 3, 0) ** 4)) for gap in range(10)]
    build_arguments(tmp_path, rows, "sensor,distance_cm,reading")
    samples, _ = read_samples(tmp_path / "samples.csv")
    assert not find_spikes(samples).any()
