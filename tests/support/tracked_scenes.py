"""Renders overhead frames of markers that move in circles, with uneven light, blur, noise and a hand."""

import math

import cv2
import numpy as np

_MARKER_PX = 72
_QUIET_ZONE_PX = 16
_SPRITE_CENTRE_PX = (_MARKER_PX + 2 * _QUIET_ZONE_PX - 1) / 2
_PATCH_MARGIN_PX = 8
_MAX_NOISE_SHIFT_PX = 64
_HAND_SPEED_PX = 15  # per frame


def make_scene(
    frame_count, markers=20, size=(1920, 1080), side=36, dictionary=cv2.aruco.DICT_4X4_50, seed=0, speed=3.0
):
    """Yield each grey frame, and the (x, y, heading) by id of the markers that the hand does not cover.

    `markers` is their count. `size`, `side` and `speed` are in pixels. Every fourth marker is stationary.
    """
    rng = np.random.default_rng(seed)
    width, height = size
    sprites = [_create_sprite(dictionary, marker_id) for marker_id in range(markers)]
    column_count = math.ceil(math.sqrt(markers * width / height))
    cell_size = np.array([width / column_count, height / math.ceil(markers / column_count)])
    rows, columns = np.divmod(np.arange(markers), column_count)
    orbit_centres = (np.column_stack([columns, rows]) + 0.5) * cell_size
    orbit_radius = cell_size.min() / 2 - 1.3 * side
    phases = rng.uniform(0, 7, markers)
    directions = rng.choice([-1, 1], markers)
    floor = cv2.resize(rng.uniform(150, 175, (9, 16)), size, interpolation=cv2.INTER_CUBIC).astype(np.uint8)
    lighting = np.outer(np.linspace(0.75, 1, height), np.linspace(1, 0.8, width)).astype(np.float32)
    noise = rng.normal(0, 2.5, (height + _MAX_NOISE_SHIFT_PX, width + _MAX_NOISE_SHIFT_PX)).astype(np.float32)
    hand_radius = height // 9
    for frame_index in range(frame_count):
        image = floor.copy()
        visible_poses = {}
        hand_centre = (frame_index * _HAND_SPEED_PX % (2 * width), int(orbit_centres[0, 1]))
        for marker_id, sprite in enumerate(sprites):
            angle = phases[marker_id]
            if marker_id % 4:
                angle += directions[marker_id] * frame_index * speed / orbit_radius
            x, y = orbit_centres[marker_id] + orbit_radius * np.array([np.cos(angle), np.sin(angle)])
            heading = -angle - directions[marker_id] * np.pi / 2
            _draw_robot(image, sprite, (x, y, heading), side)
            if math.dist((x, y), hand_centre) > hand_radius + side:
                visible_poses[marker_id] = (x, y, heading)
        cv2.circle(image, hand_centre, hand_radius, 120, cv2.FILLED)
        dx, dy = rng.integers(_MAX_NOISE_SHIFT_PX, size=2)
        levels = cv2.GaussianBlur(image, (5, 5), 0.9) * lighting + noise[dy : dy + height, dx : dx + width]
        yield cv2.convertScaleAbs(levels), visible_poses


def _create_sprite(dictionary, marker_id):
    """Return the image of a marker with its white quiet zone."""
    codes = cv2.aruco.getPredefinedDictionary(dictionary)
    marker = cv2.aruco.generateImageMarker(codes, marker_id, _MARKER_PX)
    return np.pad(marker, _QUIET_ZONE_PX, constant_values=255)


def _draw_robot(image, sprite, pose, side_px):
    """Draw a dark disc at `pose`, and on it `sprite`, scaled so that its marker has `side_px`."""
    x, y, heading = pose
    half_size = side_px + _PATCH_MARGIN_PX
    left = int(x) - half_size
    top = int(y) - half_size
    patch = image[top : top + 2 * half_size, left : left + 2 * half_size]
    cv2.circle(patch, (half_size, half_size), int(1.1 * side_px), 70, cv2.FILLED, cv2.LINE_AA)
    warp = cv2.getRotationMatrix2D((_SPRITE_CENTRE_PX,) * 2, np.degrees(heading) - 90, side_px / _MARKER_PX)
    warp[:, 2] += (x - left - _SPRITE_CENTRE_PX, y - top - _SPRITE_CENTRE_PX)
    patch[:] = cv2.warpAffine(
        sprite, warp, patch.shape[::-1], patch.copy(), cv2.INTER_LINEAR, cv2.BORDER_TRANSPARENT
    )
