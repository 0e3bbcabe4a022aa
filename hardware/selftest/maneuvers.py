"""Runs one maneuver per robot under the overhead camera, before the robots' markers are known."""

import math
import threading
from collections.abc import Generator, Sequence

import numpy as np

from messor.core.angles import Floats
from messor.hardware.fleet.open_loop import STOP, OpenLoopLog, run_policy
from messor.hardware.rig.session import RigSession
from messor.hardware.selftest.obstacles import Obstacles
from messor.hardware.vision.tracker import compute_marker_poses
from messor.hardware.vision.tracker_thread import MAX_POSE_AGE_S, TrackedFrame, TrackerThread
from messor.sim.teams.arena_geometry import compute_half_plane_distances

# Yields the left and right fractions of the top speed for each control period.
type Maneuver[Result] = Generator[Floats, None, Result]

_COUNTING_TIMEOUT_S = 2.0
_SETTLING_S = 0.4  # after a command has arrived: for the wheels to stop, and for the camera's latency


class MarkerMonitor:
    """The poses of all markers in the arena that belong to no corner or token.

    The rig of `tracker_thread` must assign no markers to robots, so that its tracker reports all of them.
    """

    def __init__(self, session: RigSession, tracker_thread: TrackerThread) -> None:
        self.session = session
        self._tracker_thread = tracker_thread
        rig = session.rig
        self._robot_count = len(rig.robots)
        self._ignored_markers = {*rig.markers.corners, *rig.body_markers[self._robot_count :]}
        self._geometry = rig.required_arena.geometry
        self.size_cm = np.array(rig.required_arena.size_cm)
        self.token_radii_cm = np.array([rig.tokens[name].diameter_cm / 2 for name in rig.token_names])
        self.poses: dict[int, Floats] = {}  # the latest, by marker
        self.frames: list[dict[int, Floats]] = []  # of the latest run
        self.origin_s = 0.0  # of the latest run, on the session's clock
        self._last_seen_s: dict[int, float] = {}

    def get_time_s(self) -> float:
        return self.session.clock.now()

    def get_age_s(self, marker: int) -> float:
        """Return the time since `marker` was last seen."""
        return self.get_time_s() - self._last_seen_s[marker]

    def detect_markers(self) -> dict[int, Floats]:
        """Return the poses in the tracker's latest frame, by marker."""
        tracker = self._tracker_thread.tracker
        view = tracker.view
        if view is None:
            return {}
        detections = [
            detection for detection in tracker.detections if detection.id not in self._ignored_markers
        ]
        poses = compute_marker_poses(
            view, detections, np.full(len(detections), self.session.rig.robot_height_cm)
        )
        return {
            detection.id: pose
            for detection, pose in zip(detections, poses, strict=True)
            if compute_half_plane_distances(self._geometry.walls, pose[:2]).min() > 0
        }

    def count_markers(self) -> int:
        """Return the largest number of markers in one frame, waiting briefly for one per robot."""
        deadline_s = self.get_time_s() + _COUNTING_TIMEOUT_S
        marker_count = len(self.detect_markers())
        while marker_count < self._robot_count and self.get_time_s() < deadline_s:
            self.session.clock.sleep(1 / self.session.rig.required_camera.rate_hz)
            marker_count = max(marker_count, len(self.detect_markers()))
        return marker_count

    def get_obstacles(self, robot_paths_cm: Sequence[Sequence[Floats]]) -> Obstacles:
        """Return the walls, obstacles and tokens, and robots on the given paths, each a start and an end."""
        tokens_cm = self._tracker_thread.last_poses[self._robot_count :, :2]
        tokens = np.column_stack([tokens_cm, tokens_cm, self.token_radii_cm])[np.isfinite(tokens_cm[:, 0])]
        radii_cm = np.full(len(robot_paths_cm), self.session.rig.robot.body.radius_cm)
        robots = np.column_stack([np.reshape(robot_paths_cm, (-1, 4)), radii_cm])
        capsules = np.vstack([robots, tokens, self._geometry.capsules])
        return Obstacles(self.size_cm, self._geometry.walls, capsules, len(robots))

    def wait_until_settled(self) -> Maneuver[None]:
        """Stand still until a frame shows the robot at rest, or until that frame is overdue."""
        settled_s = self.get_time_s() + self.session.rig.robot.command_delay_s + _SETTLING_S
        yield STOP
        while (
            self._tracker_thread.last_frame_s < settled_s
            and self.get_time_s() < settled_s + 2 * MAX_POSE_AGE_S
        ):
            yield STOP

    def run(self, maneuvers: Sequence[Maneuver[None]], timeout_s: float) -> OpenLoopLog:
        """Run one maneuver per robot until all have ended, and return the recording.

        No two maneuvers execute at once, so they may share state. All wait while the camera is silent.
        """
        lock = threading.Lock()
        running_indices = set(range(len(maneuvers)))
        self.frames = []

        def get_speeds(robot_index: int, _step: int) -> Floats:
            """Advance the robot's maneuver. Return STOP if it has ended or the last frame is too old."""
            with lock:
                if not self.frames or self.get_time_s() - self._tracker_thread.last_frame_s > MAX_POSE_AGE_S:
                    return STOP
                speeds = next(maneuvers[robot_index], None)
            if speeds is None:
                running_indices.discard(robot_index)
                return STOP
            return speeds

        def record_frame(time_s: float, tracked_frame: TrackedFrame) -> None:
            """Store the frame's marker poses, and the time at which each marker was last seen."""
            poses = self.detect_markers()
            with lock:
                self.origin_s = tracked_frame.frame.time_s - time_s
                self.frames.append(poses)
                self.poses = self.poses | poses
                self._last_seen_s |= dict.fromkeys(poses, tracked_frame.frame.time_s)

        step_count = math.ceil(timeout_s / self.session.rig.robot.control_period_s)
        return run_policy(
            self.session,
            self._tracker_thread,
            get_speeds,
            step_count,
            record_frame,
            lambda: not running_indices,
        )
