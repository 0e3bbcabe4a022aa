"""Marker detection, alignment and tracking in synthetic frames."""

from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.tracked_scenes import make_scene

from messor.hardware.vision.marker_detector import (
    DICTIONARIES,
    OPENCV_DEFAULT,
    UPSCALED,
    MarkerDetector,
    infer_dictionary,
)
from messor.hardware.vision.marker_tracker import MarkerTracker
from messor.hardware.vision.template_alignment import TemplateAligner

MARKER_IDS = list(range(6))
SMALL_SCENE = {"markers": len(MARKER_IDS), "size": (800, 450)}


def render_frame(**options):
    """Return the first frame of a small scene, and the poses of its visible markers."""
    return next(make_scene(1, **SMALL_SCENE | options))


def get_ids(detections):
    return [detection.id for detection in detections]


@pytest.mark.parametrize(("side_px", "speed_px"), [(24, 2), (36, 6), (50, 20)])
def test_tracker_finds_all_visible_markers_and_all_opencv_detections(side_px, speed_px):
    tracker = MarkerTracker("4X4_50")
    opencv_detector = cv2.aruco.ArucoDetector(cv2.aruco.getPredefinedDictionary(cv2.aruco.DICT_4X4_50))
    errors = []
    hidden_count = 0
    for grey, true_poses in make_scene(70, side=side_px, speed=speed_px, **SMALL_SCENE):
        detections = {detection.id: detection for detection in tracker.find_markers(grey)}
        opencv_ids = set(np.ravel(opencv_detector.detectMarkers(grey)[1])) - {None}
        assert true_poses.keys() | opencv_ids <= detections.keys() <= set(MARKER_IDS)
        hidden_count += len(MARKER_IDS) - len(detections)
        for marker_id, (x, y, heading) in true_poses.items():
            detection = detections[marker_id]
            distance_px = np.hypot(detection.x_px - x, detection.y_px - y)
            errors.append((distance_px, np.sin((detection.heading_rad - heading) / 2)))
    assert hidden_count, "the hand covered no marker"
    assert (np.sqrt(np.mean(np.square(errors), axis=0)) < (0.5, 0.02)).all()


def test_removed_markers_are_dropped_and_relocated_ones_are_found_immediately():
    first_frame, _ = render_frame()
    relocated_frame, true_poses = render_frame(seed=1)
    blank_frame = np.full_like(first_frame, 150)
    tracker = MarkerTracker("4X4_50")
    frames = (first_frame, first_frame, blank_frame, blank_frame)
    assert [len(tracker.find_markers(grey)) for grey in frames] == [6, 6, 0, 0]
    assert true_poses.keys() <= set(get_ids(tracker.find_markers(relocated_frame)))


def test_markers_with_duplicate_ids_are_all_reported():
    grey = np.tile(render_frame()[0], 2)
    tracker = MarkerTracker("4X4_50")
    for _ in range(3):
        assert get_ids(tracker.find_markers(grey)) == sorted(MARKER_IDS * 2)


@pytest.mark.parametrize("name", ["4X4_1000", "5X5_1000", "7X7_1000", "APRILTAG_36H11", "APRILTAG_16H5"])
def test_dictionary_is_inferred(name):
    grey, _ = render_frame(side=50, dictionary=DICTIONARIES[name])
    assert infer_dictionary(grey) == name


@pytest.mark.parametrize("shape", [(-1,), (-1, 1)])
def test_detector_accepts_id_shapes_of_opencv_4_and_5(shape):
    detector = MarkerDetector("4X4_50")
    opencv_detector = detector._detector

    def detect_markers(image):
        corners, ids, rejected = opencv_detector.detectMarkers(image)
        return corners, ids.reshape(shape), rejected

    detector._detector = SimpleNamespace(
        setDetectorParameters=opencv_detector.setDetectorParameters, detectMarkers=detect_markers
    )
    detections = detector.read_boxes(render_frame()[0], [(0, 0, 800, 450)], OPENCV_DEFAULT)
    assert sorted(get_ids(detections)) == MARKER_IDS


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(1, 70), st.integers(1, 70), st.integers(0, 2**32))
def test_noise_of_any_size_gives_no_detection(height, width, seed):
    tracker = MarkerTracker("6X6_250")
    rng = np.random.default_rng(seed)
    for _ in range(3):
        assert tracker.find_markers(rng.integers(256, size=(height, width), dtype=np.uint8)) == []


@pytest.mark.parametrize("side_px", [18, 30, 90])
def test_aligner_recovers_from_wrong_shift_and_rejects_other_ids(side_px):
    grey, true_poses = render_frame(markers=2, size=(900, 450), side=side_px)
    aligner = TemplateAligner("4X4_1000")
    for detection in MarkerDetector("4X4_1000").read_all(grey, [UPSCALED]):
        aligned = aligner.align_marker(grey, detection, 0.3 * side_px, -0.4 * side_px)
        assert (aligned.x_px, aligned.y_px) == pytest.approx(true_poses.pop(detection.id)[:2], abs=0.3)
        candidates = (detection._replace(id=marker_id) for marker_id in range(200))
        accepted = [candidate for candidate in candidates if aligner.align_marker(grey, candidate)]
        assert get_ids(accepted) == [detection.id]
    assert not true_poses
