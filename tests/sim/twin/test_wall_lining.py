"""The lining of the twin's outer walls."""

import numpy as np
import pytest

import messor
from messor.sim.twin.perturbations import WallLining, sample_fleet_perturbations
from messor.sim.twin.world import Twin


def create_twin(lining, poses, robot="thymio_pusher"):
    """Return two flawless robots at `poses`, whose walls have `lining`."""
    changes = {"robot": robot, "team.size": 2, "tokens.small": 1, "arena.side_cm": 200}
    task = messor.load_experiment("individual", changes)
    errors = sample_fleet_perturbations(task.robot, 2, 0, severity=0)
    twin = Twin(task, errors._replace(wall_lining=lining), 0)
    twin.place_bodies(np.array([*poses, (150, 150, 0)]))
    return twin


def test_reflectance_scales_the_echo_of_a_wall_but_not_of_a_robot():
    # The first robot faces a wall, and the second faces the first.
    poses = [(12, 100, np.pi), (26, 100, np.pi)]
    twins = [create_twin(WallLining(reflectance), poses) for reflectance in (1.0, 0.3)]
    front = list(twins[0].task.robot.infrared).index("front")
    bare, lined = (np.mean([twin.read_sensors().infrared[:, front] for _ in range(30)], 0) for twin in twins)
    assert lined / bare == pytest.approx([0.3, 1], abs=0.05)


def test_friction_slows_a_robot_that_slides_along_a_wall():
    distances_cm = []
    for friction in (0.1, 5.0):
        twin = create_twin(WallLining(friction=friction), [(3.8, 50, 2.2), (100, 100, 0)], "epuck")
        for _ in range(20 * twin.substeps):
            twin.step(np.array([(10.0, 10.0), (0, 0)]))
        distances_cm.append(twin.poses[0, 1] - 50)
    assert distances_cm[1] < 0.7 * distances_cm[0]
