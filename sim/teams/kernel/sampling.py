"""Copies poses and outputs from the lanes into the arrays of `Trajectories`."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from messor.controllers.network import OUTPUT_ONE
from messor.core.backends.cpu import save_lane
from messor.core.simd.buffers import LaneBuffer, mark_as_scratch
from messor.core.simd.jit import jit_inline
from messor.core.simd.vector import Lanes, fma, to_float, where
from messor.sim.teams.kernel.outputs import Outputs
from messor.sim.teams.kernel.state import FAR, Bodies

POSE_SIZE = 3
# A least-squares fit of atan(t) / t as a polynomial in t * t, for t from 0 to 1, highest power first.
_ARCTANGENT_COEFFICIENTS = (
    -0.00407293,
    0.02194531,
    -0.05606139,
    0.09656133,
    -0.13915757,
    0.19948501,
    -0.33330106,
    0.99999944,
)


class SampleState(NamedTuple):
    """One sample of all lanes, in the units and the order of `Trajectories`."""

    origin_x: np.float32  # the arena's `origin_cm`
    origin_y: np.float32
    poses: LaneBuffer  # (bodies * 3,)
    outputs: LaneBuffer  # (robots * outputs,)


def create_sample_state(origin_cm: tuple[float, float], bodies: Bodies, outputs: Outputs) -> SampleState:
    """Allocate one sample of `bodies` and `outputs`."""
    return SampleState(
        origin_x=np.float32(origin_cm[0]),
        origin_y=np.float32(origin_cm[1]),
        poses=mark_as_scratch(LaneBuffer(bodies.body_count * POSE_SIZE)),
        outputs=mark_as_scratch(LaneBuffer(bodies.robot_count * outputs.output_count)),
    )


@jit_inline
def convert_sample(sample: SampleState, bodies: Bodies, outputs: Outputs) -> None:
    """Fill `sample` from the current state of all lanes. A token that has vanished gets NaN."""
    for body in range(bodies.body_count):
        has_vanished = bodies.y[body] < -FAR / 2
        heading = _compute_angle(bodies.heading_x[body], bodies.heading_y[body])
        row = body * POSE_SIZE
        sample.poses[row] = where(has_vanished, math.nan, bodies.x[body] + sample.origin_x)
        sample.poses[row + 1] = where(has_vanished, math.nan, bodies.y[body] + sample.origin_y)
        sample.poses[row + 2] = where(has_vanished, math.nan, heading)
    for row in range(bodies.robot_count * outputs.output_count):
        sample.outputs[row] = to_float(outputs.values[row]) * (1 / OUTPUT_ONE)


@jit_inline
def save_sample(
    sample: SampleState, lane: int, poses: NDArray[np.float32], outputs: NDArray[np.float32]
) -> None:
    """Copy `lane` of `sample` into (bodies * 3,) `poses` and (robots * outputs,) `outputs`."""
    save_lane(sample.poses, lane, poses)
    save_lane(sample.outputs, lane, outputs)


@jit_inline
def _compute_angle(cosine: Lanes, sine: Lanes) -> Lanes:
    """Return atan2(sine, cosine) to within 1e-6, with the same bits on every processor."""
    ratio = np.minimum(abs(cosine), abs(sine)) / np.maximum(abs(cosine), abs(sine))
    squared_ratio = ratio * ratio
    series = squared_ratio * 0.0
    for coefficient in _ARCTANGENT_COEFFICIENTS:
        series = fma(series, squared_ratio, coefficient)
    angle = series * ratio
    angle = where(abs(sine) > abs(cosine), math.pi / 2 - angle, angle)
    angle = where(cosine < 0.0, math.pi - angle, angle)
    return where(sine < 0.0, -angle, angle)
