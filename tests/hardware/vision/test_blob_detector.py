"""Coloured tokens among other objects, in real photos and in rendered frames."""

import itertools

import cv2
import numpy as np
import pytest
from support.cli import require_data_file

from messor.hardware.rig.vision_config import HUES_DEG
from messor.hardware.vision.blob_detector import SpotDetector
from messor.hardware.vision.projection import create_ideal_lens, get_camera_matrix
from messor.hardware.vision.video_reader import VideoReader
from messor.hardware.vision.view import View

NEUTRAL = np.ones(3)
GREEN = (60, 175, 40)
PALE_BLUE = (225, 195, 175)  # a saturation of 57 in 255
PHOTOS = ["chocclusion_original", "choriginal", "img_00", "img_02", "img_03", "singlemarkersoriginal"]


def detect_spots(image, colour, radius_px):
    """Return the spots of an image in which a centimetre is a pixel."""
    size_px = image.shape[1::-1]
    lens = create_ideal_lens(size_px, 1000)
    view = View(lens, get_camera_matrix(lens), np.array([lens.cx, lens.cy, 1000]), 0.0)
    return SpotDetector(view, size_px, radius_px, 0.0).detect_spots(image, HUES_DEG[colour], 30, NEUTRAL)


def draw_polygon(image, centre, outline, colour):
    cv2.fillPoly(image, [(16 * (outline + centre)).round().astype(np.int32)], colour, cv2.LINE_AA, 4)


def create_polygon(corner_count, radius_px, angle_rad=0.0):
    angles_rad = angle_rad + np.arange(corner_count) * 2 * np.pi / corner_count
    return radius_px * np.column_stack([np.cos(angles_rad), np.sin(angles_rad)])


def simulate_webcam(image):
    """Add a lens's blur, and the halved colour resolution of a webcam's JPEG."""
    jpeg = cv2.imencode(".jpg", cv2.GaussianBlur(image, (0, 0), 0.7), [cv2.IMWRITE_JPEG_QUALITY, 80])[1]
    return cv2.imdecode(jpeg, cv2.IMREAD_COLOR)


def load_real_images():
    photos = [cv2.imread(require_data_file("aruco", f"{name}.jpg")) for name in PHOTOS]
    return [*photos, next(iter(VideoReader(require_data_file("overhead_video", "test_video.mp4")))).image]


def test_real_images_without_tokens_have_no_spots():
    for image, colour, radius_px in itertools.product(load_real_images(), HUES_DEG, (8, 14)):
        assert len(detect_spots(image, colour, radius_px).certain) == 0


@pytest.mark.parametrize(("colour", "bgr"), [("green", GREEN), ("blue", PALE_BLUE)])
@pytest.mark.parametrize("radius_px", [8, 12, 20])
def test_only_discs_of_the_right_size_are_found_on_a_real_table(colour, bgr, radius_px):
    image = cv2.imread(require_data_file("aruco", "img_02.jpg"))
    centres = [(60 + 130 * index + 0.3 * index, 50.0) for index in range(5)]
    for centre in centres:
        draw_polygon(image, centre, create_polygon(64, 1.25 * radius_px), (220, 220, 220))
        draw_polygon(image, centre, create_polygon(64, radius_px - 0.5), bgr)
    rng = np.random.default_rng(radius_px)
    for column, size in enumerate(np.linspace(1.0, 1.6, 7)):
        outlines = [
            create_polygon(4, size * radius_px, rng.uniform(0, 2)),
            create_polygon(3, size * radius_px, rng.uniform(0, 2)),
            create_polygon(64, size * radius_px) * (1, 0.6),
            create_polygon(64, (1.45 if column % 2 else 0.6) * radius_px),
        ]
        for row, outline in enumerate(outlines):
            draw_polygon(image, (50 + 90 * column, 150 + 90 * row), outline, bgr)
    spots = detect_spots(simulate_webcam(image), colour, radius_px).certain
    assert spots == pytest.approx(np.array(centres), abs=0.6)


@pytest.mark.parametrize("odd_colour", [(110, 175, 40), (175, 200, 170)], ids=["hue", "saturation"])
def test_colour_limits_come_from_the_tokens_in_view(odd_colour):
    image = np.full((100, 400, 3), 200, np.uint8)
    draw_polygon(image, (50, 50), create_polygon(64, 12), odd_colour)
    assert len(detect_spots(image, "green", 12).certain) == 1
    for x in (150, 250, 350):
        draw_polygon(image, (x, 50), create_polygon(64, 12), (45, 175, 40))
    assert detect_spots(image, "green", 12).certain[:, 0] == pytest.approx([150, 250, 350], abs=0.5)


def test_ring_is_rejected_and_partly_hidden_disc_is_tentative():
    image = np.full((100, 200, 3), (190, 205, 185), np.uint8)
    cv2.circle(image, (50, 50), 13, GREEN, 4, cv2.LINE_AA)
    cv2.circle(image, (150, 50), 15, GREEN, -1, cv2.LINE_AA)
    image[:, 156:] = (125, 155, 205)
    spots = detect_spots(simulate_webcam(image), "green", 15)
    assert len(spots.certain) == 0
    assert spots.tentative == pytest.approx(np.array([(150, 50)]), abs=1)


def test_disc_is_found_in_a_non_contiguous_image():
    image = np.full((100, 200, 3), 200, np.uint8)
    draw_polygon(image, (150, 50), create_polygon(64, 12), GREEN)
    assert detect_spots(image[:, 100:], "green", 12).certain == pytest.approx(np.array([(50, 50)]), abs=0.5)
