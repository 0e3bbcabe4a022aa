"""Fixtures of the command-line tests."""

import numpy as np
import pytest
from support.foraging import FORAGER

from messor.controllers.controller_file import Controller, Provenance
from messor.evolution.experiment_loader import load_experiment
from messor.sim.version import MODEL_VERSION


@pytest.fixture
def controller(tmp_path):
    """The path of a controller that delivers both kinds of token."""
    experiment = load_experiment("altruistic")
    path = tmp_path / "best.json"
    origin = Provenance(messor="0", model=MODEL_VERSION, seed=0, generation=1)
    Controller(experiment.network_shape, np.array([FORAGER]), experiment.to_dict(), origin).save(path)
    return path
