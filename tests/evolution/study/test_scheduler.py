"""Tests that the scheduler keeps completed work when a study fails."""

from concurrent.futures import Executor, Future

import pytest

from messor.core.backends.cpu import CpuBackend
from messor.evolution.study.config import load_study
from messor.evolution.study.scheduler import Pool, run_study
from messor.evolution.study.store import load_store, open_store


class SingleUseExecutor(Executor):
    """Runs its first job at once and then fails, like a cluster whose connection is lost."""

    is_connected = True

    def submit(self, function, /, *arguments):
        if not self.is_connected:
            raise ConnectionError
        self.is_connected = False
        future = Future()
        future.set_result(function(*arguments))
        return future


def test_returned_state_is_saved_when_remote_pool_fails(tmp_path):
    study_path = tmp_path / "study.toml"
    study_path.write_text("experiment = 'bernard_game'\nruns = 2\nset.evolution.generations = 2")
    pool = Pool(SingleUseExecutor(), lambda: 1, CpuBackend)
    with open_store(tmp_path / "output", load_study(study_path)) as store, pytest.raises(ConnectionError):
        run_study(store, pool, lambda _: None)
    assert [run_number for _, run_number in load_store(tmp_path / "output").get_pending_runs()] == [2]
