"""The geometry of a body that is a convex polygon clipped to a disc. Lengths are in cm."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from messor.core.angles import Floats

MAX_POLYGON_VERTICES = 8
# As in `core.polygons.make_disc_polygon`, so that the outlines of all bodies fit one array.
_SEGMENT_COUNT = 32
_CENTRE_CANDIDATE_COUNT = 401
# Maths libraries differ in their last digits, which must not reach the kernel's constants.
_DIGITS = 6

Point = tuple[float, float]


class Edge(NamedTuple):
    """The points `offset * normal + t * tangent` for t from `start` to `end`.

    The normal points outward, and the tangent is the normal turned anticlockwise.
    """

    normal_x: float
    normal_y: float
    offset: float
    start: float
    end: float

    def get_point(self, tangent_position: float) -> Point:
        """Return the point at `tangent_position` on the edge's line."""
        return (
            round(self.offset * self.normal_x - tangent_position * self.normal_y, _DIGITS),
            round(self.offset * self.normal_y + tangent_position * self.normal_x, _DIGITS),
        )


class Circle(NamedTuple):
    """A circle whose centre is on the robot's forward axis, `x_cm` ahead of the axle."""

    x_cm: float
    radius_cm: float


class Shape(NamedTuple):
    """Straight edges in anticlockwise order. Arcs of the clipping disc join those that do not meet."""

    edges: list[Edge]
    corners: list[Point]
    outline: Floats  # (33, 2), closed, with every corner at an even index
    inscribed: Circle  # the largest circle inside the body
    enclosing: Circle  # the smallest circle around it
    equivalent: Circle  # with the body's area, around its centroid


@lru_cache(64)
def build_shape(vertices: tuple[Point, ...], radius: float) -> Shape:
    """Clip the polygon with `vertices`, in either direction, to the disc of `radius` around the origin.

    Raises ValueError unless the polygon is convex, contains the origin and cuts the disc.
    """
    edges = [clipped for edge in _find_edges(vertices) if (clipped := _clip_edge(edge, radius))]
    if not edges:
        raise ValueError(f"polygon_cm lies outside radius_cm ({radius}), so the body is round. Remove it.")
    corners = list(dict.fromkeys(edge.get_point(t) for edge in edges for t in (edge.start, edge.end)))
    outline = _sample_outline(edges)
    outline.flags.writeable = False  # the cache shares it
    return Shape(edges, corners, outline, *_fit_circles(edges, outline, radius))


def _find_edges(vertices: Sequence[Point]) -> list[Edge]:
    """Return the polygon's edges anticlockwise. Raises ValueError unless it is convex around the origin."""
    if sum(_compute_cross_products(np.array([*vertices, vertices[0]]))) < 0:
        vertices = vertices[::-1]
    edges = []
    for (x0, y0), (x1, y1) in zip(vertices, [*vertices[1:], vertices[0]], strict=True):
        length = math.sqrt((x1 - x0) * (x1 - x0) + (y1 - y0) * (y1 - y0))
        if not length:
            raise ValueError(f"polygon_cm has the vertex [{x0}, {y0}] twice. List each vertex once.")
        normal_x = (y1 - y0) / length
        normal_y = (x0 - x1) / length
        offset = x0 * normal_x + y0 * normal_y
        if offset <= 0 or any(x * normal_x + y * normal_y > offset + 10**-_DIGITS for x, y in vertices):
            raise ValueError(
                f"polygon_cm has an edge from [{x0}, {y0}] to [{x1}, {y1}] that cuts off another vertex or "
                "the middle of the axle, [0, 0]. List the vertices of a convex polygon in order."
            )
        start = y0 * normal_x - x0 * normal_y
        edges.append(Edge(normal_x, normal_y, offset, start, start + length))
    return edges


def _clip_edge(edge: Edge, radius: float) -> Edge | None:
    """Return the part of `edge` inside the disc, or None if there is none."""
    half_chord = math.sqrt(max(radius * radius - edge.offset * edge.offset, 0))
    clipped = edge._replace(start=max(edge.start, -half_chord), end=min(edge.end, half_chord))
    return clipped if clipped.start < clipped.end else None


def _sample_outline(edges: list[Edge]) -> Floats:
    """Return the closed outline. Each edge and arc gets an even number of segments."""
    segments: list[tuple[complex, complex, float]] = []  # start, end, and the angle of an arc or 0
    for edge, next_edge in zip(edges, [*edges[1:], edges[0]], strict=True):
        end = complex(*edge.get_point(edge.end))
        next_start = complex(*next_edge.get_point(next_edge.start))
        segments.append((complex(*edge.get_point(edge.start)), end, 0.0))
        if abs(next_start - end) > 10 * 10**-_DIGITS:
            segments.append((end, next_start, float(np.angle(next_start / end)) % math.tau))
    angles = np.array([angle for _, _, angle in segments])
    segment_counts = np.full(len(segments), 2)
    while segment_counts.sum() < _SEGMENT_COUNT:
        segment_counts[np.argmax(angles / segment_counts)] += 2
    points: list[complex] = []
    for (start, end, angle), segment_count in zip(segments, segment_counts, strict=True):
        fractions = np.arange(segment_count) / segment_count
        points.extend(start * np.exp(1j * angle * fractions) if angle else start + (end - start) * fractions)
    closed = np.array([*points, points[0]])
    return np.column_stack([closed.real, closed.imag]).round(_DIGITS)


def _fit_circles(edges: list[Edge], outline: Floats, radius: float) -> tuple[Circle, Circle, Circle]:
    """Return the inscribed, the enclosing and the equivalent circle."""
    centres = np.linspace(-radius, radius, _CENTRE_CANDIDATE_COUNT)
    edge_distances = [edge.offset - centres * edge.normal_x for edge in edges]
    inner_radii = np.min([radius - np.abs(centres), *edge_distances], axis=0).round(_DIGITS)
    x, y = outline.T
    outer_radii = np.sqrt((np.square(x - centres[:, None]) + y * y).max(axis=1))
    cross_products = _compute_cross_products(outline)
    area = math.fsum(cross_products) / 2
    centroid_x = math.fsum((x[:-1] + x[1:]) * cross_products) / (6 * area)
    circles = [
        (centres[inner_radii == inner_radii.max()].mean(), inner_radii.max()),
        (centres[outer_radii.argmin()], outer_radii.min()),
        (centroid_x, math.sqrt(area / math.pi)),
    ]
    inscribed, enclosing, equivalent = (Circle(*np.round(circle, _DIGITS).tolist()) for circle in circles)
    return inscribed, enclosing, equivalent


def _compute_cross_products(outline: Floats) -> Floats:
    """Return the cross product of each point of a closed outline with the next, for its area."""
    x, y = outline.T
    return np.asarray(x[:-1] * y[1:] - x[1:] * y[:-1])
