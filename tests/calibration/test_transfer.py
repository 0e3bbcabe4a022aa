"""Comparison of recorded trials with their simulations."""

import csv
import json

import numpy as np
import pytest
import tomlkit
from support import virtual_arenas
from support.cli import run_cli_error, run_cli_ok

from messor.calibration.transfer import statistics
from messor.calibration.transfer.comparison import compare_trials
from messor.calibration.transfer.resimulation import RealAndSimulated, TrialComparison
from messor.core.config import apply_overrides
from messor.sim.robots.profile import load_profile

pytestmark = pytest.mark.usefixtures("blank_figures")

FRICTION_OVERRIDES = {"robot.body.friction": 0.2}


def create_comparison(real, simulated, controller="a", error_count=20):
    """Return a trial with the given fitnesses, and with errors of 0.1, 0.2 and 0.9 cm."""
    return TrialComparison(
        "trial",
        controller,
        controller,
        "setting",
        None,
        [],
        [],
        fitness=RealAndSimulated(real, np.array(simulated)),
        delivered_s=None,
        speeds_cm_s=None,
        inputs=None,
        wheel_errors=np.full(error_count, 0.1**2),
        free_errors=np.full(error_count, 0.2**2),
        contact_errors=np.full(error_count, 0.9**2),
    )


def test_trial_row_has_prediction_interval_and_percentile():
    row = statistics.create_trial_row(create_comparison(0.5, [0] * 10 + [0.5] * 20 + [1] * 70))
    assert [row[key] for key in ("predicted", "predicted_low", "predicted_high", "percentile")] == [
        0.8,
        0,
        1,
        20,
    ]


def test_intervals_match_student_and_fisher_formulas():
    pairs = [(0.1, 0.2), (0.3, 0.3), (0.4, 0.6), (0.7, 0.7), (0.6, 0.9)]
    row = statistics.create_setting_row(
        [create_comparison(real, [simulated], str(index)) for index, (real, simulated) in enumerate(pairs)]
    )
    correlation = np.corrcoef(np.transpose(pairs))[0, 1]
    half_width = 2.776 * np.std(np.diff(pairs), ddof=1) / 5**0.5
    assert [row["gap_low"], row["gap_high"], row["mean_absolute_gap"]] == pytest.approx(
        [-0.12 - half_width, -0.12 + half_width, 0.12], abs=1e-3
    )
    assert [row["correlation_low"], row["correlation_high"]] == pytest.approx(
        np.tanh(np.arctanh(correlation) + np.array([-1.96, 1.96]) / 2**0.5), abs=1e-3
    )
    assert (row["furthest_off"], row["sensors_error_cm"]) == ("contact", pytest.approx(0.03**0.5))


@pytest.mark.parametrize(("scale", "offset"), [(1e-12, 0), (1e6, -1e7)])
def test_statistics_follow_scale_and_offset_of_scores(scale, offset):
    def create_rows(transform):
        comparisons = [
            create_comparison(transform(real), transform(np.array([0.1, 0.3, 0.35])))._replace(
                is_fraction=False
            )
            for real in (0.3, 0.7, 0.9)
        ]
        return (
            statistics.create_trial_row(comparisons[0]),
            statistics.create_controller_row(comparisons),
            statistics.create_setting_row(comparisons),
        )

    _, controller_row, setting_row = create_rows(lambda value: value)
    trial_row, scaled_controller_row, scaled_setting_row = create_rows(lambda value: value * scale + offset)
    assert trial_row["percentile"] == 50
    assert (scaled_controller_row["real_low"] - offset) / scale == pytest.approx(controller_row["real_low"])
    assert scaled_setting_row["gap_high"] / scale == pytest.approx(setting_row["gap_high"])
    assert f"{setting_row['gap'] * scale:+.3g}" in scaled_setting_row["verdict"]


def test_insufficient_trials_give_no_interval():
    row = statistics.create_setting_row([create_comparison(0.1, [0.9], error_count=5)] * 2)
    assert (row["gap_low"], row["correlation"], row["furthest_off"]) == (None, None, None)
    assert "too few" in row["verdict"]
    assert "too little" in row["verdict"]
    assert "too alike" in statistics.create_setting_row([create_comparison(0, [0])] * 5)["verdict"]


@pytest.fixture(scope="module")
def trials_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("trials")
    common_arguments = (
        virtual_arenas.write_forager(directory, **FRICTION_OVERRIDES, **{"arena.side_cm": 26}),
        "--rig",
        virtual_arenas.write_virtual_rig(directory, flaws=0, height_px=720),
    )
    run_cli_ok("series", *common_arguments, "--trials=3", "--seconds=8", "--out", directory / "series")
    run_cli_ok("trial", *common_arguments, "--flashed", "--seconds=0.5", "--out", directory / "flashed")
    run_cli_ok("void", directory / "series/round003-controller1-try1", "--reason=<b>cat")
    return directory


def run_compare(trials_directory, output_directory, *options):
    return json.loads(
        run_cli_ok(
            "compare", trials_directory / "series", *options, "--out", output_directory, "--runs=50", "--json"
        )
    )


def test_settings_are_grouped_separately_and_void_trials_are_counted(trials_directory, tmp_path):
    result = run_compare(
        trials_directory,
        tmp_path,
        trials_directory / "flashed",
        trials_directory / "series/round001-controller1-try1",
    )
    assert [(row["trials"], "flashed" in row["setting"]) for row in result["settings"]] == [
        (2, False),
        (1, True),
    ]
    assert result["voided"] == 1
    assert "void: &lt;b&gt;cat" in (tmp_path / "report.html").read_text("utf-8")
    with (tmp_path / "trials.csv").open() as file:
        assert [float(row["real"]) for row in csv.DictReader(file)] == [
            row["real"] for row in result["trials"]
        ]
    assert result["trials"][2]["predicted_high"] == 0
    assert len(list(tmp_path.glob("figures/*"))) == 8
    assert "holds none" in run_cli_error("compare", tmp_path, "--out", tmp_path)
    assert "is void: <b>cat" in run_cli_error(
        "compare", trials_directory / "series/round003-controller1-try1", "--out", tmp_path
    )
    assert "evolved for Alice" in run_cli_error(
        "compare", trials_directory / "flashed", "--robot=thymio", "--out", tmp_path
    )


@pytest.mark.parametrize(
    ("component", "overrides"), [("wheels", {"wheels.gain": 0.6}), ("sensors", {"infrared.left.offset": 1})]
)
def test_mismatched_model_component_has_the_largest_error(trials_directory, tmp_path, component, overrides):
    (tmp_path / "wrong.toml").write_text(
        tomlkit.dumps(apply_overrides(load_profile("alice").to_dict(), overrides))
    )
    matching, mismatched = (
        run_compare(trials_directory, tmp_path, *options)["settings"][0]
        for options in ((), ("--robot", tmp_path / "wrong.toml"))
    )
    assert mismatched[f"{component}_error_cm"] > 3 * matching[f"{component}_error_cm"]
    assert matching["wheels_error_cm"] < 0.3
    other_component = "sensors" if component == "wheels" else "wheels"
    assert mismatched[f"{component}_error_cm"] > mismatched[f"{other_component}_error_cm"]


def test_python_call_reports_progress_and_exclusions_without_printing(trials_directory, capsys):
    processed_counts = []
    comparison = compare_trials([trials_directory / "series"], None, 5, 0, 1, processed_counts.append)
    assert capsys.readouterr() == ("", "")
    assert processed_counts == [1, 2, 3]
    assert [len(group) for group in comparison.groups] == [2]
    assert [len(rows) for rows in comparison.tables.values()] == [1, 1, 2]
    assert list(comparison.exclusions.values()) == ["void: <b>cat"]
