"""Tasks and genomes for tests of the pair task."""

import numpy as np

from messor.evolution.controller_loader import load_controller
from messor.sim.pairs.task import PairTask

TASKS = {
    "paper": {"trial": {"steps": 6000}},
    "cramped": {
        "arena": {"side_cm": 700},
        "targets": {"count": 40, "contact_steps": 120, "contact_cm": 75},
        "trial": {"steps": 2500},
    },
    "printed": {
        "arena": {"side_cm": 800},
        "targets": {"radius_cm": 10, "contact_cm": 25, "contact_steps": 300},
        "robot": {
            "radius_cm": 10,
            "max_speed_cm_per_step": 2,
            "proximity_range_cm": 40,
            "camera_half_angle_deg": 35,
            "camera_range_cm": 500,
        },
        "trial": {"steps": 3000},
    },
}


def make_pair_task(name, **overrides):
    """Return the task `TASKS[name]`, with whole sections replaced by `overrides`."""
    return PairTask.validate_dict(TASKS[name] | overrides, name)


def load_genomes(*names):
    """Return the genomes of the preset controllers `names`, one in each row."""
    return np.concatenate([load_controller(name).genomes for name in names])


def make_mutants(count, seed=0):
    """Return alternating leader and follower genomes, with a mutation rate that rises from 0 to 0.2.

    Their varied behaviour blocks the robots in many configurations, which exercises fast-forwarding.
    """
    rng = np.random.default_rng(seed)
    genomes = np.tile(load_genomes("leader", "follower"), (count // 2, 1))
    is_mutated = rng.random(genomes.shape) < np.linspace(0, 0.2, count)[:, None]
    return np.where(is_mutated, rng.uniform(-1, 1, genomes.shape), genomes).astype(np.float32)
