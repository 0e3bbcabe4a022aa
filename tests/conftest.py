"""Settings and fixtures for all tests."""

import os
from unittest import mock

import pytest

# The test processes already use every core, and idle threads of these libraries spin.
for _name in ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"):
    os.environ.setdefault(_name, "1")

# These start first, so that the first kernel compilations and the longest files do not end the run.
LONGEST_FILES = (
    "sim/teams/test_determinism.py",
    "sim/test_gpu.py",
    "sim/pairs/test_determinism.py",
    "test_docs.py",
    "api/test_examples.py",
    "cli/test_demo.py",
    "calibration/test_collection.py",
    "cli/test_study.py",
    "hardware/fleet/test_runner.py",
    "hardware/firmware/test_install.py",
)


def pytest_collection_modifyitems(items):
    """Move the tests of LONGEST_FILES to the front."""
    ranks = {f"tests/{name}": rank for rank, name in enumerate(LONGEST_FILES)}
    items.sort(key=lambda item: ranks.get(item.nodeid.partition("::")[0], len(ranks)))


@pytest.fixture(scope="session", autouse=True)
def _share_font_cache(tmp_path_factory):
    """Keep matplotlib's list of fonts outside the home directory, so that no subprocess rebuilds it."""
    with mock.patch.dict(os.environ, MPLCONFIGDIR=str(tmp_path_factory.mktemp("matplotlib"))):
        yield


@pytest.fixture(autouse=True)
def _isolate_home_directory(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path_factory.mktemp("home")))


@pytest.fixture(scope="module")
def blank_figures():
    """Make matplotlib save empty pages, for a module that reads no figure. Messor's plotting code runs."""
    with (
        mock.patch("matplotlib.figure.Figure.draw"),
        mock.patch("matplotlib.layout_engine.ConstrainedLayoutEngine.execute"),
    ):
        yield
