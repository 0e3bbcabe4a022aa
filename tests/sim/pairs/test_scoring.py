import numpy as np
import pytest

from messor.sim.pairs.scoring import Captures, classify_strategy


def test_match_metrics_and_strategy_thresholds():
    captures = Captures(
        alone=np.array([[[2, 1], [0, 0], [1, 1]]]),
        shared=np.array([[10, 0, 5]]),
        led=np.array([[[8, 2], [0, 0], [0, 5]]]),
    )
    assert captures.shared_fraction == [0.75]
    assert captures.leadership == pytest.approx([(0.6 + 0 + 1) / 3])
    assert captures.first_arrival_fraction == pytest.approx([8 / 15])
    regrouped = captures.group_by_individual(np.array([[0]]), np.array([[1]]))
    assert regrouped.first_arrival_fraction == pytest.approx([7 / 15])
    assert [classify_strategy(0.5, 1), classify_strategy(0.51, 0.6), classify_strategy(0.51, 0.61)] == [
        "non-cooperative",
        "turning",
        "leader/follower",
    ]
