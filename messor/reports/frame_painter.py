"""Paints single frames of a scene as images."""

import itertools

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from messor.core.angles import Floats
from messor.core.polygons import make_disc_polygon, transform_points
from messor.reports.scene import SIGNAL_COLOUR, SIGNAL_RADIUS_FACTOR, Scene, create_scene_from_recording
from messor.sim.teams.recording import Recording
from messor.sim.teams.task import TeamTask

_LONG_SIDE_PX = 720
_MIN_SIDE_PX = 16
_WHITE = 255
# OpenCV takes subpixel coordinates as fixed-point numbers.
_FRACTION_BITS = 4


class FramePainter:
    """Paints the frames of `scene` as (height, width, 3) BGR images, whose dimensions are even."""

    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        size_cm = np.ptp(scene.arena.bounds_cm, axis=0)
        self._px_per_cm = _LONG_SIDE_PX / size_cm.max()
        width_px, height_px = (max(_MIN_SIDE_PX, 2 * round(side * self._px_per_cm / 2)) for side in size_cm)
        self._background = np.full((height_px, width_px, 3), _WHITE, np.uint8)
        for shape in scene.arena.shapes:
            _fill_polygon(self._background, self._to_fixed_point(shape.outline), shape.colour)
        self._halo = make_disc_polygon(SIGNAL_RADIUS_FACTOR * scene.robot_radius_cm)
        # The vertices of all shapes are transformed in one call, since NumPy's overhead exceeds their work.
        vertex_counts = [len(shape.outline) for shape in scene.shapes]
        self._vertices = np.concatenate([shape.outline for shape in scene.shapes])[:, None]
        self._vertex_bodies = np.repeat([shape.body for shape in scene.shapes], vertex_counts)
        self._shape_bounds = list(itertools.pairwise(np.cumsum([0, *vertex_counts]).tolist()))

    def paint_frame(self, frame_index: int) -> NDArray[np.uint8]:
        """Return the image of one frame. A robot whose signal is on has a halo."""
        image = self._background.copy()
        poses = self._scene.poses[frame_index]
        is_present = ~np.isnan(poses).any(axis=1)
        poses = np.nan_to_num(poses)
        for robot in np.flatnonzero(self._scene.get_signal_bits(frame_index)):
            if is_present[robot]:
                halo = self._to_fixed_point(transform_points(self._halo, poses[robot]))
                _fill_polygon(image, halo, SIGNAL_COLOUR)
        vertices = self._to_fixed_point(transform_points(self._vertices, poses[self._vertex_bodies])[:, 0])
        for shape, (start, end) in zip(self._scene.shapes, self._shape_bounds, strict=True):
            if is_present[shape.body]:
                _fill_polygon(image, vertices[start:end], shape.colour)
        return image

    def _to_fixed_point(self, vertices_cm: Floats) -> NDArray[np.int32]:
        """Convert (vertices, 2) coordinates in the box frame to OpenCV's subpixel coordinates."""
        vertices_px = (vertices_cm - self._scene.arena.bounds_cm[0]) * (self._px_per_cm, -self._px_per_cm)
        vertices_px[:, 1] += len(self._background)
        return np.round(vertices_px * 2**_FRACTION_BITS).astype(np.int32)


def _fill_polygon(image: NDArray[np.uint8], vertices: NDArray[np.int32], hex_colour: str) -> None:
    """Fill the convex polygon with the fixed-point `vertices`."""
    colour = tuple(bytes.fromhex(hex_colour.removeprefix("#"))[::-1])
    cv2.fillConvexPoly(image, vertices, colour, cv2.LINE_AA, _FRACTION_BITS)


def render_poses(task: TeamTask, poses: ArrayLike, patch_shades: Floats | None = None) -> NDArray[np.uint8]:
    """Return a (height, width, 3) RGB image of the (bodies, 3) `poses` in the box frame, NaN if absent."""
    never_delivered = np.full(len(task.token_names), np.nan)
    recording = Recording(
        task, np.zeros(1), np.array([poses], np.float32), never_delivered, None, patch_shades
    )
    return FramePainter(create_scene_from_recording(recording)).paint_frame(0)[..., ::-1].copy()
