"""Accumulates the corner markers while the camera is still, and notices when it moves."""

import math
from collections import Counter
from collections.abc import Sequence

import cv2
import numpy as np

from messor.core.errors import InputError
from messor.hardware.rig.config import Rig
from messor.hardware.vision.marker_detector import MarkerDetection
from messor.hardware.vision.video_reader import Image
from messor.hardware.vision.view import Points, View

_MAX_STILL_SHIFT_PX = 1.0
_MIN_RELOCATION_PX = 3.0  # of one marker alone; below it, the camera may be drifting
_FEATURE_COUNT = 100
_FEATURE_QUALITY = 0.01  # relative to the strongest feature
_FEATURE_SPACING = 0.05  # of the image's width
_MIN_STILL_FRACTION = 0.3  # of the features; robots, people and shadows may move or hide the rest


class CornerTracker:
    """Derives the view from corner markers that need not show in the same frame.

    Attributes:
        view: The view of the latest frame, or None if it is unknown.
        move_count: How often the camera moved, so that the accumulated corners were dropped.
        bump_count: How many of those moves ended a view.
        error: Why the accumulated corners give no view, if they contradict the rig.
    """

    def __init__(self, rig: Rig) -> None:
        self.view: View | None = None
        self.move_count = 0
        self.lost_view_count = 0
        self.error: InputError | None = None
        self._rig = rig
        self._cached_view: View | None = None
        self._corners_px = np.full((4, 2), np.nan)
        self._reference: Image | None = None  # a frame from the camera's current pose
        self._features_px: Points | None = None  # of the reference, found on demand

    @property
    def missing_ids(self) -> list[int]:
        """The corner markers that were not seen since the camera last moved."""
        return np.array(self._rig.markers.corners)[np.isnan(self._corners_px[:, 0])].tolist()

    def process_frame(self, grey: Image, detections: Sequence[MarkerDetection]) -> None:
        """Update the view from a frame's markers. Raises InputError if its corners contradict the rig."""
        if self._cached_view and self._are_corners_still(detections):
            self._set_reference(grey)
            self.view = self._cached_view
            return
        detected_px = self._locate_corners(detections)
        is_detected = np.isfinite(detected_px[:, 0])
        shifts_px = np.hypot(*(detected_px - self._corners_px).T)
        if common_count := np.isfinite(shifts_px).sum():
            # One marker that moves while others stay was displaced, or is half covered.
            is_still = (shifts_px > _MAX_STILL_SHIFT_PX).sum() < min(2, common_count)
        else:
            is_still = self._is_background_still(grey)
        if not is_still and not is_detected.any():
            self.view = None  # the camera may only be covered, which the next corner marker decides
            return
        if not is_still:
            self._drop_corners()
        if is_detected.any() or self._reference is None:
            self._set_reference(grey)
        if not self._cached_view:
            is_new = is_detected & (np.isnan(self._corners_px[:, 0]) | (shifts_px > _MIN_RELOCATION_PX))
            is_new |= is_detected.all()
            self._corners_px = np.where(is_new[:, None], detected_px, self._corners_px)
            if is_new.any() and not self.missing_ids:
                self._compute_view((grey.shape[1], grey.shape[0]), is_single_frame=bool(is_detected.all()))
        self.view = self._cached_view

    def copy_view_from(self, other: CornerTracker) -> None:
        """Copy the view that `other` found in a later frame. The camera must be still until that frame."""
        self.view = other.view
        self._cached_view = other.view
        self._corners_px = other._corners_px

    def _set_reference(self, grey: Image) -> None:
        """Make `grey` the frame with which later backgrounds are compared."""
        self._reference = grey
        self._features_px = None

    def _are_corners_still(self, detections: Sequence[MarkerDetection]) -> bool:
        """Return whether `detections` have corner markers, each once and at its known position.

        This is the usual case, and checking it without NumPy is faster.
        """
        known_px = dict(zip(self._rig.markers.corners, self._corners_px.tolist(), strict=True))
        corners = [detection for detection in detections if detection.id in known_px]
        return 0 < len(corners) == len({corner.id for corner in corners}) and all(
            math.dist((corner.x_px, corner.y_px), known_px[corner.id]) <= _MAX_STILL_SHIFT_PX
            for corner in corners
        )

    def _locate_corners(self, detections: Sequence[MarkerDetection]) -> Points:
        """Return the centres (4, 2) of the corner markers, with NaN for any that is not seen exactly once."""
        corner_ids = self._rig.markers.corners
        counts = Counter(detection.id for detection in detections)
        centres_px = np.full((4, 2), np.nan)
        for detection in detections:
            if detection.id in corner_ids and counts[detection.id] == 1:
                centres_px[corner_ids.index(detection.id)] = detection.x_px, detection.y_px
        return centres_px

    def _is_background_still(self, grey: Image) -> bool:
        """Return whether enough features of the reference frame are at the same pixels in `grey`."""
        if self._reference is None:
            return True
        if self._reference.shape != grey.shape:
            return False
        if self._features_px is None:
            spacing_px = _FEATURE_SPACING * grey.shape[1]
            features = cv2.goodFeaturesToTrack(self._reference, _FEATURE_COUNT, _FEATURE_QUALITY, spacing_px)
            self._features_px = np.empty((0, 2)) if features is None else np.reshape(features, (-1, 2))
        if not len(self._features_px):
            return False
        start_px = self._features_px.astype(np.float32)
        end_px, is_found, _ = cv2.calcOpticalFlowPyrLK(self._reference, grey, start_px, start_px.copy())
        is_still = (np.hypot(*(end_px - start_px).T) <= _MAX_STILL_SHIFT_PX) & (is_found.ravel() > 0)
        return bool(is_still.mean() >= _MIN_STILL_FRACTION)

    def _drop_corners(self) -> None:
        """Count a move of the camera, and discard the accumulated corners and their view."""
        self.move_count += 1
        if self._cached_view:
            self.lost_view_count += 1
        self._cached_view = None
        self._corners_px = np.full((4, 2), np.nan)

    def _compute_view(self, size_px: tuple[int, int], is_single_frame: bool) -> None:
        """Set the view from the accumulated corners, or set `error` if they contradict the rig."""
        try:
            self._cached_view = View.from_corner_markers(self._rig, self._corners_px, size_px)
            self.error = None
        except InputError as error:
            # After an earlier view the rig is known to be right, and a hidden marker may have been moved.
            if is_single_frame and not self.lost_view_count:
                raise
            self.error = error
