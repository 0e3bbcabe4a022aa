"""Implements `messor track`. track_rig.py has the tracking in a rig's arena."""

import itertools
import math
from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from messor.commands.console import format_count, print_message
from messor.commands.progress import show_progress
from messor.commands.rig_session import load_filmed_rig
from messor.core.errors import HardwareError, InputError
from messor.core.files import write_rows
from messor.core.outputs import check_output_file
from messor.core.signals import catch_interrupts
from messor.hardware.rig.planning import adapt_task_to_rig
from messor.hardware.rig.vision_config import CameraConfig
from messor.hardware.trials.paths import VIDEO_NAME, is_trial
from messor.hardware.vision.camera import LiveCamera, is_live, strip_credentials
from messor.hardware.vision.marker_detector import infer_dictionary, normalize_dictionary_name
from messor.hardware.vision.marker_tracker import MarkerTracker
from messor.hardware.vision.video_reader import Frame, VideoReader, to_grey

_MARKER_COLUMNS = ("frame", "time_s", "id", "x_px", "y_px", "heading_rad")
_MAX_FAILED_READ_COUNT = 20
_MAX_LISTED_ID_COUNT = 40
# A video's header may overstate its frame count by this much without being truncated.
_MIN_READABLE_FRACTION = 0.98
_FRAME_COUNT_TOLERANCE = 2


def track_source(
    source: str, output_path: Path, rig_name: str | None, dictionary: str | None, duration_s: float | None
) -> None:
    """Write the markers in `source` to `output_path`, or with a rig or a trial the poses of its bodies."""
    dictionary = dictionary and normalize_dictionary_name(dictionary)
    rig = load_filmed_rig(rig_name) if rig_name else None
    task = None
    if is_trial(source):
        from messor.hardware.trials.database import RecordedTrial

        trial = RecordedTrial(Path(source))
        task, rig = adapt_task_to_rig(trial.task, rig or trial.rig)
        source = str(trial.directory / VIDEO_NAME)
    check_output_file(output_path, [source, rig_name] if rig_name else [source])
    if rig and dictionary:
        rig = rig.model_copy(update={"markers": rig.markers.model_copy(update={"dictionary": dictionary})})
    with closing(open_frames(source, rig.required_camera if rig else None)) as frames:
        selected_frames = itertools.takewhile(lambda frame: frame.time_s <= (duration_s or math.inf), frames)
        if rig:
            from messor.commands.track_rig import track_bodies

            second_pass = VideoReader(Path(source)) if Path(source).is_file() else ()
            track_bodies(selected_frames, second_pass, rig, task, output_path)
        else:
            _track_markers(selected_frames, strip_credentials(source), dictionary, output_path)


def open_frames(source: str, camera_config: CameraConfig | None = None) -> Generator[Frame]:
    """Return the frames of a file, or of a live camera that is opened with `camera_config`."""
    if not is_live(source) or Path(source).is_file():
        return _read_file_frames(Path(source))
    if camera_config:
        return _read_live_frames(LiveCamera.from_config(camera_config.model_copy(update={"source": source})))
    return _read_live_frames(LiveCamera(source))


def _track_markers(frames: Iterator[Frame], source: str, dictionary: str | None, output_path: Path) -> None:
    """Write the pixel pose of every marker in `frames`, and print how often each id was detected."""
    first_frame = next(frames)
    tracker = MarkerTracker(dictionary or _infer_dictionary(first_frame, source))
    detection_counts = Counter[int]()
    frame_count = 0

    def generate_rows() -> Iterator[tuple[Any, ...]]:
        nonlocal frame_count
        for frame_index, frame in enumerate(itertools.chain([first_frame], frames)):
            frame_count += 1
            time_s = round(frame.time_s, 4)
            for marker_id, x, y, heading, *_ in tracker.find_markers(to_grey(frame.image)):
                yield frame_index, time_s, marker_id, round(x, 2), round(y, 2), round(heading, 4)
                detection_counts[marker_id] += 1

    write_rows(output_path, _MARKER_COLUMNS, generate_rows())
    entries = [f"{marker_id} ({count:,})" for marker_id, count in sorted(detection_counts.items())]
    if len(entries) > _MAX_LISTED_ID_COUNT:
        entries[_MAX_LISTED_ID_COUNT:] = ["..."]
    print(
        f"Wrote {output_path}: {format_count(frame_count, 'frame')}. "
        f"Ids, with their sightings: {', '.join(entries) or 'none'}"
    )


def _infer_dictionary(frame: Frame, source: str) -> str:
    """Return and print the dictionary of the markers in `frame`. Raises InputError if it shows none."""
    dictionary = infer_dictionary(to_grey(frame.image))
    if not dictionary:
        raise InputError(
            f"The first frame of {source} shows no marker that tells the dictionary. Give --dictionary."
        )
    print_message(f"The markers look like {dictionary}. If they are not, give --dictionary.")
    return dictionary


def _read_file_frames(path: Path) -> Generator[Frame]:
    """Yield the frames of a video or an image with a progress bar, and warn if the file seems truncated."""
    reader = VideoReader(path)
    frame_count = 0
    with show_progress("Frame", reader.declared_frame_count) as update_progress:
        for frame_count, frame in enumerate(reader, 1):
            yield frame
            update_progress(frame_count)
    if frame_count < _MIN_READABLE_FRACTION * reader.declared_frame_count - _FRAME_COUNT_TOLERANCE:
        print_message(
            f"{path} claims about {reader.declared_frame_count:,} frames, but only {frame_count:,} could be "
            "read. It may be cut short."
        )


def _read_live_frames(camera: LiveCamera) -> Generator[Frame]:
    """Yield frames, timed from the first, until Ctrl-C or until the camera stops sending.

    Neither ending raises, so that the caller still writes its table. Raises HardwareError if no frame came.
    """
    start_time_s = None
    failed_read_count = 0
    print_message("The camera is live. Ctrl-C ends it.")
    with closing(camera), catch_interrupts() as interrupt_event:
        while not interrupt_event.is_set() and failed_read_count < _MAX_FAILED_READ_COUNT:
            if frame := camera.read():
                failed_read_count = 0
                start_time_s = start_time_s or frame.time_s
                yield frame._replace(time_s=frame.time_s - start_time_s)
            else:
                failed_read_count += 1
    if start_time_s is None:
        raise HardwareError("The camera sent no picture.")
    if failed_read_count >= _MAX_FAILED_READ_COUNT:
        print_message("The camera has stopped sending.")
