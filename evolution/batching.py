"""Advances several runs by one generation with shared simulator calls, since one run cannot fill a GPU."""

import dataclasses
from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from messor.evolution.run import EvaluationRequest, Run


def step_runs(runs: Sequence[Run[Any]]) -> None:
    """Advance each run by one generation. The results are those of calling each run's `step`."""
    if len(runs) == 1:
        runs[0].step()
        return
    groups: dict[Hashable, list[tuple[Run[Any], EvaluationRequest]]] = defaultdict(list)
    for run in runs:
        request = run.ask()
        groups[run.batch_key, request.seeds.shape[1]].append((run, request))
    for group in groups.values():
        requests = [request for _, request in group]
        result = requests[0].evaluate(
            np.concatenate([request.teams for request in requests]),
            np.concatenate([request.seeds for request in requests]),
        )
        start = 0
        for run, request in group:
            rows = slice(start, start + len(request.teams))
            run.tell(
                dataclasses.replace(result, **{name: array[rows] for name, array in vars(result).items()})
            )
            start = rows.stop
