"""Writes small synthetic files of measurements, which each calibration accepts."""

import numpy as np


def write_infrared_samples(path):
    """Write readings of a Thymio's front sensor over distances and bearings."""
    rows = [
        f"front,{distance_cm},{bearing_deg},{reading:.0f}"
        for distance_cm in range(1, 13)
        for bearing_deg in range(-60, 61, 10)
        for reading in [4000 * (1 - distance_cm / 14) ** 2 * np.cos(np.radians(1.5 * bearing_deg)) ** 2]
    ]
    path.write_text("\n".join(["sensor,distance_cm,bearing_deg,reading", *rows]))
    return path


def write_motor_log(path):
    """Write 14 s of an e-puck's random commands and poses. Its wheels have the gains 0.9 and 1.05."""
    period_s = 0.1
    wheel_base_cm = 5.3
    rng = np.random.default_rng(0)
    commands_cm_s = rng.uniform(-10, 10, (20, 2)).repeat(7, axis=0)
    left_cm, right_cm = (commands_cm_s * (0.9, 1.05) * period_s).T
    rotations = (right_cm - left_cm) / wheel_base_cm
    headings = np.cumsum(rotations)
    positions = np.cumsum((left_cm + right_cm) / 2 * np.exp(1j * (headings - rotations / 2)))
    poses = np.column_stack([positions.real, positions.imag, headings])
    poses += rng.normal(0, (0.01, 0.01, 0.002), poses.shape)
    rows = np.column_stack([np.arange(len(poses)) * period_s, poses, commands_cm_s])
    np.savetxt(
        path, rows, "%.5f", ",", header="time_s,x_cm,y_cm,heading_rad,left_cm_s,right_cm_s", comments=""
    )
    return path


def write_push_samples(path):
    """Write pushes in which one Alice moves a small token at 70% of its free speed."""
    path.write_text("token,robots,free_cm_s,pushing_cm_s\nsmall,1,10,7.1\nsmall,1,10,6.9\n")
    return path
