"""Tests of the Thymio's infrared curve and body, against measurements, Enki's dimensions and the twin."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial import ConvexHull
from support import foraging
from support.cli import require_data_file
from support.foraging import make_poses, make_profile, make_task

from messor.controllers.network import OUTPUT_ONE
from messor.core.errors import InputError
from messor.core.polygons import transform_points
from messor.sim.robots.components import Body, Infrared
from messor.sim.robots.profile import BUILT_IN_PROFILE_DIRECTORY, load_profile
from messor.sim.teams.kernel.spawn import sample_start_poses
from messor.sim.teams.recording import to_poses
from messor.sim.teams.stepper import Stepper
from messor.sim.twin import perturbations
from messor.sim.twin.world import Twin

THYMIO = BUILT_IN_PROFILE_DIRECTORY / "thymio.toml"
SIDE_CM = 100
TOKEN_RADIUS_CM = 3.6
FAR_TOKEN = (20, 80)
HEXAGON = [[7.5, 0.0], [4.0, 5.0], [-3.0, 5.5], [-5.0, 1.0], [-3.0, -5.0], [4.5, -5.0]]


def make_thymio_task(robot_count=1, token_count=1, seconds=0.1, overrides=None):
    arena = {
        "arena": {"side_cm": SIDE_CM, "home_cm": 8},
        "token_kinds.small.diameter_cm": 2 * TOKEN_RADIUS_CM,
        "trial.delivered_tokens": "stay",
    }
    robot = make_profile(THYMIO, exact=True)
    return make_task(robot_count, token_count, 0, seconds, robot, arena | (overrides or {}))


def start_simulators(task, start):
    """Return the kernel's stepper and the twin, both at the (4, bodies) `start` poses."""
    stepper = Stepper(task)
    stepper.reset(0, start)
    twin = Twin(task, perturbations.sample_profile_perturbations(task.robot, task.team.size, 0), 0)
    twin.place_bodies(to_poses(start[None])[0])
    return stepper, twin


def read_front_sensor(task, start):
    """Return the first robot's front signal from 0 to 1, in the kernel and in the twin."""
    stepper, twin = start_simulators(task, start)
    kernel_signal = stepper.inputs[0, task.robot.inputs.index("front")] / 255
    return kernel_signal, min(twin.read_sensors().infrared[0, list(task.robot.infrared).index("front")], 1)


def run_simulators(robots, token, seconds):
    """Return the final (bodies, 3) poses in the kernel and in the twin."""
    task = make_thymio_task(len(robots), seconds=seconds)
    commands = np.array(robots)[:, 3:]
    stepper, twin = start_simulators(task, make_poses(*(robot[:3] for robot in robots), token))
    for _ in range(task.steps):
        stepper.step((commands * OUTPUT_ONE).astype(int))
        for _ in range(twin.substeps):
            twin.step(commands * task.robot.wheels.max_speed_cm_s)
    return to_poses(stepper.poses[None])[0], twin.poses


def test_infrared_matches_real_table_in_kernel_and_twin():
    measurements = np.genfromtxt(
        require_data_file("thymio", "infrared_distance.csv"), delimiter=",", names=True
    )
    task = make_thymio_task()
    sensor = task.robot.infrared["front"]
    for distance_cm, count in measurements[["distance_cm", "reading"]]:
        start = make_poses((SIDE_CM - sensor.x_cm - distance_cm, 50, 0), FAR_TOKEN)
        counts = np.multiply(read_front_sensor(task, start), sensor.full_count)
        assert counts == pytest.approx([count, count], abs=0.03 * measurements["reading"].max()), distance_cm
    assert counts.tolist() == [0, 0]


def test_ground_range_covers_every_difference_of_two_10_bit_samples():
    assert [(sensor.zero, sensor.full_count) for sensor in load_profile("thymio").ground.values()] == [
        (0, 1023)
    ] * 2


def test_rising_response_is_rejected():
    sensor = make_profile(THYMIO)["infrared"]["front"] | {"response": [0.5, 1.0]}
    with pytest.raises(InputError, match=r"response is \[0.5, 1.0\]"):
        Infrared.validate_dict(sensor, "robot.toml")


def test_outline_has_dimensions_of_enki_model():
    outline = load_profile("thymio").body.outline_cm
    assert [*outline.min(axis=0), *outline.max(axis=0)] == pytest.approx([-3, -5.5, 8, 5.5], abs=0.01)
    half_angle = math.asin(5.5 / 8)
    area = 11 * 3 + 8**2 * half_angle + 5.5 * 8 * math.cos(half_angle)
    assert ConvexHull(outline).volume == pytest.approx(area, rel=1e-3)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"polygon_cm": [[8, -5], [2, 0], [8, 5], [-3, 5], [-3, -5]]}, "convex polygon"),
        ({"polygon_cm": [[8, -5], [8, 5], [1, 0]]}, "middle of the axle"),
        ({"polygon_cm": [[8, -5], [8, 5], [-3, 0], [8, -5]]}, "twice"),
        ({"radius_cm": 2.0}, "the body is round"),
        ({"flat_front_cm": 6.0}, "both set"),
        ({"friction": None}, "Add friction"),
    ],
)
def test_invalid_polygon_is_rejected(overrides, message):
    with pytest.raises(InputError, match=message):
        Body.validate_dict(make_profile(THYMIO)["body"] | overrides, "robot.toml")


def test_clockwise_polygon_gives_same_body():
    body_config = make_profile(THYMIO)["body"]
    clockwise = Body.validate_dict(
        body_config | {"polygon_cm": body_config["polygon_cm"][::-1]}, "robot.toml"
    )
    assert set(clockwise.shape.edges) == set(Body.validate_dict(body_config, "robot.toml").shape.edges)


# Each robot is (x, y, heading in degrees, left, right). The expected x of every body follows from geometry.
SCENES = {
    "front_stops_at_wall": ([(85, 50, 0, 1, 1)], FAR_TOKEN, [92, 20]),
    "back_stops_at_wall": ([(85, 50, 180, -1, -1)], FAR_TOKEN, [97, 20]),
    "back_aligns_with_wall": ([(88, 50, 195, -1, -1)], FAR_TOKEN, [97, 20]),
    "side_passes_wall": ([(94.3, 20, 90, 1, 1)], FAR_TOKEN, [94.3, 20]),
    "robots_pass_side_by_side": ([(50, 30, 90, 1, 1), (61.3, 60, 270, 1, 1)], FAR_TOKEN, [50, 61.3, 20]),
    "robots_stall_back_to_back": ([(42, 50, 180, -1, -1), (58, 50, 0, -1, -1)], FAR_TOKEN, [47, 53, 20]),
    "back_pushes_token_to_wall": ([(75, 50, 180, -1, -1)], (85, 50), [89.8, 96.4]),
    "side_passes_token": ([(50, 30, 90, 1, 1)], (59.3, 45), [50, 59.3]),
}


@pytest.mark.parametrize("scene", SCENES)
def test_contact_matches_geometry_and_twin(scene):
    robots, token, expected_x = SCENES[scene]
    kernel_poses, twin_poses = run_simulators(robots, token, seconds=2)
    assert kernel_poses[:, 0] == pytest.approx(expected_x, abs=0.3)
    assert twin_poses[:, 0] == pytest.approx(expected_x, abs=0.3)
    assert kernel_poses[:, 1] == pytest.approx(twin_poses[:, 1], abs=2)  # a free robot drives 30 cm


@pytest.mark.parametrize(
    ("second_robot", "expected_x"), [((59, 50, 180, 1, 1), 58), ((54, 50, 0, -1, -1), 53)]
)
def test_round_front_stops_at_front_or_back_of_other_robot(second_robot, expected_x):
    """The equilibrium is unstable, and the twin's robots leave it within two seconds."""
    for final_poses in run_simulators([(41, 50, 0, 1, 1), second_robot], FAR_TOKEN, seconds=0.5):
        assert final_poses[:2, 0] == pytest.approx([42, expected_x], abs=0.3)


@pytest.mark.parametrize(("heading_deg", "surface_cm"), [(0, 3), (90, 5.5), (180, 8)])
def test_infrared_detects_other_robot_near_its_true_surface(heading_deg, surface_cm):
    """The signal must lie between those of a token of a Thymio's size 1 cm nearer and 1 cm farther."""
    gap_cm = 8
    surface_x = 30 + 7.95 + gap_cm
    axle_y = 50 - 2.2 * math.sin(math.radians(heading_deg))
    start = make_poses((30, 50, 0), (surface_x + surface_cm, axle_y, heading_deg), FAR_TOKEN)
    signal, _ = read_front_sensor(make_thymio_task(2), start)
    token_task = make_thymio_task(overrides={"token_kinds.small.diameter_cm": 12})
    nearer, farther = (
        read_front_sensor(token_task, make_poses((30, 50, 0), (surface_x + 6 + shift_cm, 50)))[0]
        for shift_cm in (-1, 1)
    )
    assert farther < signal < nearer


def measure_max_overlap(task, traced_poses):
    """Return the deepest overlap in cm of a robot with a wall or a robot, by projection on 90 axes."""
    robot_count = task.team.size
    points = transform_points(task.robot.body.outline_cm, to_poses(traced_poses)[:, :robot_count])
    angles = np.linspace(0, math.pi, 90, endpoint=False)
    projections = points @ np.array([np.cos(angles), np.sin(angles)])
    overlaps = projections.max(axis=2)[:, :, None] - projections.min(axis=2)[:, None]
    depths = np.minimum(overlaps, overlaps.swapaxes(1, 2)).min(axis=3)
    first, second = np.triu_indices(robot_count, 1)
    return max(depths[:, first, second].max(), -points.min(), points.max() - task.arena.side_cm)


def test_start_poses_do_not_overlap_and_reach_closer_to_walls_than_bounding_disc():
    task = make_thymio_task(8, 2, overrides={"arena.side_cm": 70})
    starts = sample_start_poses(task, np.arange(100, dtype=np.uint64))
    assert measure_max_overlap(task, starts) <= 0
    assert starts[:, 0, :8].min() < 7


@settings(max_examples=8, derandomize=True, deadline=None, database=None)
@given(st.integers(0, 10**6), st.booleans())
def test_crowd_overlap_stays_below_two_steps_of_travel(seed, is_hexagon):
    overrides = {"arena.side_cm": 75} | ({"robot.body.polygon_cm": HEXAGON} if is_hexagon else {})
    task = make_thymio_task(9, 3, 20, overrides)
    trace = foraging.create_simulator(task).trace_trial(foraging.make_collision_team(task, seed), seed)
    assert 0 < measure_max_overlap(task, trace.poses) < 2 * task.travel_cm
