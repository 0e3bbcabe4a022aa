"""The vectorised interpolation of the disc search, against SciPy's."""

import numpy as np
import pytest
from scipy.ndimage import map_coordinates

from messor.hardware.vision.disc_interpolation import create_sample_buffers, interpolate_points

WEIGHTS = (-0.3, 0.9, -0.6)


def interpolate_image(image, xs, ys):
    buffers = create_sample_buffers(len(xs))
    buffers.xs[:] = xs
    buffers.ys[:] = ys
    interpolate_points(image, WEIGHTS, buffers, len(xs))
    return buffers.values


@pytest.mark.parametrize(("height", "width"), [(2, 2), (7, 13)])
def test_interpolation_matches_scipy_up_to_the_last_pixel(height, width):
    image = np.random.default_rng(0).integers(256, size=(height, width, 3), dtype=np.uint8)
    xs, ys = np.reshape(np.meshgrid(np.linspace(0, width - 1, 11), np.linspace(0, height - 1, 9)), (2, -1))
    expected = map_coordinates(image @ WEIGHTS, [ys, xs], order=1)
    assert interpolate_image(image, xs, ys) == pytest.approx(expected, abs=1e-3)


def test_points_outside_a_uniform_image_have_its_value():
    image = np.full((4, 5, 3), (10, 200, 30), np.uint8)
    actual = interpolate_image(image, [-3, 9, 2, 2], [1, 1, -3, 9])
    assert actual == pytest.approx([image[0, 0] @ WEIGHTS] * 4, abs=1e-3)
