"""Tests `trial` and `series` in the virtual arena, and the commands that read their recordings."""

import json
import re
import resource
import shutil
import signal
import sqlite3
from contextlib import closing
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
from support import emulated_robots, virtual_arenas
from support.cli import read_csv_rows, run_cli, run_cli_error, run_cli_ok, start_cli, wait_until

from messor.hardware.trials.database import RecordedTrial
from messor.hardware.virtual.session import VirtualRigSession
from messor.hardware.vision.video_reader import VideoReader

pytestmark = pytest.mark.usefixtures("blank_figures")

MAX_VIDEO_BYTES = 3_000_000


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    """The directory, the JSON result and the arguments of one recorded trial."""
    directory = tmp_path_factory.mktemp("Übung 場")
    arguments = (
        virtual_arenas.write_forager(directory),
        "--rig",
        virtual_arenas.write_virtual_rig(directory),
        "--flashed",
        "--seconds=15",
        "--json",
    )
    return (
        directory / "trial",
        json.loads(run_cli_ok("trial", *arguments, "--out", directory / "trial")),
        arguments,
    )


def test_trial_gives_deliveries_points_fitness_and_synchronized_video(recording):
    directory, result, _ = recording
    delivered = [row for row in result["deliveries"] if row["fate"] == "delivered"]
    assert result["fitness"] == len(delivered) / 4 > 0
    assert result["seconds"] == 15
    assert sum(row["points"] for row in result["robots"]) == pytest.approx(len(delivered))
    assert [frame.time_s for frame in VideoReader(directory / "video.mkv")] == pytest.approx(
        RecordedTrial(directory).times, abs=1e-3
    )
    assert "trial in the virtual arena" in (directory / "trial.html").read_text("utf-8")
    assert "fitness" in run_cli_ok("evaluate", directory / "controller.json", "--trials=2")


def test_lockstep_trial_is_reproducible(recording, tmp_path):
    directory, result, arguments = recording
    assert (
        json.loads(run_cli_ok("trial", *arguments, "--out", tmp_path))["deliveries"] == result["deliveries"]
    )
    assert np.array_equal(RecordedTrial(tmp_path).poses, RecordedTrial(directory).poses, equal_nan=True)
    assert "already holds" in run_cli_error("trial", *arguments, "--out", tmp_path)


def test_exported_poses_match_retracked_video(recording, tmp_path):
    directory, result, _ = recording
    run_cli_ok("export", directory, "--out", tmp_path)
    assert f"Fitness {result['fitness']:.3f}" in run_cli_ok(
        "track", directory, "--out", tmp_path / "again.csv"
    )
    live_rows, retracked_rows = (
        {(row["frame"], row["body"]): row for row in read_csv_rows(tmp_path / name)}
        for name in ("poses.csv", "again.csv")
    )
    common_keys = live_rows.keys() & retracked_rows.keys()
    assert len(common_keys) > 0.95 * len(live_rows)
    assert (
        max(abs(float(live_rows[key]["y_cm"]) - float(retracked_rows[key]["y_cm"])) for key in common_keys)
        < 0.15
    )
    tokens, samples = read_csv_rows(tmp_path / "tokens.csv"), read_csv_rows(tmp_path / "samples.csv")
    assert [row["hauled_by"] for row in read_csv_rows(tmp_path / "again_tokens.csv")] == [
        row["hauled_by"] for row in tokens
    ]
    assert len(samples) == 3 * 150
    assert max(int(row["channel_1"]) for row in samples) > 100


def test_replay_writes_annotated_video_and_paths(recording, tmp_path):
    directory = recording[0]
    for name in ("a.avi", "a.png"):
        run_cli_ok("replay", directory, "--out", tmp_path / name)
    original_image, annotated_image = (
        next(iter(VideoReader(path))).image for path in (directory / "video.mkv", tmp_path / "a.avi")
    )
    assert 0.002 < (np.abs(original_image.astype(int) - annotated_image) > 60).any(axis=2).mean() < 0.1
    assert VideoReader(tmp_path / "a.avi").declared_frame_count == pytest.approx(
        len(RecordedTrial(directory).times), abs=1
    )


def test_void_reason_is_escaped(recording, tmp_path):
    directory = shutil.copytree(recording[0], tmp_path / "trial")
    run_cli_ok("void", directory, "--reason", "=<script>'; DROP TABLE facts")
    run_cli_ok("export", directory, "--out", tmp_path)
    run_cli_ok("replay", directory, "--out", tmp_path / "a.html")
    assert read_csv_rows(tmp_path / "trial.csv")[0]["void"] == "'=<script>'; DROP TABLE facts"
    assert "=&lt;script&gt;" in (tmp_path / "a.html").read_text("utf-8")
    run_cli_ok("void", directory, "--undo")
    assert RecordedTrial(directory).metadata["void"] is None


def test_unreadable_recording_is_explained(recording, tmp_path):
    directory = shutil.copytree(recording[0], tmp_path / "trial")
    with closing(sqlite3.connect(directory / "trial.sqlite")) as database:
        database.execute("PRAGMA user_version = 3")
    assert "Upgrade Messor" in run_cli_error("export", directory, "--out", tmp_path)
    (directory / "trial.sqlite").write_text("not a database" * 100)
    assert "not a database" in run_cli_error("export", directory, "--out", tmp_path)
    assert "not a trial" in run_cli_error("void", tmp_path, "--reason=x")


def is_video_large(directory):
    return (directory / "video.mkv").exists() and (directory / "video.mkv").stat().st_size > MAX_VIDEO_BYTES


@pytest.mark.parametrize("ending", ["kill", "full disk"])
def test_kill_or_full_disk_loses_at_most_one_second(tmp_path, ending):
    def set_file_size_limit():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (MAX_VIDEO_BYTES,) * 2)

    arguments = (
        virtual_arenas.write_forager(tmp_path),
        "--rig",
        virtual_arenas.write_virtual_rig(tmp_path),
        "--seconds=600",
    )
    with start_cli(
        "trial", *arguments, "--out", tmp_path, preexec_fn=None if ending == "kill" else set_file_size_limit
    ) as process:
        if ending == "kill":
            wait_until(lambda: is_video_large(tmp_path), process)
            process.kill()
        else:
            assert re.search("Cannot write .* robots have been stopped", process.communicate(timeout=200)[1])
    trial = RecordedTrial(tmp_path)
    filmed_s = [frame.time_s for frame in VideoReader(tmp_path / "video.mkv")][-1]
    (sampled_s,) = next(trial.query_rows("SELECT max(time_s) FROM samples"))
    assert filmed_s > 3
    assert np.ptp([filmed_s, trial.times[-1], sampled_s]) < 1
    assert "cut short" in trial.marks[-1]
    run_cli_ok("replay", tmp_path, "--out", tmp_path / "a.html")


def test_series_shuffles_controllers_resumes_and_repeats_void_trial(tmp_path):
    controller_paths = (
        virtual_arenas.write_forager(tmp_path).rename(tmp_path / "a.json"),
        emulated_robots.write_controller(tmp_path, "alice"),
    )
    series_directory = tmp_path / "s"
    command = (
        "series",
        *controller_paths,
        "--rig",
        virtual_arenas.write_virtual_rig(tmp_path),
        "--out",
        series_directory,
        "--seconds=0.3",
        "--flashed",
    )
    controller_numbers = re.findall(r"round\d+-controller(\d)", run_cli(*command, "--trials=4").err)
    rounds = {tuple(controller_numbers[index : index + 2]) for index in range(0, 8, 2)}
    assert len(controller_numbers) == 8
    assert rounds == {("1", "2"), ("2", "1")}
    start_positions = [
        RecordedTrial(series_directory / f"round00{round_number}-controller{controller_number}-try1").poses[
            0, :, :2
        ]
        for round_number, controller_number in ((1, 1), (1, 2), (2, 1))
    ]
    assert (
        np.abs(start_positions[0] - start_positions[1]).max()
        < 0.1
        < 1
        < np.abs(start_positions[0] - start_positions[2]).max()
    )
    run_cli_ok("void", series_directory / "round002-controller1-try1", "--reason=The cat")
    status, text, err = run_cli(*command, "--trials=4")
    assert (status, re.findall(r"round[\w-]+", err)) == (0, ["round002-controller1-try2"])
    assert text.count("Trials: 4,") == 2
    assert [
        row["void"] for row in read_csv_rows(series_directory / "trials.csv") if row["counts"] == "False"
    ] == ["The cat"]
    assert "another series" in run_cli_error(*command, "--seed=1")


def test_series_on_real_rig_prompts_operator(tmp_path):
    command = (
        "series",
        virtual_arenas.write_forager(tmp_path),
        "--rig",
        virtual_arenas.write_virtual_rig(tmp_path),
        "--out",
        tmp_path / "s",
    )

    def select_manual_operator(session, operator):
        """Return the console operator, with a person who puts the bodies where they are asked to."""

        def place_bodies(poses, *arguments):
            session.place_bodies(poses)
            operator.place_bodies(poses, *arguments)

        return SimpleNamespace(place_bodies=place_bodies, review_trial=operator.review_trial)

    with (
        mock.patch.object(VirtualRigSession, "select_operator", select_manual_operator),
        mock.patch("builtins.input", side_effect=["", "I sneezed", "", ""]),
    ):
        status, _, err = run_cli(*command, "--trials=1", "--seconds=0.3")
    assert status == 0
    assert re.search(r"robot 3: x [\d.]+ cm, y [\d.]+ cm, facing", err)
    assert [row["void"] for row in read_csv_rows(tmp_path / "s/trials.csv")] == ["I sneezed", ""]


def test_marked_trial_counts_only_when_accepted(recording, tmp_path):
    directory = shutil.copytree(recording[0], tmp_path / "trial")
    with closing(sqlite3.connect(directory / "trial.sqlite")) as database, database:
        database.execute("INSERT INTO events VALUES (1.0, 'robot 2 missed its control rate.', 1)")
    compare_command = ("compare", directory, "--runs=20", "--out", tmp_path / "comparison")
    assert "robot 2 missed its control rate" in run_cli_error(*compare_command)
    assert "counts" in run_cli_ok("accept", directory)
    assert "1 trial\n" in run_cli_ok(*compare_command)
    run_cli_ok("accept", directory, "--undo")
    assert not RecordedTrial(directory).counts


def test_trial_and_compare_name_the_model_mismatch(recording, tmp_path):
    directory, result, _ = recording
    assert [("without friction" in text, "vanish" in text) for text in result["mismatches"]] == [
        (True, False),
        (False, True),
    ]
    directory = shutil.copytree(directory, tmp_path / "trial")
    run_cli_ok("accept", directory)
    assert "without friction" in run_cli_ok(
        "compare", directory, "--runs=20", "--out", tmp_path / "comparison"
    )


def prepare_short_series(directory):
    """Write a controller and a virtual rig, and return the arguments of a series of 0.3 s trials."""
    controller_path = virtual_arenas.write_forager(directory)
    return "series", controller_path, "--rig", virtual_arenas.write_virtual_rig(directory), "--seconds=0.3"


def test_series_refuses_bodies_away_from_their_start(tmp_path):
    place_bodies = VirtualRigSession.place_bodies

    def place_with_swapped_robots(session, poses):
        place_bodies(session, poses[[1, 0, *range(2, len(poses))]])

    command = prepare_short_series(tmp_path)
    with mock.patch.object(VirtualRigSession, "place_bodies", place_with_swapped_robots):
        message = run_cli_error(*command, "--out", tmp_path / "series")
    assert re.search(r"start: robot 1 is [\d.]+ cm off, robot 2 is [\d.]+ cm off\. Place", message)
    assert not list((tmp_path / "series").glob("round*"))


def test_series_fails_after_three_marked_attempts(tmp_path):
    command = prepare_short_series(tmp_path)
    with mock.patch.object(RecordedTrial, "marks", ["robot 1 was lost."]):
        assert "3 trials in a row do not count" in run_cli_error(*command, "--out", tmp_path / "series")
    assert [row["counts"] for row in read_csv_rows(tmp_path / "series/trials.csv")] == ["False"] * 3


def test_slow_link_is_refused_before_the_trial(tmp_path):
    rig_path = virtual_arenas.write_virtual_rig(tmp_path)
    rig_path.write_text(rig_path.read_text() + "\nfaults.slow_link = [2]\n")
    assert "robot 2" in run_cli_error(
        "trial", virtual_arenas.write_forager(tmp_path), "--rig", rig_path, "--out", tmp_path / "t"
    )
    assert not (tmp_path / "t").exists()


def test_flash_and_drive_accept_virtual_rig(tmp_path):
    controller = virtual_arenas.write_forager(tmp_path)
    emulated_robots.require_packages("gcc")
    assert run_cli_ok("flash", controller, "--rig", "Virtual").count("stored and read back") == 3
    result = json.loads(
        run_cli_ok("drive", controller, "--rig=virtual", "--flashed", "--seconds=2", "--json")
    )
    assert [row["rate_hz"] for row in result["robots"]] == [10] * 3


def test_invalid_input_is_explained(tmp_path):
    controller = emulated_robots.write_controller(tmp_path, "epuck")
    output_option = ("--out", tmp_path / "t")
    rig = emulated_robots.write_rig(tmp_path, "epuck", [str(tmp_path / "unplugged")])
    assert "stores no weights" in run_cli_error(
        "trial", controller, "--rig=virtual", "--flashed", *output_option
    )
    assert "at most 8,000 s" in run_cli_error(
        "trial", controller, "--rig=virtual", "--seconds=9000", *output_option
    )
    assert "pair task" in run_cli_error("flash", "leader", "--rig", rig)
    assert "6 small tokens, and the rig 0" in run_cli_error("trial", controller, "--rig", rig, *output_option)
    rig.unlink()
    run_cli_ok("rig", "init", "epuck", tmp_path / "unplugged", "--out", rig)
    assert "`messor rig check` finds them" in run_cli_error("trial", controller, "--rig", rig, *output_option)
