"""Draws stains and coloured objects on the virtual arena's floor and around it."""

from collections.abc import Callable

import cv2
import numpy as np

from messor.core.polygons import make_disc_polygon, transform_points
from messor.hardware.rig.config import Rig
from messor.hardware.rig.vision_config import HUES_DEG
from messor.hardware.vision.video_reader import Image
from messor.hardware.vision.view import Points

type Projection = Callable[[Points, float], Points]
"""Returns the pixels (..., 2) of arena positions (..., 2) at a height in cm."""

_INSIDE_COUNT = 24
_OUTSIDE_COUNT = 48
_STAIN_COUNT = 40
_TOKEN_COLOUR_PROBABILITY = 0.75
_HUE_SPREAD_DEG = 8.0
_FRACTION_BITS = 4


def draw_clutter(image: Image, rig: Rig, project: Projection, seed: int) -> None:
    """Draw flat objects into `image`. Only those outside the arena may have both a token's shape and size."""
    rng = np.random.default_rng(seed)
    size_cm = np.array(rig.required_arena.size_cm)
    robot_radius_cm = rig.robot.body.radius_cm
    spots = [
        (HUES_DEG[kind.colour], (kind.spot_cm or kind.diameter_cm) / 2)
        for kind in rig.tokens.values()
        if kind.colour
    ] or [(HUES_DEG["green"], robot_radius_cm)]

    def fill_outline(outline_cm: Points, position_cm: Points, colour: list[int]) -> None:
        pose = np.array([*position_cm, rng.uniform(0, 2 * np.pi)])
        points = (project(transform_points(outline_cm, pose), 0.0) * 2**_FRACTION_BITS).astype(np.int32)
        cv2.fillPoly(image, [points], colour, cv2.LINE_AA, _FRACTION_BITS)

    for _ in range(_STAIN_COUNT):
        outline_cm = make_disc_polygon(robot_radius_cm) * (rng.uniform(0.2, 2), rng.uniform(0.03, 0.3))
        fill_outline(outline_cm, rng.random(2) * size_cm, [int(rng.integers(60, 160))] * 3)
    for index in range(_INSIDE_COUNT + _OUTSIDE_COUNT):
        hue_deg, radius_cm = spots[rng.integers(len(spots))]
        shapes = _create_shapes(rng)
        if index < _INSIDE_COUNT:
            position_cm = rng.random(2) * size_cm
        else:
            shapes += [make_disc_polygon(1.0)] * 3 + [_create_polygon(4) * rng.uniform(2, 6, 2)]
            position_cm = _sample_outside_position(rng, size_cm, 2 * robot_radius_cm)
        fill_outline(radius_cm * shapes[index % len(shapes)], position_cm, _sample_colour(rng, hue_deg))


def _create_shapes(rng: np.random.Generator) -> list[Points]:
    """Return one outline of each kind of object, in radii of a token's spot."""
    square = _create_polygon(4) * np.sqrt(2)
    circle = make_disc_polygon(1.0)
    torn_paper = _create_polygon(7) * rng.uniform(0.5, 1.6, (7, 1))
    return [
        square * rng.uniform(0.75, 1.1),  # as large as a token
        square * rng.uniform(1.1, 2.2, 2),
        square * (rng.uniform(2, 5), rng.uniform(0.3, 1)),  # tape
        _create_polygon(3) * rng.uniform(1, 2),
        torn_paper,
        circle * (rng.uniform(1.3, 1.8), rng.uniform(0.6, 0.9)),
        circle * rng.choice([rng.uniform(0.3, 0.7), rng.uniform(1.35, 2)]),
        np.vstack([circle, 0.7 * circle[::-1]]),  # a ring as large as a token
    ]


def _create_polygon(corner_count: int) -> Points:
    """Return the (corner_count, 2) corners of a regular polygon on the unit circle."""
    angles_rad = (np.arange(corner_count) + 0.5) * 2 * np.pi / corner_count
    return np.column_stack([np.cos(angles_rad), np.sin(angles_rad)])


def _sample_outside_position(rng: np.random.Generator, size_cm: Points, clearance_cm: float) -> Points:
    """Return a random position that is more than `clearance_cm` outside the arena."""
    while True:
        offset_cm = rng.uniform(-1, 1, 2) * (size_cm / 2 + 0.3 * size_cm.max())
        if (np.abs(offset_cm) > size_cm / 2 + clearance_cm).any():
            return np.asarray(size_cm / 2 + offset_cm)


def _sample_colour(rng: np.random.Generator, token_hue_deg: float) -> list[int]:
    """Return blue, green and red of a pale to vivid colour."""
    is_token_colour = rng.random() < _TOKEN_COLOUR_PROBABILITY
    hue_deg = rng.normal(token_hue_deg, _HUE_SPREAD_DEG) if is_token_colour else rng.uniform(0, 360)
    hsv = np.array([[(hue_deg % 360 / 2, rng.uniform(70, 240), rng.uniform(110, 220))]], np.uint8)
    return list(cv2.cvtColor(hsv, cv2.COLOR_HSV2BGR)[0, 0].tolist())
