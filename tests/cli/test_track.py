"""Tests `messor track` without a rig."""

import os
import struct

import cv2
import numpy as np
import pytest
from support.cli import require_data_file, run_cli, run_cli_error, run_cli_ok
from support.tracked_scenes import make_scene

SCENE_OPTIONS = {"markers": 2, "size": (480, 272)}


def track_markers(path, directory, *options):
    """Run `messor track` on `path`, and return its table as a structured array."""
    run_cli_ok("track", path, "--out", directory / "out.csv", *options)
    assert (directory / "out.csv").read_text().startswith("frame,time_s,id,x_px,y_px,heading_rad\n")
    return np.genfromtxt(directory / "out.csv", delimiter=",", names=True, ndmin=1)


def write_video(path, codec="mp4v", frame_count=10):
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*codec), 10, SCENE_OPTIONS["size"])
    for grey, _ in make_scene(frame_count, **SCENE_OPTIONS):
        writer.write(cv2.cvtColor(grey, cv2.COLOR_GRAY2BGR))
    writer.release()
    return path


def test_real_overhead_video_matches_published_positions(tmp_path):
    rows = track_markers(require_data_file("overhead_video", "test_video.mp4"), tmp_path)
    assert set(rows["id"]) == {24, 54, 114, 115, 116, 117}
    assert (rows["id"] == 117).sum() >= 115
    published = np.genfromtxt(require_data_file("overhead_video", "expected.csv"), delimiter=",", names=True)
    tracked_rows = rows[rows["id"] == 24]
    assert len(tracked_rows) >= 120
    published_rows = published[(published["id"] == 24) & np.isin(published["frame"], tracked_rows["frame"])]
    tracked_rows = tracked_rows[np.isin(tracked_rows["frame"], published_rows["frame"])]
    assert (
        np.median(
            np.hypot(
                tracked_rows["x_px"] - published_rows["x_px"], tracked_rows["y_px"] - published_rows["y_px"]
            )
        )
        < 2
    )


@pytest.mark.parametrize("options", [(), ("--dictionary=dict_6x6_250",)])
def test_real_photo_gives_expected_ids(tmp_path, options):
    rows = track_markers(require_data_file("aruco", "singlemarkersoriginal.jpg"), tmp_path, *options)
    assert rows["id"].tolist() == [23, 40, 62, 98, 124, 203]


def test_non_ascii_path_is_read(tmp_path):
    grey, true_poses = next(make_scene(1, **SCENE_OPTIONS))
    (tmp_path / "Übung 場.PNG").write_bytes(cv2.imencode(".png", grey)[1].tobytes())
    rows = track_markers(tmp_path / "Übung 場.PNG", tmp_path)
    assert (rows["x_px"][1], rows["y_px"][1]) == pytest.approx(true_poses[1][:2], abs=0.5)
    assert (
        track_markers(write_video(tmp_path / "a.avi", "MJPG").rename(tmp_path / "Übung 場.avi"), tmp_path)[
            "frame"
        ].max()
        == 9
    )


def test_times_follow_variable_frame_rate(tmp_path):
    """The second half of the frames is made to last three times as long, as a phone does in poor light."""
    data = bytearray(write_video(tmp_path / "a.mp4").read_bytes())
    offset = data.rindex(b"stts")
    _, frame_duration = struct.unpack_from(">II", data, offset + 12)
    data[offset + 8 : offset + 20] = struct.pack(">5I", 2, 5, frame_duration, 5, 3 * frame_duration)
    for box in (b"stts", b"stbl", b"minf", b"mdia", b"trak", b"moov"):
        start = data.rindex(box) - 4
        struct.pack_into(">I", data, start, struct.unpack_from(">I", data, start)[0] + 8)
    (tmp_path / "a.mp4").write_bytes(data.replace(b"edts", b"free"))
    times = np.unique(track_markers(tmp_path / "a.mp4", tmp_path)["time_s"])
    assert times == pytest.approx([0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.8, 1.1, 1.4, 1.7])


def test_rotation_metadata_is_applied(tmp_path):
    original_row = track_markers(write_video(tmp_path / "a.mp4"), tmp_path)[0]
    data = bytearray((tmp_path / "a.mp4").read_bytes())
    struct.pack_into(
        ">5i", data, data.rindex(b"tkhd") + 44, 0, 65536, 0, -65536, 0
    )  # a quarter turn clockwise
    (tmp_path / "a.mp4").write_bytes(data)
    rotated_row = track_markers(tmp_path / "a.mp4", tmp_path)[0]
    assert (rotated_row["x_px"], rotated_row["y_px"]) == pytest.approx(
        (271 - original_row["y_px"], original_row["x_px"]), abs=0.5
    )


def test_truncated_video_is_tracked_with_warning(tmp_path):
    path = write_video(tmp_path / "a.avi", "MJPG", 20)
    os.truncate(path, path.stat().st_size * 6 // 10)
    status, _, err = run_cli("track", path, "--out", tmp_path / "out.csv")
    assert (status, "cut short" in err) == (0, True)


def test_invalid_input_is_explained(tmp_path):
    output_option = ("--out", tmp_path / "out.csv")
    for name in ("a.mp4", "a.png"):
        assert "No such file" in run_cli_error("track", tmp_path / name, *output_option)
        for content in ("", "not a picture"):
            (tmp_path / name).write_text(content)
            assert "not a video or an image" in run_cli_error("track", tmp_path / name, *output_option)
    cv2.imwrite(str(tmp_path / "a.png"), np.zeros((50, 50), np.uint8))
    assert "Give --dictionary" in run_cli_error("track", tmp_path / "a.png", *output_option)
    assert "Did you mean '4X4_50'" in run_cli_error(
        "track", tmp_path / "a.png", *output_option, "--dictionary=4x4_5"
    )
    assert not (tmp_path / "out.csv").exists()
