"""Collects views of a calibration board from photos or video frames, and stores their corners."""

import mimetypes
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated, NamedTuple

import cv2
import numpy as np
from PIL import ExifTags
from PIL import Image as pillow
from pydantic import Field

from messor.calibration.data.boards import MIN_CORNER_COUNT, Charuco, Chessboard, Corners
from messor.core.angles import Floats
from messor.core.config import Settings
from messor.core.errors import InputError
from messor.core.files import read_json, write_json
from messor.hardware.rig.vision_config import Pixels
from messor.hardware.vision.video_reader import MAX_PIXELS, Frame, disable_opencv_logging, to_grey

MAX_VIDEO_VIEW_COUNT = 25
MAX_PHOTO_COUNT = 300
CORNERS_FORMAT = "messor-board-corners"
CORNERS_VERSION = 1
# Changes of the board's bounding box, as fractions of the image's width.
_MAX_STILL_MOTION = 0.003
_MIN_NEW_VIEW_DISTANCE = 0.06
_UPRIGHT_ORIENTATION = 1

type Board = Chessboard | Charuco


class BoardView(NamedTuple):
    """The result of searching one image for the board."""

    name: str
    size_px: tuple[int, int]  # (0, 0) if the file could not be decoded
    corners: Corners | None


class _StoredView(Settings):
    name: str
    width_px: Pixels
    height_px: Pixels
    corners: list[Annotated[list[float], Field(min_length=4, max_length=4)]] = Field(
        min_length=MIN_CORNER_COUNT
    )
    """For each corner, x and y on the board in cm, then x and y in the image in px."""


class _StoredViews(Settings):
    views: list[_StoredView] = Field(max_length=MAX_PHOTO_COUNT)


def detect_in_photos(directory: Path, board: Board) -> list[BoardView]:
    """Return a view for each image or video file in `directory`. Of an animation, the first frame is used.

    A lens belongs to the sensor, so EXIF rotation is applied only if all photos of the board share it.
    Raises InputError unless there are 1 to MAX_PHOTO_COUNT such files.
    """
    disable_opencv_logging()
    try:
        paths = [path for path in sorted(directory.iterdir()) if _is_media_file(path)]
    except OSError as error:
        raise InputError(f"Cannot read {directory}: {error.strerror}.") from error
    if not 0 < len(paths) <= MAX_PHOTO_COUNT:
        raise InputError(f"{directory} holds {len(paths)} photos; expected 1 to {MAX_PHOTO_COUNT}.")
    views = [_detect_in_photo(path, board, cv2.IMREAD_IGNORE_ORIENTATION) for path in paths]
    orientations = {_read_orientation(path) for path, view in zip(paths, views, strict=True) if view.corners}
    if len(orientations) == 1 and orientations != {_UPRIGHT_ORIENTATION}:
        return [_detect_in_photo(path, board, 0) for path in paths]
    return views


def detect_in_frames(frames: Iterable[Frame], board: Board) -> Iterator[BoardView]:
    """Yield up to MAX_VIDEO_VIEW_COUNT views in which the board is still and at a new position."""
    used_boxes: list[Floats] = []
    previous_box = np.full(4, np.inf)
    for frame in frames:
        height_px, width_px, _ = frame.image.shape
        if not (corners := board.find_corners(to_grey(frame.image), skip_unlikely=True)):
            continue
        pixels = corners.pixels.astype(float) / width_px
        box = np.concatenate([pixels.min(axis=0), pixels.max(axis=0)])
        is_still = np.abs(box - previous_box).max() < _MAX_STILL_MOTION
        previous_box = box
        if is_still and all(np.abs(box - used).max() > _MIN_NEW_VIEW_DISTANCE for used in used_boxes):
            used_boxes.append(box)
            yield BoardView(f"{frame.time_s:.2f} s", (width_px, height_px), corners)
            if len(used_boxes) == MAX_VIDEO_VIEW_COUNT:
                return


def save_views(views: Iterable[BoardView], path: Path) -> None:
    """Write the corners of those `views` that have any to the JSON file `path`."""
    view_dicts = [
        {
            "name": name,
            "width_px": width_px,
            "height_px": height_px,
            "corners": np.hstack([corners.board_cm[:, :2], corners.pixels]).tolist(),
        }
        for name, (width_px, height_px), corners in views
        if corners
    ]
    write_json(path, CORNERS_FORMAT, CORNERS_VERSION, {"views": view_dicts})


def load_views(path: Path) -> list[BoardView]:
    """Read a file from `save_views`. Raises InputError if it is invalid."""
    views: dict[str, BoardView] = {}
    for stored in _StoredViews.validate_dict(read_json(path, CORNERS_FORMAT, CORNERS_VERSION), path).views:
        if stored.name in views:
            raise InputError(f"{path}: two views have the name {stored.name!r}. Rename one.")
        board_cm, pixels = np.hsplit(np.array(stored.corners, np.float32), 2)
        corners = Corners(np.pad(board_cm, [(0, 0), (0, 1)]), pixels.copy())
        views[stored.name] = BoardView(stored.name, (stored.width_px, stored.height_px), corners)
    return list(views.values())


def _is_media_file(path: Path) -> bool:
    """Return whether `path` is a file that is not hidden and has the suffix of a raster image or a video."""
    media_type = mimetypes.guess_file_type(path)[0] or ""
    if path.name.startswith(".") or not path.is_file() or media_type == "image/svg+xml":
        return False
    has_image_suffix = cv2.haveImageWriter(f"image{path.suffix}") or path.suffix.lower() == ".jfif"
    return has_image_suffix or media_type.startswith(("image/", "video/"))


def _read_orientation(path: Path) -> int:
    """Return the EXIF orientation of a photo. A format that Pillow does not know has none."""
    try:
        with warnings.catch_warnings(action="ignore"), pillow.open(path) as image:
            return image.getexif().get(ExifTags.Base.Orientation) or _UPRIGHT_ORIENTATION
    except OSError, SyntaxError:  # Pillow raises SyntaxError for malformed EXIF data
        return _UPRIGHT_ORIENTATION


def _detect_in_photo(path: Path, board: Board, read_flags: int) -> BoardView:
    """Decode `path` with OpenCV's `read_flags`, and search it for `board`."""
    try:
        # Unlike imread, this accepts any characters in a path on Windows. It maps a large video lazily.
        image = cv2.imdecode(np.memmap(path, np.uint8, "r"), cv2.IMREAD_GRAYSCALE | read_flags)
    except OSError, ValueError, cv2.error:
        image = None
    if image is None:
        return BoardView(path.name, (0, 0), None)
    if image.size > MAX_PIXELS:
        raise InputError(f"{path} is over the limit of {MAX_PIXELS // 10**6} megapixels. Remove it.")
    height_px, width_px = image.shape
    return BoardView(path.name, (width_px, height_px), board.find_corners(np.asarray(image, np.uint8)))
