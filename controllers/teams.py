"""Converts arrays of weights or genes into the genomes of teams."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from messor.controllers.network import Network
from messor.core.errors import InputError


def to_team_genomes(teams: ArrayLike, network: Network, robot_count: int) -> NDArray[Any]:
    """Return (teams, robots, genes) genomes for `network`.

    `teams` has that shape, or (teams, genes) for clones. Floats are weights, and integers are genes. Raises
    InputError for any other shape.
    """
    gene_count = network.gene_count
    try:
        values = np.asarray(teams)
    except ValueError:
        raise InputError("teams is ragged; expected all teams to have one shape.") from None
    if not values.size or values.shape[1:] not in ((gene_count,), (1, gene_count), (robot_count, gene_count)):
        raise InputError(
            f"teams has shape {values.shape}; expected (teams, {gene_count}) for clones or "
            f"(teams, {robot_count}, {gene_count}). For one team, add an axis: genome[None]."
        )
    genomes = network.encode_weights(values).reshape(len(values), -1, gene_count)
    return np.broadcast_to(genomes, (len(genomes), robot_count, gene_count))


def collapse_clones(team: NDArray[Any]) -> NDArray[Any]:
    """Return a view of the (robots, genes) `team`, with only its first genome if all are equal."""
    return team[:1] if (team == team[0]).all() else team
