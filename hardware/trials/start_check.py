"""Checks that the bodies stand where a trial's seed puts them."""

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment

from messor.core.angles import wrap_angle
from messor.hardware.rig.config import Rig

MAX_OFFSET_ROBOT_RADII = 0.75
MAX_HEADING_ERROR_DEG = 20.0


def describe_start_error(
    rig: Rig, poses: NDArray[np.floating], target_poses: NDArray[np.floating]
) -> str | None:
    """Return a message that names each misplaced body, or None if there is none.

    Both arrays have the shape (bodies, 3), with x and y in cm and the heading in radians. Tokens of one kind
    are interchangeable.
    """
    robot_count = len(rig.robots)
    distances_cm = np.linalg.norm(poses[:, None, :2] - target_poses[None, :, :2], axis=2)
    offsets_cm = distances_cm.diagonal().copy()
    for kind in rig.tokens:
        indices = robot_count + np.flatnonzero(np.array(rig.token_names) == kind)
        kind_distances_cm = distances_cm[np.ix_(indices, indices)]
        offsets_cm[indices] = kind_distances_cm[linear_sum_assignment(kind_distances_cm**2)]
    heading_errors_deg = np.abs(
        np.degrees(wrap_angle(poses[:robot_count, 2] - target_poses[:robot_count, 2]))
    )
    max_offset_cm = MAX_OFFSET_ROBOT_RADII * rig.robot.body.radius_cm
    errors = []
    for index, label in enumerate(rig.body_labels):
        if offsets_cm[index] > max_offset_cm:
            errors.append(f"{label} is {offsets_cm[index]:.1f} cm off")
        elif index < robot_count and heading_errors_deg[index] > MAX_HEADING_ERROR_DEG:
            errors.append(f"{label} is turned by {heading_errors_deg[index]:.0f} degrees")
    if not errors:
        return None
    return (
        f"Not all bodies are at their start: {', '.join(errors)}. Place each within {max_offset_cm:.1f} cm "
        f"and {MAX_HEADING_ERROR_DEG:g} degrees of its outline."
    )
