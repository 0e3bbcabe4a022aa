"""Continuing evolution from a controller, and selecting diverse teams."""

import numpy as np
import pytest

import messor
from messor.controllers.controller_file import Controller
from messor.controllers.teams import to_team_genomes
from messor.evolution.run import RunComponents
from messor.evolution.teams.continuation import create_continued_optimizer, select_diverse_teams
from messor.evolution.teams.run import TeamRun

SMALL = {"team.size": 2, "trial.duration_s": 3, "evolution.teams": 8, "evolution.trials": 1}


@pytest.mark.parametrize("kind", ["integer", "float"])
@pytest.mark.parametrize("composition", ["homogeneous", "heterogeneous"])
def test_cma_es_starts_with_the_controller(kind, composition):
    changes = {"network.kind": kind, "team.composition": composition, "optimizer.method": "cma_es"}
    experiment = messor.load_experiment("individual", SMALL | changes)
    network = experiment.network_shape
    shape = (1 if composition == "homogeneous" else 2, network.gene_count)
    genomes = network.encode_weights(np.random.default_rng(0).uniform(-1, 1, shape) * network.max_weight)
    controller = Controller(network, genomes, experiment.to_dict())
    teams = to_team_genomes(create_continued_optimizer(experiment, controller, 0).ask(), network, 2)
    np.testing.assert_allclose(teams[0], controller.get_team_genomes(2), atol=1e-5)


def test_genetic_algorithm_starts_with_mutants_of_the_controller():
    experiment = messor.load_experiment("individual", SMALL)
    genomes = np.full((1, experiment.network_shape.gene_count), 77, np.uint8)
    controller = Controller(experiment.network_shape, genomes, experiment.to_dict())
    assert 0.9 < (create_continued_optimizer(experiment, controller, 0).ask() == 77).mean() < 1


class FixedTeams:
    """An optimizer that always proposes the same (teams, genes) weights."""

    def __init__(self, weights):
        self.ask = lambda: weights
        self.tell = lambda _: None


def test_selection_prefers_other_behaviour_and_skips_duplicates():
    experiment = messor.load_experiment("individual", SMALL | {"network.hidden": 0})
    weights = np.zeros((4, 2, experiment.network_shape.gene_count // 2))
    # Each wheel's bias: straight, the same again, slightly slower, and rotating.
    weights[:, :, -1] = [(-2, -2), (-2, -2), (-1.8, -1.8), (-2, 2)]
    run = TeamRun(experiment, 0, RunComponents(optimizer=FixedTeams(weights.reshape(4, -1))))
    run.step()
    assert select_diverse_teams(run, [run.last.teams[0]], 4, None) == [3, 2]
