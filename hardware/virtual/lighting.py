"""Shadows and glare in the virtual camera's frames."""

import math

import cv2
import numpy as np

from messor.core.polygons import make_disc_polygon, transform_points
from messor.hardware.rig.config import Rig
from messor.hardware.virtual.clutter import Projection
from messor.hardware.virtual.conditions import ImageConditions
from messor.hardware.vision.video_reader import Image
from messor.hardware.vision.view import Points

_SHADOW_GAINS = np.array([0.56, 0.5, 0.46])  # blue, green and red; the remaining light is bluish
_BODY_SHADOW_LENGTH = 0.7  # in heights of the body
_BODY_SHADOW_GAIN = 0.6
_WINDOW_PENUMBRA = 0.003  # like the next, in sides of the arena
_PERSON_PENUMBRA = 0.015
_PERSON_PERIOD_S = 8.0
_GLARE_COUNT = 3
_GLARE_PEAK_LEVELS = (100, 190)  # added grey levels, which saturate white paper
_GLARE_SIGMAS = (0.03, 0.07)  # in sides of the arena


class Lighting:
    """Applies the shadows and glare of `conditions` to frames of `shape`, and does nothing without them."""

    def __init__(
        self, rig: Rig, conditions: ImageConditions, project: Projection, shape: tuple[int, int], seed: int
    ) -> None:
        self._conditions = conditions
        self._project = project
        self._shape = shape
        self._size_cm = np.array(rig.required_arena.size_cm)
        self._side_cm = rig.required_arena.side_cm
        ends_px = project(np.array([(0, 0), (self._side_cm, 0)]), 0.0)
        self._side_px = math.dist(*ends_px)
        rng = np.random.default_rng([seed, 1])
        self._light_angle_rad = rng.uniform(0, math.tau)
        self._person_phase_rad = rng.uniform(0, math.tau)
        window_pose = np.array([*rng.uniform(0.2, 0.8, 2) * self._size_cm, self._light_angle_rad])
        if conditions.shadows:
            bar_cm = self._side_cm * np.array([(-0.7, -0.04), (0.7, -0.04), (0.7, 0.04), (-0.7, 0.04)])
            self._window_gains = self._create_shadow(transform_points(bar_cm, window_pose), _WINDOW_PENUMBRA)
            person_cm = self._side_cm * make_disc_polygon(1.0) * (0.15, 0.35) + self._size_cm / 2
            self._person_gains = self._create_shadow(person_cm, _PERSON_PENUMBRA)
        if conditions.glare:
            centres_cm = rng.random((_GLARE_COUNT, 2)) * self._size_cm
            centres_cm[0, 1] = rig.required_arena.home_cm
            self._glare = self._create_glare(centres_cm, rng)

    def cast_body_shadows(self, image: Image, outlines_px: Points, heights_px: Points) -> None:
        """Darken the floor beside bodies with `outlines_px` (bodies, points, 2) and `heights_px`."""
        if not self._conditions.shadows:
            return
        direction = np.array([math.cos(self._light_angle_rad), math.sin(self._light_angle_rad)])
        for outline_px, height_px in zip(outlines_px, heights_px, strict=True):
            points = np.vstack([outline_px, outline_px + _BODY_SHADOW_LENGTH * height_px * direction])
            origin = np.maximum(points.min(axis=0) - 3, 0).astype(int)
            right, bottom = np.maximum(points.max(axis=0) + 4, 0).astype(int)
            if (patch := image[origin[1] : bottom, origin[0] : right]).size:
                gains = np.full(patch.shape, 255, np.uint8)
                hull = cv2.convexHull((points - origin).astype(np.int32))
                cv2.fillConvexPoly(gains, hull, [255 * _BODY_SHADOW_GAIN] * 3)
                cv2.multiply(patch, cv2.blur(gains, (5, 5)), patch, 1 / 255)

    def apply_to_image(self, image: Image, time_s: float) -> None:
        """Apply the shadows and the glare that fall on the floor and on the bodies alike."""
        if self._conditions.shadows:
            cv2.multiply(image, self._window_gains, image, 1 / 255)
            phase_rad = self._person_phase_rad + math.tau * time_s / _PERSON_PERIOD_S
            shift_px = round(0.55 * self._side_px * math.sin(phase_rad))
            width_px = self._shape[1] - abs(shift_px)
            patch = image[:, max(shift_px, 0) :][:, :width_px]
            cv2.multiply(patch, self._person_gains[:, max(-shift_px, 0) :][:, :width_px], patch, 1 / 255)
        if self._conditions.glare:
            cv2.add(image, self._glare, image)

    def _create_shadow(self, outline_cm: Points, penumbra: float) -> Image:
        """Return gains (height, width, 3), where 255 is full light."""
        gains = np.full((*self._shape, 3), 255, np.uint8)
        outline_px = self._project(outline_cm, 0.0).astype(np.int32)
        cv2.fillPoly(gains, [outline_px], (255 * _SHADOW_GAINS).tolist())
        size_px = 2 * round(2 * penumbra * self._side_px) + 1
        return np.asarray(cv2.blur(gains, (size_px, size_px)), np.uint8)

    def _create_glare(self, centres_cm: Points, rng: np.random.Generator) -> Image:
        """Return the grey levels (height, width, 3) that the reflections add."""
        levels = np.zeros(self._shape, np.float32)
        for centre_px in self._project(centres_cm, 0.0):
            sigmas_px = rng.uniform(*_GLARE_SIGMAS, 2) * self._side_px
            x_profile, y_profile = (
                np.exp(-(((np.arange(length) - centre) / sigma) ** 2) / 2).astype(np.float32)
                for length, centre, sigma in zip(self._shape[::-1], centre_px, sigmas_px, strict=True)
            )
            np.maximum(levels, np.outer(y_profile, x_profile * rng.uniform(*_GLARE_PEAK_LEVELS)), out=levels)
        return levels.astype(np.uint8)[..., None].repeat(3, axis=2)
