"""Prints the table of tracking and trials in docs/speed.md. It needs ten minutes on an idle host.

python benchmarks/trials.py [finder] [lock_step] [live] [memory]
"""

import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import av
import cv2
import numpy as np
import tomlkit
from harness import MESSOR_COMMAND, print_header, print_row, run_messor

from messor.hardware.trials.database import RecordedTrial
from messor.hardware.vision.marker_detector import get_dictionary
from messor.hardware.vision.marker_tracker import MarkerTracker
from messor.hardware.vision.video_reader import VideoReader, to_grey

DICTIONARY = "4X4_50"
MARKER_COUNT = 20  # four corners, ten robots and six tokens
LOOPED_FRAME_RATE_HZ = 10
EVOLVE_OPTIONS = (
    "--set=robot.body.friction=0.2",
    "--set=selection.method=truncation",
    "--set=evolution.trials=2",
    "--generations=20",
)


def write_virtual_rig(directory: Path, **options: object) -> Path:
    """Write a rig file whose table `virtual` has `options`, and return its path."""
    path = directory / "virtual.toml"
    path.write_text(tomlkit.dumps({"virtual": options}))
    return path


def measure_marker_tracker(controller_path: Path, directory: Path) -> None:
    """Print the speed and the recall of MarkerTracker, without expected ids, and of OpenCV's detector."""
    rig_path = write_virtual_rig(directory, hand=True, token_markers=True, rate_hz=30)
    run_messor("trial", controller_path, "--rig", rig_path, "--seconds=24", "--out", directory)
    video_path = directory / "video.mkv"
    cv2.setNumThreads(1)
    first_frame = next(iter(VideoReader(video_path)))
    MarkerTracker(DICTIONARY).find_markers(to_grey(first_frame.image))  # loads the compiled code
    tracker = MarkerTracker(DICTIONARY)
    opencv_detector = cv2.aruco.ArucoDetector(get_dictionary(DICTIONARY))
    detectors = (
        lambda grey: [detection.id for detection in tracker.find_markers(grey)],
        lambda grey: opencv_detector.detectMarkers(grey)[1],
    )
    cpu_s = np.zeros(len(detectors))
    detection_counts = np.zeros(len(detectors))
    frame_count = 0
    for frame in VideoReader(video_path):
        grey = to_grey(frame.image)
        frame_count += 1
        for index, detect_ids in enumerate(detectors):
            start_s = time.thread_time()
            ids = detect_ids(grey)
            cpu_s[index] += time.thread_time() - start_s
            detection_counts[index] += len(set(np.ravel(ids)) & set(range(MARKER_COUNT)))
    rate, opencv_rate = frame_count / cpu_s
    recall, opencv_recall = detection_counts / (MARKER_COUNT * frame_count)
    print_row(
        "Frames per CPU second", f"{rate:.0f}, and OpenCV {opencv_rate:.0f}: {rate / opencv_rate:.1f} times"
    )
    print_row("Markers read, hidden ones included", f"{recall:.1%}, and OpenCV {opencv_recall:.1%}")


def measure_lock_step_trial(controller_path: Path, directory: Path) -> None:
    """Print the wall times of flashing virtual robots and of a full trial in simulated time."""
    flash_cost = run_messor("flash", controller_path, "--rig=virtual")
    trial_cost = run_messor("trial", controller_path, "--rig=virtual", "--flashed", "--out", directory)
    size_mb = (directory / "video.mkv").stat().st_size / 1e6
    print_row(
        "`flash`, then a `trial` of 180 s in lock-step",
        f"{flash_cost.wall_s:.1f} s and {trial_cost.wall_s:.1f} s; {size_mb:.0f} MB of video",
    )


def measure_live_trial(controller_path: Path, directory: Path) -> None:
    """Print the rates of a real-time trial, whose virtual arena is another process on the same cores."""
    command = [*MESSOR_COMMAND, "rig", "serve", "alice", "--experiment=individual", "--out", directory]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
        try:
            server.stdout.readline()
            run_messor(
                "trial", controller_path, "--rig", directory / "rig.toml", "--seconds=30", "--out", directory
            )
        finally:
            server.send_signal(signal.SIGTERM)
    trial = RecordedTrial(directory)
    min_rate_hz = min(link["rate_hz"] for link in trial.metadata["health"])
    frame_rate_hz = (len(trial.times) - 2) / (trial.times[-1] - trial.times[1])
    print_row(
        "A tethered trial, live",
        f"{frame_rate_hz:.1f} frames a second, robots at {min_rate_hz:.1f} Hz, {len(trial.marks)} marks",
    )


def write_looped_video(source_path: Path, output_path: Path, duration_s: int) -> None:
    """Write a video of `duration_s` that plays the source forward and backward, without re-encoding."""
    with av.open(source_path) as source, av.open(output_path, "w") as output:
        stream = output.add_stream_from_template(source.streams[0])
        jpegs = [bytes(packet) for packet in source.demux() if packet.size]
        jpegs += jpegs[::-1]
        for frame_index in range(duration_s * LOOPED_FRAME_RATE_HZ):
            packet = av.Packet(jpegs[frame_index % len(jpegs)])
            packet.stream = stream
            packet.time_base = source.streams[0].time_base  # milliseconds
            packet.pts = packet.dts = 1000 * frame_index // LOOPED_FRAME_RATE_HZ
            output.mux(packet)


def measure_tracking_memory(controller_path: Path, directory: Path) -> None:
    """Print the peak memory of `messor track --rig` on a short and a long video of 600 rows."""
    virtual_rig_path = write_virtual_rig(directory, height_px=600)
    options = ("--set=arena.side_cm=28", "--set=team.size=5", "--seconds=10")
    run_messor("trial", controller_path, "--rig", virtual_rig_path, *options, "--out", directory)
    rig_path = directory / "rig.toml"
    rig_path.write_text(tomlkit.dumps(RecordedTrial(directory).metadata["rig"]))
    peaks_mb = []
    for duration_s in (180, 3600):
        write_looped_video(directory / "video.mkv", directory / "long.mkv", duration_s)
        output_path = directory / f"poses{duration_s}.csv"
        peaks_mb.append(
            run_messor("track", directory / "long.mkv", "--rig", rig_path, "--out", output_path).peak_mb
        )
    print_row(
        "Peak memory of `track --rig`", "{:.0f} MB for 3 minutes, and {:.0f} MB for an hour".format(*peaks_mb)
    )


MEASUREMENTS = {
    "finder": measure_marker_tracker,
    "lock_step": measure_lock_step_trial,
    "live": measure_live_trial,
    "memory": measure_tracking_memory,
}


def main() -> None:
    print_header("Tracking and trials", "Measured")
    with tempfile.TemporaryDirectory() as directory:
        run_messor("evolve", "individual", *EVOLVE_OPTIONS, "--out", directory)
        for name in sys.argv[1:] or MEASUREMENTS:
            Path(directory, name).mkdir()
            MEASUREMENTS[name](Path(directory, "best.json"), Path(directory, name))


if __name__ == "__main__":
    main()
