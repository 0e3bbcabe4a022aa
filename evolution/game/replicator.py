"""Replicator dynamics: dx_i/dt = x_i ((A x)_i - x A x).

x holds the frequencies of the strategies, and A the payoffs of the row's strategy against the column's.
"""

import functools
import itertools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import integrate, linalg, optimize

from messor.core.angles import Floats

# These apply to payoffs that are normalized to a range of 1.
_TOLERANCE = 1e-9
_EIGENVALUE_TOLERANCE = 1e-7
_INTEGRATION_TIME = 2000.0


class RestPoint(NamedTuple):
    """A state in which no frequency changes, and its linear stability."""

    frequencies: Floats  # (strategies,)
    payoff: float
    stability: str  # stable, neutral, saddle or unstable
    eigenvalues: NDArray[Any]  # complex, (strategies - 1,) per unit of time
    invaders: list[int]  # absent strategies that would earn more


def compute_velocity(payoffs: Floats, frequencies: Floats) -> Floats:
    """Return dx/dt at (..., strategies) `frequencies`, with the same shape."""
    strategy_payoffs = frequencies @ payoffs.T
    return frequencies * (strategy_payoffs - (frequencies * strategy_payoffs).sum(axis=-1, keepdims=True))


def find_rest_points(payoffs: Floats) -> list[RestPoint]:
    """Return a rest point for each set of strategies that can coexist, or one point of each continuum."""
    strategy_count = len(payoffs)
    normalized = _normalize_payoffs(payoffs)
    time_average = _compute_time_average(normalized.tobytes(), strategy_count)
    points = []
    for support_size in range(1, strategy_count + 1):
        for support in map(list, itertools.combinations(range(strategy_count), support_size)):
            solution = _solve_coexistence(normalized[np.ix_(support, support)], time_average[support])
            if solution is not None:
                frequencies = np.zeros(strategy_count)
                frequencies[support] = solution / solution.sum()
                points.append(_classify_rest_point(payoffs, frequencies))
    return points


def find_equilibrium(payoffs: Floats, points: list[RestPoint] | None = None) -> RestPoint:
    """Return the rest point without invaders that is nearest to the time average from equal frequencies.

    `points` may hold the result of `find_rest_points`, so that it is not computed again.
    """
    time_average = _compute_time_average(_normalize_payoffs(payoffs).tobytes(), len(payoffs))
    return min(
        points or find_rest_points(payoffs),
        key=lambda point: (bool(point.invaders), np.linalg.norm(point.frequencies - time_average)),
    )


def _solve_coexistence(payoffs: Floats, initial_guess: Floats) -> Floats | None:
    """Return positive frequencies at which all strategies earn the same, or None if there are none.

    Of several solutions, the one nearest to `initial_guess` is preferred.
    """
    strategy_count = len(payoffs)
    # The frequencies sum to 1, and every strategy earns the same as the first.
    system = np.vstack([np.ones(strategy_count), payoffs[1:] - payoffs[0]])
    right_hand_side = np.eye(strategy_count)[0]
    residual = right_hand_side - system @ initial_guess
    step, _, rank, _ = np.linalg.lstsq(system, residual, rcond=1e-12)
    if np.abs(system @ step - residual).max() > _TOLERANCE:
        return None
    solution = initial_guess + step
    if rank < strategy_count and solution.min() <= _TOLERANCE:
        solution = _find_maximin_solution(system, right_hand_side)
    return solution if solution.min() > _TOLERANCE else None


def _find_maximin_solution(system: Floats, right_hand_side: Floats) -> Floats:
    """Return the solution whose smallest frequency is largest, or zeros if none is non-negative."""
    size = len(system)
    # The last variable is the smallest frequency, and the others are the excess of each frequency over it.
    result = optimize.linprog(
        -np.eye(size + 1)[-1], A_eq=np.column_stack([system, system.sum(axis=1)]), b_eq=right_hand_side
    )
    return result.x[:-1] + result.x[-1] if result.success else np.zeros(size)


def _normalize_payoffs(payoffs: Floats) -> Floats:
    """Shift and scale `payoffs` to the range from 0 to 1."""
    return (payoffs - payoffs.min()) / (np.ptp(payoffs) or 1.0)


@functools.lru_cache(8)
def _compute_time_average(payoff_bytes: bytes, strategy_count: int) -> Floats:
    """Return the long-term mean of the frequencies from an equal start, which also converges on a cycle.

    The payoffs are passed as bytes, since the cache needs hashable arguments.
    """
    payoffs = np.frombuffer(payoff_bytes).reshape(strategy_count, strategy_count)

    def to_frequencies(log_weights: Floats) -> Floats:
        weights = np.exp(log_weights - log_weights.max(axis=0))
        return weights / weights.sum(axis=0)

    solution = integrate.solve_ivp(
        lambda _, log_weights: payoffs @ to_frequencies(log_weights),
        (0, _INTEGRATION_TIME),
        np.zeros(strategy_count),
        t_eval=np.linspace(_INTEGRATION_TIME / 2, _INTEGRATION_TIME, 1000),
        rtol=1e-9,
        atol=1e-9,
    )
    return to_frequencies(solution.y).mean(axis=1)


def _classify_rest_point(payoffs: Floats, frequencies: Floats) -> RestPoint:
    """Return the rest point at `frequencies`, with the stability that its Jacobian's eigenvalues give."""
    normalized = _normalize_payoffs(payoffs)
    strategy_payoffs = normalized @ frequencies
    excess_payoffs = strategy_payoffs - frequencies @ strategy_payoffs
    jacobian = np.diag(excess_payoffs) + frequencies[:, None] * (
        normalized - frequencies @ normalized - strategy_payoffs
    )
    tangent_basis = linalg.null_space(np.ones((1, len(frequencies))))  # directions that keep the sum at 1
    eigenvalues = np.sort_complex(np.linalg.eigvals(tangent_basis.T @ jacobian @ tangent_basis))
    is_growing = eigenvalues.real > _EIGENVALUE_TOLERANCE
    is_decaying = eigenvalues.real < -_EIGENVALUE_TOLERANCE
    if is_growing.any():
        stability = "saddle" if is_decaying.any() else "unstable"
    else:
        stability = "stable" if is_decaying.all() else "neutral"
    invaders = np.flatnonzero(excess_payoffs > _TOLERANCE).tolist()
    return RestPoint(
        frequencies,
        float(frequencies @ payoffs @ frequencies),
        stability,
        eigenvalues * np.ptp(payoffs),
        invaders,
    )
