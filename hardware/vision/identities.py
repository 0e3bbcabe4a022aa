"""Keeps the indices of coloured tokens of one kind from frame to frame."""

import numpy as np
from scipy.optimize import linear_sum_assignment

from messor.hardware.vision.blob_detector import Spots
from messor.hardware.vision.view import Points

_MAX_AMBIGUOUS_FRAMES = 20
_AMBIGUITY_RATIO = 4.0  # of a hidden token's distance to the assigned token's
_TENTATIVE_RANGE_DIAMETERS = 1.0
_NEW_TOKEN_DIAMETERS = 2.0  # beyond which a token that was never seen explains a spot better than a move
_ORDER_WEIGHT = 1e-6


class TokenMatcher:
    """Assigns spots to `token_count` tokens. Those of the first frame are numbered from left to right."""

    def __init__(self, token_count: int, diameter_cm: float) -> None:
        self._diameter_cm = diameter_cm
        self._last_cm = np.full((token_count, 2), np.nan)
        self._ambiguous_frame_counts = np.zeros(token_count, int)
        self._surplus_cm = np.empty((0, 2))

    @property
    def surplus_count(self) -> int:
        """The number of certain spots in the latest frame that belong to no token."""
        return len(self._surplus_cm)

    def match_spots(self, spots: Spots) -> Points:
        """Return the tokens' positions (tokens, 2) in cm, with NaN for a token that has no spot.

        A spot that was surplus in the previous frame never replaces a hidden token.
        """
        if not self.surplus_count and len(spots.certain) == len(self._last_cm):
            distances_cm = _measure_distances(self._last_cm, spots.certain)
            nearest = distances_cm.argmin(axis=1)
            # The usual frame shows each token where no other one can be, and needs no assignment.
            if distances_cm.min(axis=1).max() < self._diameter_cm / 3 and len({*nearest}) == len(nearest):
                self._last_cm = spots.certain[nearest]
                self._ambiguous_frame_counts[:] = 0
                return self._last_cm.copy()
        is_free = (_measure_distances(spots.certain, self._surplus_cm) > self._diameter_cm / 2).all(axis=1)
        free_cm = spots.certain[is_free]
        tentative_cm = self._select_tentative(spots)
        candidates_cm = np.concatenate([free_cm, tentative_cm])
        distances_cm = _measure_distances(self._last_cm, candidates_cm)
        order_costs = np.abs(np.arange(len(self._last_cm))[:, None] - np.arange(len(candidates_cm)))
        # The root of the distance favours one long move over several short ones, as most tokens rest.
        new_token_costs = np.sqrt(_NEW_TOKEN_DIAMETERS * self._diameter_cm) + _ORDER_WEIGHT * order_costs
        costs = np.where(np.isnan(distances_cm), new_token_costs, np.sqrt(distances_cm))
        tokens, spot_indices = linear_sum_assignment(costs)
        # A token that shows far from where it was may be another one that is still hidden.
        jumps_cm = distances_cm[tokens, spot_indices]
        alternatives_cm = np.fmin.reduce(
            np.delete(distances_cm, tokens, axis=0)[:, spot_indices], initial=np.inf
        )
        is_ambiguous = (
            (jumps_cm > self._diameter_cm)
            & (alternatives_cm < _AMBIGUITY_RATIO * jumps_cm)
            & (self._ambiguous_frame_counts[tokens] < _MAX_AMBIGUOUS_FRAMES)
        )
        matched_tokens = tokens[~is_ambiguous]
        self._ambiguous_frame_counts[tokens] += 1
        self._ambiguous_frame_counts[matched_tokens] = 0
        positions_cm = np.full_like(self._last_cm, np.nan)
        positions_cm[matched_tokens] = candidates_cm[spot_indices[~is_ambiguous]]
        self._last_cm[matched_tokens] = positions_cm[matched_tokens]
        unassigned_cm = np.delete(free_cm, spot_indices[spot_indices < len(free_cm)], axis=0)
        self._surplus_cm = np.concatenate([spots.certain[~is_free], unassigned_cm])
        return positions_cm

    def _select_tentative(self, spots: Spots) -> Points:
        """Return the tentative spots that continue a track for which no certain spot is nearer."""
        free_count = len(self._last_cm) + self.surplus_count - len(spots.certain)
        if not len(spots.tentative) or free_count <= 0:
            return np.empty((0, 2))
        all_cm = np.concatenate([spots.certain, spots.tentative])
        range_cm = _TENTATIVE_RANGE_DIAMETERS * self._diameter_cm
        distances_cm = np.fmin(_measure_distances(self._last_cm, all_cm), range_cm)
        tokens, spot_indices = linear_sum_assignment(distances_cm)
        is_selected = (distances_cm[tokens, spot_indices] < range_cm) & (spot_indices >= len(spots.certain))
        selected_cm = spots.certain
        for spot_cm in all_cm[spot_indices[is_selected]]:
            # Tokens cannot overlap, and a tentative spot never makes a certain one surplus.
            is_clear = (np.hypot(*(selected_cm - spot_cm).T) > self._diameter_cm / 2).all()
            if is_clear and len(selected_cm) < len(spots.certain) + free_count:
                selected_cm = np.vstack([selected_cm, spot_cm])
        return selected_cm[len(spots.certain) :]


def _measure_distances(first_cm: Points, second_cm: Points) -> Points:
    """Return the distances (n, m) between points (n, 2) and (m, 2)."""
    offsets_cm = first_cm[:, None] - second_cm
    return np.hypot(offsets_cm[..., 0], offsets_cm[..., 1])
