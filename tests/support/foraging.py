"""Builders of foraging tasks, start poses and teams, and accessors for traces."""

from pathlib import Path

import numpy as np

from messor.controllers.integer_network import IntegerNetwork
from messor.core.backends.cpu import CpuBackend
from messor.core.config import apply_overrides
from messor.core.files import read_toml
from messor.sim.robots.profile import BUILT_IN_PROFILE_DIRECTORY
from messor.sim.teams.simulator import Simulator
from messor.sim.teams.task import TeamTask

ALICE = BUILT_IN_PROFILE_DIRECTORY / "alice.toml"
ROUND_ROBOT = Path(__file__).parents[2] / "examples" / "round_robot.toml"
HIDDEN_COUNT = 3
TOKEN_KINDS = {
    "small": {"diameter_cm": 1.8},
    "large": {"diameter_cm": 4.0, "pushers": 2, "friction_margin": 0.2, "credit": "shared"},
}
# Evolved for Alice on 6 small and 4 large tokens.
FORAGER = np.frombuffer(
    bytes.fromhex("86f3487e0e853ea7d44042310a6d509f6d29c0f5b67eb290b634723e7d575b01"), np.uint8
)


def make_profile(path=ALICE, exact=False):
    """Return the profile at `path` as a dict. With `exact`, all noise and per-trial spreads are removed."""
    config_dict = read_toml(path)
    for component in (
        config_dict["wheels"],
        *config_dict["infrared"].values(),
        *config_dict.get("ground", {}).values(),
    ):
        for key in [key for key in component if exact and ("noise" in key or "_spread" in key)]:
            del component[key]
    return config_dict


def make_task(robot_count=1, small_count=1, large_count=0, seconds=0.1, robot=None, overrides=None):
    """Return a task in the paper's arena, by default for a noiseless Alice. `overrides` has dotted keys."""
    config_dict = {
        "team": {"size": robot_count},
        "trial": {"duration_s": seconds},
        "tokens": {"small": small_count, "large": large_count},
        "token_kinds": TOKEN_KINDS,
        "robot": robot or make_profile(exact=True),
    }
    return TeamTask.validate_dict(apply_overrides(config_dict, overrides or {}), "test")


def create_simulator(task, thread_count=1, hidden=HIDDEN_COUNT):
    return Simulator(task, IntegerNetwork(len(task.robot.inputs), hidden), CpuBackend(thread_count))


def make_poses(*bodies):
    """Return (4, bodies) start poses from (x, y, heading in degrees) for robots and (x, y) for tokens."""
    x, y, degrees = np.array([(*body, 0.0)[:3] for body in bodies], float).T
    return np.array([x, y, np.cos(np.radians(degrees)), np.sin(np.radians(degrees))], np.float32)


def make_constant_speed_team(task, *wheels):
    """Return a team that ignores its sensors, from one (left, right) per robot, each 1, 0 or -1.

    The outputs are exactly 1 and -1. For 0 they are about 0.02, well inside any dead zone.
    """
    hidden = [128] * len(task.robot.inputs) + [0]
    output = {1: [255] * HIDDEN_COUNT + [0], 0: [128] * (HIDDEN_COUNT + 1), -1: [0] * HIDDEN_COUNT + [255]}
    return np.array(
        [hidden * HIDDEN_COUNT + output[left] + output[right] for left, right in wheels], np.uint8
    )


def make_forward_team(task):
    return make_constant_speed_team(task, *[(1, 1)] * task.team.size)


def make_stationary_team(task):
    return make_constant_speed_team(task, *[(0, 0)] * task.team.size)


def make_forager_team(task):
    return np.tile(FORAGER, (task.team.size, 1))


def make_random_team(task, seed, hidden=HIDDEN_COUNT):
    gene_count = IntegerNetwork(len(task.robot.inputs), hidden).gene_count
    return np.random.default_rng(seed).integers(0, 256, (task.team.size, gene_count), np.uint8)


def make_collision_team(task, seed):
    """Return a team whose robots drive forward, spin, circle, reverse or have random genes."""
    rng = np.random.default_rng(seed)
    wheel_commands = np.array([(1, 1), (1, 1), (1, 1), (1, -1), (0, 1), (-1, -1)])
    constant_team = make_constant_speed_team(task, *rng.choice(wheel_commands, task.team.size))
    return np.where(rng.random((task.team.size, 1)) < 0.5, constant_team, make_random_team(task, seed))


def get_signal(task, trace, name):
    """Return the (steps, robots) values of the signal `name`."""
    return trace.signals[:, :, task.robot.signals.index(name)]


def get_positions(trace):
    """Return (steps + 1, bodies) positions as x + iy."""
    return trace.poses[:, 0].astype(float) + 1j * trace.poses[:, 1]


def get_headings(trace):
    """Return (steps + 1, bodies) headings in radians."""
    return np.arctan2(trace.poses[:, 3], trace.poses[:, 2], dtype=float)
