"""Refines a controller for a user's own task in a virtual arena with dark walls, with interruptions."""

import json
from contextlib import contextmanager
from unittest import mock

import pytest
from support import virtual_arenas
from support.cli import read_csv_rows, run_cli, run_cli_error, run_cli_ok

import messor
from messor.calibration.refinement import rounds
from messor.hardware.trials.trial_loop import TrialLoop
from messor.hardware.virtual.operator import AutomaticOperator
from messor.sim.robots.profile import load_profile

EXPERIMENT = """
task = {score = "goal.py:score", sample_period_s = 0.5}
tokens = {}
team.size = 1
trial.duration_s = 2
network.hidden = 0
variation.mutation_per_bit = 0.1
evolution = {teams = 8, trials = 2, generations = 4, retest_trials = 8}
arena = {polygon_cm = [[-8, -8], [8, -8], [8, 8], [-8, 8]], home_cm = 0}
robot = {base = "elisa3_pusher", inputs = ["front", "back"]}
"""
SCORER = (
    "def score(trajectories):\n    return -100 - trajectories.robot_positions[..., 0].mean(axis=(1, 2))\n"
)
REFLECTANCE = 0.25


def get_arguments(directory):
    return [
        *("refine", directory / "run", "--rig", directory / "virtual.toml", "--out", directory / "refined"),
        *("--score", directory / "goal.py:score", "--trials=5", "--rounds=2", "--threads=1"),
    ]


def interrupt_call(owner, name, call_number):
    """Return a context in which one call of `owner.name` raises KeyboardInterrupt, as Ctrl-C would."""
    original = getattr(owner, name)
    remaining_calls = iter(range(call_number - 1, -1, -1))

    def call_or_interrupt(*arguments):
        if next(remaining_calls, None) == 0:
            raise KeyboardInterrupt
        return original(*arguments)

    return mock.patch.object(owner, name, call_or_interrupt)


@contextmanager
def use_console_operator():
    """Give the arena a real rig's operator, who follows the printed poses. Yield the mock of its prompt."""

    def select_operator(session, console_operator):
        console_operator._print_poses = session.place_bodies
        return console_operator

    with (
        mock.patch("messor.hardware.virtual.session.VirtualRigSession.select_operator", select_operator),
        mock.patch("messor.commands.console_operator.prompt_user", return_value="") as prompt,
    ):
        yield prompt


def read_recordings(directory):
    return {path: path.read_bytes() for path in directory.glob("refined/round*/trials/*/trial.sqlite")}


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """A finished refinement, which was interrupted in each of its stages and had one void trial."""
    directory = tmp_path_factory.mktemp("refine")
    (directory / "goal.toml").write_text(EXPERIMENT)
    (directory / "goal.py").write_text(SCORER)
    virtual_arenas.write_virtual_rig(directory, height_px=240, flaws=0, wall_reflectance=REFLECTANCE)
    messor.evolve(directory / "goal.toml", directory / "run", threads=1)
    interruptions = [
        (interrupt_call(rounds.TeamRun, "step", 2), 0),
        (interrupt_call(AutomaticOperator, "review_trial", 1), 1),
        (interrupt_call(TrialLoop, "_wait_for_hidden_tokens", 1), 2),
        (interrupt_call(rounds, "refit_profile", 1), 4),
    ]
    recordings = {}
    for interruption, expected_count in interruptions:
        with interruption:
            assert "Repeat the command" in run_cli(*get_arguments(directory)).err
        assert recordings.items() <= read_recordings(directory).items()
        recordings = read_recordings(directory)
        assert len(recordings) == expected_count
    run_cli_ok("void", max(recordings).parent, "--reason=bumped")
    with use_console_operator() as prompt:
        run_cli_ok(*get_arguments(directory))
    # A person places and reviews the replacement of the void trial, and both trials of round 2.
    assert [call.args[0].split()[2] for call in prompt.call_args_list] == ["when", "to"] * 3
    return directory


def test_budget_counts_valid_trials_of_distinct_controllers(directory):
    rows = read_csv_rows(directory / "refined/trials.csv")
    assert [row["round"] for row in rows] == list("11122")
    assert len(read_recordings(directory)) == 5 + 2
    trials = [messor.load_trial(directory / "refined" / row["trial"]) for row in rows]
    assert all(trial.counts for trial in trials)
    assert [float(row["filmed"]) for row in rows] == pytest.approx(
        [trial.fitness for trial in trials], rel=1e-5
    )
    assert len({trial.controller.genomes.tobytes() for trial in trials[:3]}) == 3


def test_refitted_profile_has_the_dark_walls_and_reaches_the_next_round(directory):
    def compute_echo(profile):
        sensor = profile.infrared["front"]
        return sensor.gain * sensor.compute_response(1.5)

    refitted = load_profile(str(directory / "refined/profile.toml"))
    nominal_echo = compute_echo(load_profile("elisa3_pusher"))
    assert compute_echo(refitted) / nominal_echo == pytest.approx(REFLECTANCE, abs=0.15)
    assert compute_echo(messor.load_run(directory / "refined/round2/run").experiment.robot) < nominal_echo / 2
    assert refitted.calibrated_on == "virtual"
    assert messor.load_controller(directory / "refined/best.json").experiment["robot"] == refitted.to_dict()


def test_python_call_returns_the_finished_result_without_filming_or_printing(directory, capsys):
    recordings = read_recordings(directory)
    best = (directory / "refined/best.json").read_bytes()
    changes = {"task.score": str(directory / "goal.py:score")}
    result = messor.refine(
        directory / "run", directory / "virtual.toml", directory / "refined", 5, 2, changes
    )
    assert capsys.readouterr() == ("", "")
    assert read_recordings(directory) == recordings
    assert (directory / "refined/best.json").read_bytes() == best
    data = json.loads(json.dumps(result.to_dict()))
    totals = [row["refitted"] + row["correction"] for row in data["controllers"]]
    assert totals == sorted(totals, reverse=True)
    best_row = next(row for row in data["trials"] if row["controller"] == data["best"])
    filmed = messor.load_trial(directory / "refined" / best_row["trial"]).controller
    assert (filmed.genomes == result.controller.genomes).all()
    assert f"{best_row['trial']}/trial.html" in (directory / "refined/report.html").read_text()


@pytest.mark.parametrize(
    ("option", "expected"),
    [
        ("--trials=6", "trials is 5 there and 6 here"),
        ("--trials=3", "trials is 3 and rounds is 2"),
        ("--set=robot.wheels.noise=0.5", "robot.wheels.noise"),
    ],
)
def test_other_settings_are_refused(directory, option, expected):
    assert expected in run_cli_error(*get_arguments(directory), option)


def test_directory_of_a_run_is_refused(directory):
    assert "best.json" in run_cli_error(*get_arguments(directory), "--out", directory / "run")


def test_stored_scorer_is_not_run_unless_named(directory):
    with mock.patch.dict("messor.sim.teams.score_config._sources", clear=True):
        assert "add --score" in run_cli_error(*get_arguments(directory)[:6])
