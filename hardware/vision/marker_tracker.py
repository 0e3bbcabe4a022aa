"""Tracks markers through a video without running the detector on the whole of every frame.

Each marker is first verified at its predicted position. A new marker must have changed the image, so the
changed regions are searched too, and a tile that cycles through the image finds the rest. Every detection is
measured in its own frame; none is extrapolated.
"""

import math
from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from messor.hardware.vision import search_regions
from messor.hardware.vision.marker_detector import (
    BORDER_CELL_COUNT,
    FAST_SHARPENED,
    FAST_UPSCALED,
    OPENCV_DEFAULT,
    SHARPENED,
    UPSCALED,
    Box,
    MarkerDetection,
    MarkerDetector,
    remove_duplicates,
)
from messor.hardware.vision.search_regions import CELL_PX, ChangeDetector
from messor.hardware.vision.template_alignment import TemplateAligner
from messor.hardware.vision.video_reader import Image

_FRAMES_PER_TILE = 8  # if no ids are expected
_FRAMES_PER_SEARCH = 3  # while expected markers stay hidden; changes accumulate meanwhile
_MAX_PREDICTED_FRAMES = 3  # for which a lost marker is sought at its predicted position with every pass
_DEFAULT_SIDE_PX = 64
_MIN_PX_PER_MARKER_CELL = 3.5  # below which the detector needs an upscaled image
_MIN_MOVING_SPEED_PX = 0.5  # per frame
_PREDICTION_MARGIN_PX = 4
_FULL_SEARCH_FRACTION = 0.7  # of the frame's area; if more has changed, the whole frame is searched
# In marker sides.
_PREDICTION_RADIUS = 2
_MAX_MATCH_DISTANCE = 4
_OWN_CHANGE_RADIUS = 1.45  # covers the changes from a marker's own motion, but not those of a neighbour
_CHANGE_MARGIN = 1.5
# The counts have no common divisor, so all pairs occur. The shifts are in marker sides.
_GUESSED_HEADING_COUNT = 5
_GUESSED_DISTANCE_COUNT = 3
_GUESSED_SHIFTS = (0, 1 + 0.6j, -1 + 0.6j, 0, -1.2j, 1 - 0.6j, 0, -1 - 0.6j, 1.2j)


class _Track(NamedTuple):
    """The latest detection of one marker, and its velocity in pixels per frame."""

    detection: MarkerDetection
    velocity_x: float = 0.0
    velocity_y: float = 0.0
    age: int = 1  # frames since the detection; it stops increasing once the track is not recent

    @property
    def is_recent(self) -> bool:
        """Whether the velocity still predicts the marker's position."""
        return self.age <= _MAX_PREDICTED_FRAMES

    @property
    def speed_px(self) -> float:
        return math.hypot(self.velocity_x, self.velocity_y)

    def predict_box(self, shape: tuple[int, ...]) -> Box:
        """Return the region around the marker's predicted position, in an image of `shape`."""
        x = self.detection.x_px + self.velocity_x * self.age
        y = self.detection.y_px + self.velocity_y * self.age
        radius = _PREDICTION_RADIUS * self.detection.side_px + _PREDICTION_MARGIN_PX + self.speed_px / 2
        return search_regions.clip_box((x - radius, y - radius, x + radius, y + radius), shape)

    def find_match(self, detections: list[MarkerDetection]) -> MarkerDetection | None:
        """Return the first of `detections` that has the marker's id and is near its latest position."""
        previous = self.detection
        max_distance_px = _MAX_MATCH_DISTANCE * previous.side_px
        for detection in detections:
            if detection.id == previous.id and detection.get_distance_px(previous) < max_distance_px:
                return detection
        return None

    def advance_to(self, detection: MarkerDetection) -> _Track:
        """Return the track that continues this one with `detection`."""
        if not self.is_recent:
            return _Track(detection)
        velocity_x = (detection.x_px - self.detection.x_px) / self.age
        velocity_y = (detection.y_px - self.detection.y_px) / self.age
        return _Track(detection, velocity_x, velocity_y)


class MarkerTracker:
    """Finds the markers of `dictionary` in successive frames.

    If `expected_ids` are given, it reports no other ids, and skips the search while it detects them all.
    """

    _change_detector: ChangeDetector  # created for the first frame of each size

    def __init__(self, dictionary: str, expected_ids: Collection[int] = ()) -> None:
        self._detector = MarkerDetector(dictionary)
        self._aligner = TemplateAligner(dictionary)
        self._expected_ids = set(expected_ids)
        self._frame_index = 0
        self._tile_index = 0
        self._frame_shape: tuple[int, ...] = ()
        self._tracks: list[_Track] = []

    def find_markers(self, grey: Image, region: Box | None = None) -> list[MarkerDetection]:
        """Return the markers in the next frame, in order of id. New ones are sought only in `region`."""
        if self._frame_shape != grey.shape:
            detections = self._start_tracking(grey)
        else:
            detections = self._find_tracked_markers(grey)
            if self._is_search_due(detections):
                region = region or (0, 0, grey.shape[1], grey.shape[0])
                detections += self._refine_detections(grey, self._find_new_markers(grey, detections, region))
            detections = remove_duplicates(detections)
        if self._expected_ids:
            self._change_detector.clear_markers(detections)
        self._frame_index += 1
        self._update_tracks(detections)
        return detections

    @property
    def _has_small_markers(self) -> bool:
        min_side_px = _MIN_PX_PER_MARKER_CELL * (self._detector.dictionary.markerSize + BORDER_CELL_COUNT)
        return any(track.detection.side_px < min_side_px for track in self._tracks)

    def _start_tracking(self, grey: Image) -> list[MarkerDetection]:
        """Drop all tracks, and return the markers that a search of the whole frame finds."""
        self._tracks = []
        self._frame_shape = grey.shape
        self._change_detector = ChangeDetector(grey)
        detections = remove_duplicates(self._refine_detections(grey, self._detector.read_all(grey)))
        if not self._expected_ids or self._get_missing_ids(detections):
            detections += self._refine_detections(grey, self._detector.read_all(grey, [UPSCALED]))
        return remove_duplicates(detections)

    def _find_tracked_markers(self, grey: Image) -> list[MarkerDetection]:
        """Return the tracked markers that alignment finds, or else the detector near their predictions."""
        detections = []
        lost_tracks = []
        for track in self._tracks:
            if detection := self._align_track(grey, track):
                detections.append(detection)
            elif track.is_recent:
                lost_tracks.append(track)
        for settings in (FAST_SHARPENED, OPENCV_DEFAULT, UPSCALED if self._has_small_markers else SHARPENED):
            boxes = [
                track.predict_box(grey.shape) for track in lost_tracks if not track.find_match(detections)
            ]
            detections += self._refine_detections(grey, self._detector.read_boxes(grey, boxes, settings))
        return detections

    def _get_missing_ids(self, detections: list[MarkerDetection]) -> set[int]:
        return self._expected_ids - {detection.id for detection in detections}

    def _is_search_due(self, detections: list[MarkerDetection]) -> bool:
        """Return whether to search this frame for markers that are not among `detections`."""
        if not self._expected_ids:
            return True
        if not (missing_ids := self._get_missing_ids(detections)):
            return False
        previous_ids = {track.detection.id for track in self._tracks if track.age == 1}
        return self._frame_index % _FRAMES_PER_SEARCH == 0 or missing_ids <= previous_ids

    def _align_track(self, grey: Image, track: _Track) -> MarkerDetection | None:
        """Return the marker of `track` if it is at its predicted pose.

        A marker that is lost for longer may have stopped or moved on, so a guess is tried too.
        """
        previous = track.detection
        align_marker = self._aligner.align_marker
        if track.is_recent:
            return align_marker(grey, previous, track.velocity_x * track.age, track.velocity_y * track.age)
        if detection := align_marker(grey, previous):
            return detection
        if self._frame_index % 2 and track.speed_px > _MIN_MOVING_SPEED_PX:
            distance_px = (1 + self._frame_index % _GUESSED_DISTANCE_COUNT) * previous.side_px
            step_count = distance_px / track.speed_px
            return align_marker(grey, previous, track.velocity_x * step_count, track.velocity_y * step_count)
        return align_marker(grey, self._generate_pose_guess(previous))

    def _generate_pose_guess(self, previous: MarkerDetection) -> MarkerDetection:
        """Return the `previous` detection of a lost marker, rotated and shifted differently in each frame."""
        rotation = np.exp(1j * math.tau * self._frame_index / _GUESSED_HEADING_COUNT)
        shift = _GUESSED_SHIFTS[self._frame_index % len(_GUESSED_SHIFTS)] * previous.side_px
        centre = complex(previous.x_px, previous.y_px)
        corners = (previous.corners @ (1, 1j) - centre) * rotation + centre + shift
        return MarkerDetection.from_corners(previous.id, np.column_stack([corners.real, corners.imag]))

    def _refine_detections(self, grey: Image, detections: list[MarkerDetection]) -> list[MarkerDetection]:
        """Drop the `detections` of unexpected ids, and refine the others where alignment succeeds."""
        return [
            self._aligner.align_marker(grey, detection) or detection
            for detection in detections
            if not self._expected_ids or detection.id in self._expected_ids
        ]

    def _find_new_markers(
        self, grey: Image, detections: list[MarkerDetection], region: Box
    ) -> list[MarkerDetection]:
        """Return the markers where `region` changed other than under `detections`, and in the next tiles."""
        sides_px = sorted(track.detection.side_px for track in self._tracks) or [_DEFAULT_SIDE_PX]
        median_side_px = sides_px[len(sides_px) // 2]
        max_side_px = sides_px[-1]
        half_image = search_regions.reduce_resolution(grey, 2)
        cells = search_regions.reduce_resolution(half_image, CELL_PX // 2)
        changed = self._change_detector.detect_changes(cells, region)
        search_regions.fill_markers(changed, detections, _OWN_CHANGE_RADIUS, CELL_PX, value=0)
        boxes = search_regions.find_bounding_boxes(changed, _CHANGE_MARGIN * max_side_px, CELL_PX, grey.shape)
        area_px = sum((right - left) * (bottom - top) for left, top, right, bottom in boxes)
        if area_px > _FULL_SEARCH_FRACTION * grey.size:
            return self._detector.read_all(grey)
        if self._tracks and boxes:
            # A marker that is uncovered slowly changes few cells at once. Only expected ones are retried.
            eligible = changed if self._expected_ids else np.ones_like(changed)
            boxes = search_regions.select_textured_boxes(
                half_image, boxes, eligible, median_side_px, detections, grey.shape
            )
        settings = FAST_UPSCALED if self._has_small_markers else OPENCV_DEFAULT
        return self._detector.read_boxes(grey, boxes, settings) + self._scan_tiles(grey, region, max_side_px)

    def _scan_tiles(self, grey: Image, region: Box, side_px: float) -> list[MarkerDetection]:
        """Return the markers of up to `side_px` in the tiles of `region` that are due in this frame."""
        if self._expected_ids:
            tile_count = _FRAMES_PER_SEARCH  # one per frame, although most frames have no search
        elif self._frame_index % _FRAMES_PER_TILE == 0:
            tile_count = 1
        else:
            return []
        tiles = []
        for _ in range(tile_count):
            self._tile_index += 1
            tiles.append(search_regions.get_tile(self._tile_index, region, side_px, grey.shape))
        settings = FAST_UPSCALED if self._has_small_markers else FAST_SHARPENED
        return self._detector.read_boxes(grey, tiles, settings)

    def _update_tracks(self, detections: list[MarkerDetection]) -> None:
        """Continue the tracks with `detections`, age or drop the lost ones, and start tracks for the rest."""
        detected_ids = {detection.id for detection in detections}
        unmatched = defaultdict[int, list[MarkerDetection]](list)
        for detection in detections:
            unmatched[detection.id].append(detection)
        tracks = []
        for track in self._tracks:
            marker_id = track.detection.id
            if match := track.find_match(unmatched[marker_id]):
                unmatched[marker_id] = [other for other in unmatched[marker_id] if other is not match]
                tracks.append(track.advance_to(match))
            elif track.is_recent:
                tracks.append(track._replace(age=track.age + 1))
            elif self._expected_ids and marker_id not in detected_ids:  # it may be stationary and occluded
                tracks.append(track)
        self._tracks = tracks + [_Track(detection) for group in unmatched.values() for detection in group]
