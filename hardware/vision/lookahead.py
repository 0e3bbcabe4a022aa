"""Tracks a recording, in which later frames can supply the corner markers that earlier ones lack."""

import copy
import math
from collections.abc import Iterable, Iterator

from messor.core.angles import Floats
from messor.hardware.vision.corners import CornerTracker
from messor.hardware.vision.tracker import Tracker, create_marker_tracker
from messor.hardware.vision.video_reader import Frame, to_grey


def track_frames(
    tracker: Tracker, frames: Iterable[Frame], second_pass: Iterable[Frame] = ()
) -> Iterator[tuple[float, Floats]]:
    """Yield the time and the poses of each of `frames`.

    `second_pass` has the same frames, or none if the camera is live. It is read only while `tracker` has no
    view, up to the frame that completes the corners. Earlier frames get that view if the camera was still.
    """
    indexed_frames = enumerate(second_pass)
    future_corners: CornerTracker | None = None
    start_index = 0.0
    end_index = -1.0
    for index, (time_s, image) in enumerate(frames):
        poses = tracker.process_frame(image)
        if index > end_index and tracker.corners.missing_ids:
            future_corners = copy.copy(tracker.corners)
            start_index, end_index = _find_next_view(tracker, future_corners, index, indexed_frames)
        if future_corners and index == start_index:
            tracker.corners.copy_view_from(future_corners)
            poses = tracker.locate_bodies(image)
        yield time_s, poses


def _find_next_view(
    tracker: Tracker, corners: CornerTracker, current_index: int, indexed_frames: Iterator[tuple[int, Frame]]
) -> tuple[float, float]:
    """Advance `corners` until it has a view.

    Returns the indices of the first frame to which that view applies and of the frame that completed it,
    which are infinite if there is none.
    """
    marker_tracker = create_marker_tracker(tracker.rig)
    start_index = current_index
    for index, frame in indexed_frames:
        if index <= current_index:
            continue
        grey = to_grey(frame.image)
        move_count = corners.move_count
        corners.process_frame(grey, marker_tracker.find_markers(grey))
        if corners.move_count > move_count:
            start_index = index
        if corners.view:
            return start_index, index
    return math.inf, math.inf
