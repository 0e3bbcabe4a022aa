"""Tests reading the lens files of Messor, OpenCV and ROS."""

import json
import re

import cv2
import numpy as np
import pytest
from support.cli import require_data_file

from messor.core.errors import InputError
from messor.hardware.rig.vision_config import Lens

INTRINSICS = {"width_px": 640, "height_px": 480, "fx": 533.25, "fy": 533.5, "cx": 342.0, "cy": 234.0}
MATRIX = np.array([(533.25, 0, 342), (0, 533.5, 234), (0, 0, 1)])
DISTORTION = [-0.29, 0.1, 1e-05, -0.002, 0.03, 0.4, 0.05, 0.06]


def format_camera_info(model="plumb_bob", coefficient_count=5):
    """Return a file in the layout of ROS's camera_calibration_parsers."""
    return f"""\
image_width: 640
image_height: 480
camera_name: narrow_stereo
camera_matrix:
  rows: 3
  cols: 3
  data: [533.25, 0, 342, 0, 533.5, 234, 0, 0, 1]
distortion_model: {model}
distortion_coefficients:
  rows: 1
  cols: {coefficient_count}
  data: {DISTORTION[:coefficient_count]}
projection_matrix:
  rows: 3
  cols: 4
  data: [450, 0, 350, 0, 0, 490, 230, 0, 0, 0, 1, 0]
"""


def load_text(tmp_path, text):
    (tmp_path / "camera.yaml").write_text(text)
    return Lens.load(tmp_path / "camera.yaml")


def test_published_opencv_file_is_read():
    lens = Lens.load(require_data_file("chessboard", "left_intrinsics.yml"))
    assert [lens.width_px, lens.fx, lens.cx, lens.cy] == pytest.approx(
        [640, 535.92, 342.28, 235.57], abs=0.01
    )
    assert lens.distortion == pytest.approx([-0.26637, -0.03859, 0.00178, -0.00028, 0.23839], abs=1e-5)


@pytest.mark.parametrize("suffix", ["yml", "xml", "json"])
@pytest.mark.parametrize(("projection", "count"), [("pinhole", 5), ("pinhole", 8), ("fisheye", 4)])
def test_files_written_by_opencv_are_read(tmp_path, suffix, projection, count):
    path = tmp_path / f"camera.{suffix}"
    storage = cv2.FileStorage(str(path), cv2.FILE_STORAGE_WRITE)
    storage.write("calibration_time", "Mon 1 Jan 10:00:00")
    storage.write("image_width", 640)
    storage.write("image_height", 480)
    storage.write("fisheye_model", int(projection == "fisheye"))
    storage.write("camera_matrix", MATRIX)
    storage.write("distortion_coefficients", np.array(DISTORTION[:count])[:, None])
    storage.release()
    assert Lens.load(path) == Lens(**INTRINSICS, distortion=DISTORTION[:count], projection=projection)


@pytest.mark.parametrize(
    ("model", "count", "projection"),
    [("plumb_bob", 5, "pinhole"), ("rational_polynomial", 8, "pinhole"), ("equidistant", 4, "fisheye")],
)
def test_ros_files_are_read(tmp_path, model, count, projection):
    expected = Lens(**INTRINSICS, distortion=DISTORTION[:count], projection=projection)
    assert load_text(tmp_path, format_camera_info(model, count)) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (format_camera_info("equidistant", 5), "equidistant needs 4"),
        (format_camera_info("double_sphere"), "unknown distortion_model 'double_sphere'"),
        (format_camera_info("", 4).replace("distortion_model:", ""), "Add distortion_model"),
        (format_camera_info().replace("image_width: 640", ""), "image_width is missing"),
        (format_camera_info().replace("width: 640", "width: 1280"), "far from the centre"),
        (format_camera_info().replace("533.25, 0,", "533.25, 9,"), "skew of 9"),
        (format_camera_info().replace("533.25, 0,", "533,25, 0,"), "expected [fx, 0, cx"),
        (format_camera_info().replace("0.03", "nan"), "finite"),
        (format_camera_info() + "image_width: 641\n", "given again"),
        (format_camera_info() + "binning_x: 2\n", "binning"),
        (format_camera_info()[:120], "not a valid lens file"),
        ("[" * 5000, "not a valid lens file"),
        ("", "missing"),
    ],
    ids=lambda value: value[:20],
)
def test_ambiguous_or_invalid_file_is_refused(tmp_path, text, expected):
    with pytest.raises(InputError, match=re.escape(expected)):
        load_text(tmp_path, text)


def test_pinhole_file_keeps_format_version_1_and_fisheye_gets_2(tmp_path):
    stored = {"format": "messor-lens", "version": 1, **INTRINSICS, "distortion": DISTORTION[:4]}
    lens = load_text(tmp_path, json.dumps(stored))
    assert lens.projection == "pinhole"
    path = tmp_path / "lens.json"
    lens.save(path)
    assert json.loads(path.read_text()) == stored
    fisheye = lens.model_copy(update={"projection": "fisheye"})
    fisheye.save(path)
    assert json.loads(path.read_text())["version"] == 2
    assert Lens.load(path) == fisheye
