"""`messor calibrate camera` on real and rendered photos and videos."""

import json
import shutil

import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image
from support.cli import require_data_file, run_cli_error, run_cli_ok
from support.lenses import CAMERAS, CENTRE_PX, render_chessboards

from messor.hardware.rig.vision_config import Lens

CHESSBOARD_OPTIONS = ("--chessboard=9x6", "--square-cm=2.5")
CHARUCO_OPTIONS = ("--charuco=7x6", "--square-cm=3", "--marker-cm=2.2", "--dictionary=4x4_50")
CAMERA_MATRIX = np.array([(700, 0, 410), (0, 700, 290), (0, 0, 1.0)])


def calibrate_camera(source, directory, *options):
    return json.loads(
        run_cli_ok("calibrate", "camera", source, *options, "--out", directory / "lens.json", "--json")
    )


def render_charuco_images(legacy=False, tilt_rad=0.6, count=8):
    """Yield images of a ChArUco board of 21 by 18 cm, through a lens without distortion."""
    board = cv2.aruco.CharucoBoard((7, 6), 3, 2.2, cv2.aruco.getPredefinedDictionary(cv2.aruco.DICT_4X4_50))
    board.setLegacyPattern(legacy)
    board_image = cv2.GaussianBlur(board.generateImage((700, 600)), (0, 0), 1.5)
    rng = np.random.default_rng(0)
    for _ in range(count):
        rotation = cv2.Rodrigues(rng.uniform(-1, 1, 3) * (tilt_rad, tilt_rad, 0.3))[0]
        translation = rng.uniform((-8, -4, 34), (8, 4, 42)) - rotation @ (10.5, 9, 0)
        warp = CAMERA_MATRIX @ np.column_stack([rotation[:, :2] * 0.03, translation])
        yield cv2.warpPerspective(board_image, warp, (800, 600), borderValue=255)


def write_charuco_photos(directory, **options):
    for index, image in enumerate(render_charuco_images(**options)):
        cv2.imwrite(str(directory / f"{index}.PNG"), image)
    return directory


def test_real_photos_give_published_intrinsics_and_invalid_ones_are_named(tmp_path):
    directory = shutil.copytree(
        require_data_file("chessboard"), tmp_path / "photos", copy_function=shutil.copyfile
    )
    directory.chmod(0o755)
    image = cv2.imread(str(directory / "left01.jpg"))
    cv2.imwrite(str(directory / "large.jpg"), cv2.resize(image, None, fx=2, fy=2))
    cv2.imwrite(str(directory / "floor.jpg"), image[:60])
    image[200:] = np.roll(image[200:], 6, axis=1)
    cv2.imwrite(str(directory / "torn.jpg"), image)
    (directory / "empty.jpg").touch()
    fit = calibrate_camera(directory, tmp_path, *CHESSBOARD_OPTIONS)
    assert [fit["fx"], fit["fy"]] == pytest.approx([535.92] * 2, rel=0.01)
    assert [fit["cx"], fit["cy"]] == pytest.approx([342.28, 235.57], abs=3)
    assert fit["rms_px"] < fit["check_rms_px"] < 0.4
    assert fit["left_out"].keys() == {"large.jpg", "floor.jpg", "torn.jpg", "empty.jpg"}
    assert "inner corners" in run_cli_error(
        "calibrate",
        "camera",
        directory,
        "--chessboard=10x7",
        *CHESSBOARD_OPTIONS[1:],
        "--out",
        tmp_path / "a",
    )


@pytest.mark.parametrize("legacy", [False, True])
def test_legacy_and_current_charuco_patterns_are_detected(tmp_path, legacy):
    fit = calibrate_camera(write_charuco_photos(tmp_path, legacy=legacy), tmp_path, *CHARUCO_OPTIONS)
    assert [fit[key] for key in ("fx", "fy", "cx", "cy")] == pytest.approx([700, 700, 410, 290], abs=5)
    assert Lens.load(tmp_path / "lens.json").fx == fit["fx"]


def test_video_uses_still_views_and_backs_up_existing_output(tmp_path):
    writer = cv2.VideoWriter(str(tmp_path / "a.avi"), cv2.VideoWriter.fourcc(*"MJPG"), 10, (800, 600))
    for index, image in enumerate(render_charuco_images(count=10)):
        for _ in range(1 if index < 2 else 3):
            writer.write(cv2.cvtColor(image, cv2.COLOR_GRAY2BGR))
    writer.release()
    (tmp_path / "lens.json").write_text("existing content")
    fit = calibrate_camera(tmp_path / "a.avi", tmp_path, *CHARUCO_OPTIONS)
    assert 5 <= fit["views"] <= 8
    assert fit["fx"] == pytest.approx(700, rel=0.015)
    assert (tmp_path / "lens.1.json").read_text() == "existing content"
    (tmp_path / "a.avi").unlink()
    assert calibrate_camera(tmp_path / "lens_corners.json", tmp_path, *CHARUCO_OPTIONS) == fit


@pytest.mark.parametrize(
    ("options", "message"), [({"tilt_rad": 0.02}, "cannot determine"), ({"count": 3}, "Only 3 views")]
)
def test_views_that_cannot_determine_the_lens_are_refused(tmp_path, options, message):
    assert message in run_cli_error(
        "calibrate",
        "camera",
        write_charuco_photos(tmp_path, **options),
        *CHARUCO_OPTIONS,
        "--out",
        tmp_path / "a.json",
    )
    assert not (tmp_path / "a.json").exists()


def test_corners_of_a_rejected_video_are_saved_without_replacing_a_file(tmp_path):
    writer = cv2.VideoWriter(str(tmp_path / "a.avi"), cv2.VideoWriter.fourcc(*"MJPG"), 10, (800, 600))
    for image in render_charuco_images(count=2):
        for _ in range(2):
            writer.write(cv2.cvtColor(image, cv2.COLOR_GRAY2BGR))
    writer.release()
    (tmp_path / "lens_corners.json").write_text("existing content")
    assert "Only 2" in run_cli_error(
        "calibrate", "camera", tmp_path / "a.avi", *CHARUCO_OPTIONS, "--out", tmp_path / "lens.json"
    )
    assert (tmp_path / "lens_corners.json").read_text() == "existing content"
    assert len(json.loads((tmp_path / "lens_corners.1.json").read_text())["views"]) == 2


def test_real_photos_from_two_lenses_are_rejected_and_named(tmp_path):
    source = require_data_file("lens_photos", "mixed_zoom")
    message = run_cli_error(
        "calibrate", "camera", source, *CHESSBOARD_OPTIONS, "--out", tmp_path / "lens.json"
    )
    inconsistent_names = [f"0{index}.jpg" for index in range(5)]
    assert [path.name for path in sorted(source.iterdir()) if path.name in message] == inconsistent_names
    assert not list(tmp_path.iterdir())
    for path in sorted(source.iterdir())[3:]:
        shutil.copyfile(path, tmp_path / path.name)
    fit = calibrate_camera(tmp_path, tmp_path, *CHESSBOARD_OPTIONS)
    assert list(fit["left_out"]) == inconsistent_names[3:]
    assert fit["fx"] == pytest.approx(786, rel=0.005)


def test_real_wide_angle_photos_select_a_model_that_fits(tmp_path):
    fit = calibrate_camera(require_data_file("lens_photos", "wide_angle"), tmp_path, *CHESSBOARD_OPTIONS)
    assert fit["views"] == 25
    assert fit["fx"] == pytest.approx(438, rel=0.005)
    assert fit["check_rms_px"] < 0.2 < fit["check_rms_px_by_model"]["four_terms"] < fit["check_rms_px_before"]


def test_rendered_fisheye_photos_give_the_true_lens(tmp_path):
    camera = CAMERAS["equisolid"]
    for index, image in enumerate(render_chessboards(camera, 10)):
        cv2.imwrite(str(tmp_path / f"{index}.bmp"), image)
    calibrate_camera(tmp_path, tmp_path, *CHESSBOARD_OPTIONS)
    lens = Lens.load(tmp_path / "lens.json")
    assert lens.projection == "fisheye"
    assert [lens.fx, lens.fy, lens.cx, lens.cy] == pytest.approx([600, 600, *CENTRE_PX], abs=1)


def copy_with_orientations(directory, orientations):
    """Copy the real photos losslessly, with the pixels as the sensor saw them, as phones store them."""
    for path, orientation in zip(
        sorted(require_data_file("chessboard").glob("*.jpg")), orientations, strict=True
    ):
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = orientation
        with Image.open(path) as image:
            image.save(directory / path.name, exif=exif, quality="keep")


def test_mixed_rotations_and_other_media_exclude_no_photo(tmp_path):
    copy_with_orientations(tmp_path, [1, 6, 8, 3] * 3 + [6])
    for name, angle_deg in [("left01.jpg", 90), ("left05.jpg", 270)]:  # rotated pixels, without a tag
        with Image.open(tmp_path / name) as image:
            image.rotate(angle_deg, expand=True).save(tmp_path / name, quality=95)
    frames = [Image.new("L", (64, 48), shade) for shade in (0, 100, 200)]
    frames[0].save(tmp_path / "animation.gif", save_all=True, append_images=frames[1:])
    (tmp_path / "clip.mp4").write_bytes(b"\0" * 64)
    (tmp_path / "directory.jpg").mkdir()
    fit = calibrate_camera(tmp_path, tmp_path, *CHESSBOARD_OPTIONS)
    assert fit["views"] == 13
    assert fit["left_out"].keys() == {"animation.gif", "clip.mp4"}
    assert [fit["fx"], fit["cx"], fit["cy"]] == pytest.approx([533.25, 342.2, 234.1], abs=0.5)


def test_rotation_shared_by_all_photos_is_applied(tmp_path):
    copy_with_orientations(tmp_path, [6] * 13)
    fit = calibrate_camera(tmp_path, tmp_path, *CHESSBOARD_OPTIONS)
    assert [fit["width_px"], fit["cx"], fit["cy"]] == pytest.approx([480, 479 - 234.1, 342.2], abs=0.5)
