"""Corner markers that never show together, in `messor track` and in a live tracker."""

import cv2
import numpy as np
import pytest
import tomlkit
from support import virtual_arenas
from support.cli import run_cli, run_cli_error

from messor.hardware.vision.marker_detector import OPENCV_DEFAULT, MarkerDetector
from messor.hardware.vision.tracker import Tracker


@pytest.fixture
def session():
    return virtual_arenas.create_virtual_session()


def render_corner_frame(session, hidden_corners=(), tilt_deg=None):
    """Return a frame in which grey discs cover `hidden_corners`."""
    if tilt_deg is not None:
        session.renderer.set_camera_pose(tilt_deg)
    image = session.capture_frame().image
    grey = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)
    for detection in MarkerDetector("4X4_50").read_all(grey, [OPENCV_DEFAULT]):
        if detection.id in hidden_corners:
            cv2.circle(image, (round(detection.x_px), round(detection.y_px)), 34, (90, 90, 90), -1)
    return image


def write_video(session, directory, images):
    """Return the arguments of `messor track` for a video of `images` at 10 frames a second."""
    writer = cv2.VideoWriter(
        str(directory / "a.avi"), cv2.VideoWriter.fourcc(*"MJPG"), 10, images[0].shape[1::-1]
    )
    for image in images:
        writer.write(image)
    writer.release()
    (directory / "rig.toml").write_text(tomlkit.dumps(session.rig.to_dict()))
    return "track", directory / "a.avi", "--rig", directory / "rig.toml", "--out", directory / "poses.csv"


def read_poses(directory):
    """Return the rows of frame, x and y."""
    return np.loadtxt(directory / "poses.csv", delimiter=",", skiprows=1, usecols=(0, 3, 4))


def test_corners_accumulate_across_frames_without_a_common_corner(session):
    tracker = Tracker(session.rig)
    images = [
        render_corner_frame(session, (2, 3)),
        render_corner_frame(session, (0, 1, 2, 3)),
        *[render_corner_frame(session, (0, 1))] * 4,
    ]
    poses = [tracker.process_frame(image) for image in images]
    assert np.isnan(poses[:2]).all()
    assert virtual_arenas.compute_position_errors(poses[-1], session.twin.poses).max() < 0.03


@pytest.mark.parametrize("hidden_after_move", [(0,), (0, 1, 2)], ids=["common corners", "no common corner"])
def test_corners_from_before_a_camera_move_are_dropped(session, hidden_after_move):
    tracker = Tracker(session.rig)
    tracker.process_frame(render_corner_frame(session, (3,)))
    moved_image = render_corner_frame(session, hidden_after_move, tilt_deg=14.5)
    for _ in range(7):
        assert np.isnan(tracker.process_frame(moved_image)).all()
    assert tracker.corners.missing_ids == list(hidden_after_move)


def test_camera_move_while_all_corners_are_hidden_gives_no_poses(session):
    tracker = Tracker(session.rig)
    tracker.process_frame(render_corner_frame(session))
    assert np.isfinite(tracker.process_frame(render_corner_frame(session, (0, 1, 2, 3)))[:, 0]).all()
    assert np.isnan(tracker.process_frame(render_corner_frame(session, (0, 1, 2, 3), tilt_deg=13))).all()


def test_video_frames_before_the_last_corner_get_poses(session, tmp_path):
    images = (
        [render_corner_frame(session, (0, 3))] * 4
        + [render_corner_frame(session, (0, 1))] * 4
        + [render_corner_frame(session, (2,))] * 4
    )
    status, _, stderr = run_cli(*write_video(session, tmp_path, images))
    rows = read_poses(tmp_path)
    assert (status, "no poses" in stderr) == (0, False)
    assert np.bincount(rows[:, 0].astype(int)).tolist() == [len(session.twin.poses)] * len(images)
    assert virtual_arenas.compute_position_errors(rows[:, 1:], session.twin.poses).max() < 0.05


def test_frames_before_a_camera_move_get_no_later_view_and_are_reported(session, tmp_path):
    images = (
        [render_corner_frame(session, (0,))] * 3
        + [render_corner_frame(session, (0,), tilt_deg=14.5)] * 3
        + [render_corner_frame(session, (1,))] * 4
    )
    status, _, stderr = run_cli(*write_video(session, tmp_path, images))
    rows = read_poses(tmp_path)
    assert status == 0
    assert "3 of 10 frames have no poses" in stderr
    assert "0.0 to 0.2 s" in stderr
    assert set(rows[:, 0]) == set(range(3, 10))
    assert virtual_arenas.compute_position_errors(rows[:, 1:], session.twin.poses).max() < 0.05


def test_missing_corner_is_named(session, tmp_path):
    assert "missing: [2]" in run_cli_error(
        *write_video(session, tmp_path, [render_corner_frame(session, (2,))] * 3)
    )
    assert not (tmp_path / "poses.csv").exists()


def test_foreign_tokens_file_is_preserved_and_generated_one_is_replaced(session, tmp_path):
    arguments = write_video(session, tmp_path, [render_corner_frame(session)])
    tokens_path = tmp_path / "poses_tokens.csv"
    tokens_path.write_text("my notes")
    assert "poses_tokens.csv is not from this command" in run_cli_error(*arguments)
    assert tokens_path.read_text() == "my notes"
    assert not (tmp_path / "poses.csv").exists()
    tokens_path.unlink()
    assert [run_cli(*arguments)[0] for _ in range(2)] == [0, 0]
