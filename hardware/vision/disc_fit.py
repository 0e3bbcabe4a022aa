"""Fits a circle to a disc's edge points by sample consensus. Lengths are in expected radii."""

import math

import numpy as np
from numpy.typing import NDArray

from messor.core.angles import Floats
from messor.hardware.vision.disc_jit import jit_compiled, jit_inlined
from messor.hardware.vision.disc_sampling import RAY_COUNT, RAYS

MIN_RADIUS = 0.8
MAX_RADIUS = 1.2
_SAMPLE_RAY_SPACING = 6  # between the three rays of one hypothesis
_MIN_INLIER_COUNT = 12
_REFIT_COUNT = 2
# In tolerances.
_MAX_RESIDUAL_COST = 1.5  # of one outlier
_CONCLUSIVE_COST = 12.0  # the sum of residuals that ends the search for a better circle

type Circle = tuple[float, float, float]  # u, v and radius


@jit_inlined
def compute_residual(edges: Floats, ray: int, circle: Circle) -> float:
    """Return the distance by which the edge on `ray` lies outside `circle`, or inf if it has none."""
    du = edges[ray] * RAYS[ray, 0] - circle[0]
    dv = edges[ray] * RAYS[ray, 1] - circle[1]
    return math.sqrt(du * du + dv * dv) - circle[2] if edges[ray] < np.inf else np.inf


@jit_inlined
def _solve_circle(edges: Floats, rays: NDArray[np.int64], count: int) -> Circle:
    """Return the algebraic least-squares circle through the edges of the first `count` of `rays`."""
    mean_u = mean_v = mean_square = 0.0
    for index in range(count):
        ray = rays[index]
        mean_u += edges[ray] * RAYS[ray, 0] / count
        mean_v += edges[ray] * RAYS[ray, 1] / count
        mean_square += edges[ray] ** 2 / count
    uu = uv = vv = u_square = v_square = 0.0
    for index in range(count):
        ray = rays[index]
        u = edges[ray] * RAYS[ray, 0] - mean_u
        v = edges[ray] * RAYS[ray, 1] - mean_v
        uu += u * u
        uv += u * v
        vv += v * v
        u_square += u * edges[ray] ** 2
        v_square += v * edges[ray] ** 2
    divisor = 2 * (uu * vv - uv * uv)
    u = (u_square * vv - v_square * uv) / divisor
    v = (v_square * uu - u_square * uv) / divisor
    return u, v, math.sqrt(abs(mean_square - 2 * (u * mean_u + v * mean_v) + u * u + v * v))


@jit_compiled
def fit_circle(edges: Floats, tolerance: float, rays: NDArray[np.int64]) -> Circle:
    """Return the circle that most `edges` lie on, whose radius is 0 if too few do. `rays` is scratch."""
    best = (0.0, 0.0, 0.0)
    best_cost = np.inf
    for first_ray in range(0, RAY_COUNT, 2):
        for index in range(3):
            rays[index] = (first_ray + _SAMPLE_RAY_SPACING * index) % RAY_COUNT
        circle = _solve_circle(edges, rays, 3)
        if MIN_RADIUS < circle[2] < MAX_RADIUS:
            cost = 0.0
            for ray in range(RAY_COUNT):
                cost += min(abs(compute_residual(edges, ray, circle)), _MAX_RESIDUAL_COST * tolerance)
            if cost < best_cost:
                best = circle
                best_cost = cost
            if cost < _CONCLUSIVE_COST * tolerance:
                break
    for _ in range(_REFIT_COUNT):
        count = 0
        for ray in range(RAY_COUNT):
            if abs(compute_residual(edges, ray, best)) < tolerance:
                rays[count] = ray
                count += 1
        if count < _MIN_INLIER_COUNT:
            return 0.0, 0.0, 0.0
        best = _solve_circle(edges, rays, count)
    return best
