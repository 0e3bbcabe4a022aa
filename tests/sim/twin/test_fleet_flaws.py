"""Tests that a fleet's flaws in ground sensors, floor print and friction act in the twin."""

import numpy as np
import pytest
from support.foraging import make_profile, make_task

from messor.sim.robots.profile import BUILT_IN_PROFILE_DIRECTORY
from messor.sim.twin import perturbations
from messor.sim.twin.floor_print import FloorPrint
from messor.sim.twin.world import Twin

THYMIO = make_profile(BUILT_IN_PROFILE_DIRECTORY / "thymio.toml", exact=True)
ARENA_OVERRIDES = {"arena.side_cm": 200.0, "arena.home_cm": 16.0, "token_kinds.large.diameter_cm": 16.0}


def create_twin(task, fleet, severity=1.0, **replacements):
    flaws = perturbations.sample_fleet_perturbations(task.robot, task.team.size, fleet, severity)
    return Twin(task, flaws._replace(**replacements), 0)


def read_ground_along_y(twin, positions_cm):
    """Return the first robot's (positions, sensors) readings while it faces along x."""
    readings = []
    for y_cm in positions_cm:
        twin.place_bodies(np.array([(50, y_cm, 0), (150, 100, 0)]))
        readings.append(twin.read_sensors().ground[0])
    return np.array(readings)


@pytest.mark.parametrize("fleet", range(4))
def test_flawed_ground_sensors_disagree_and_are_not_linear(fleet):
    task = make_task(robot=THYMIO, overrides=ARENA_OVERRIDES)
    positions_cm = np.linspace(10, 190, 19)
    ideal = read_ground_along_y(create_twin(task, fleet, severity=0), positions_cm)
    flawed = read_ground_along_y(create_twin(task, fleet), positions_cm)
    assert ideal.mean(axis=1) == pytest.approx(1 - positions_cm / 200)
    assert 0.01 < np.abs(flawed - ideal).max() < 0.3
    assert np.abs(np.diff(flawed - ideal, axis=1)).max() > 0.005
    residuals = flawed[:, 0] - np.polyval(np.polyfit(positions_cm, flawed[:, 0], 1), positions_cm)
    assert np.abs(residuals).max() > 0.003


def test_floor_print_keeps_black_and_white():
    rng = np.random.default_rng(0)
    shades = np.array([0.0, 1.0] * 10)
    assert FloorPrint.from_rng(rng, 3).apply_to_shades(shades, rng.random((20, 2))) == pytest.approx(shades)


@pytest.mark.parametrize(("token_friction", "is_moved"), [(1.0, False), (0.5, True)])
def test_one_robot_moves_large_token_only_on_slippery_floor(token_friction, is_moved):
    task = make_task(1, 0, 1, robot=THYMIO, overrides=ARENA_OVERRIDES)
    twin = create_twin(task, 0, severity=0, token_friction=token_friction)
    twin.place_bodies(np.array([(50, 100, 0), (66.1, 100, 0)]))
    for _ in range(100):
        twin.step(np.full((1, 2), 10.0))
    assert (twin.poses[1, 0] > 68) == is_moved


def test_side_friction_slows_robot_that_slides_along_wall():
    task = make_task(robot=make_profile(exact=True))
    distances_cm = []
    for side_friction in (0.3, 3.0):
        twin = create_twin(task, 0, severity=0, side_friction=side_friction)
        twin.place_bodies(np.array([(10, 1.3, -0.5), (40, 40, 0)]))
        for _ in range(100):
            twin.step(np.full((1, 2), 4.0))
        distances_cm.append(twin.poses[0, 0] - 10)
    assert distances_cm[0] > 1.2 * distances_cm[1]
