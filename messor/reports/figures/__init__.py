"""The style and file output of all figures. Importing this package imports matplotlib, which is slow."""

import io
from contextlib import AbstractContextManager
from pathlib import Path

from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from messor.core.files import replace_atomically, write_text

COLOURS = ("#0072b2", "#56b4e9", "#9b3f8f", "#e69f00", "#23395b", "#cc79a7", "#7a7a7a", "#8c6d31")
_MAX_MARKED_POINT_COUNT = 9
# A fixed hash salt makes SVG files reproducible. The font settings keep text editable.
_STYLE = {
    "svg.hashsalt": "messor",
    "svg.fonttype": "none",
    "pdf.fonttype": 42,
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


def use_plot_style() -> AbstractContextManager[None]:
    """Return a context manager that applies Messor's style. Create and save figures inside it."""
    return style.context(["default", _STYLE])


def get_colour(index: int) -> str:
    """Return the colour of the series `index`. The colours repeat cyclically."""
    return COLOURS[index % len(COLOURS)]


def get_line_marker(point_count: int) -> str | None:
    """Return a marker for a line with few points, which might otherwise be invisible."""
    return "o" if point_count <= _MAX_MARKED_POINT_COUNT else None


def add_legend(axes: Axes, column_count: int) -> None:
    """Add a legend above `axes`."""
    axes.legend(
        loc="lower left",
        bbox_to_anchor=(0, 0.99),
        ncols=column_count,
        frameon=False,
        fontsize=8,
        columnspacing=1,
    )


def to_svg(figure: Figure) -> str:
    """Return `figure` as an SVG document without metadata."""
    _apply_layout(figure)
    buffer = io.StringIO()
    figure.savefig(buffer, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return buffer.getvalue()


def to_inline_svg(document: str) -> str:
    """Return the root element of an SVG `document`, for embedding in an HTML page."""
    return document[document.index("<svg") :]


def save_figure(figure: Figure, path: Path) -> None:
    """Write `figure` atomically as SVG, PDF or PNG, as the suffix of `path` selects."""
    if (suffix := path.suffix.lower()) == ".svg":
        write_text(path, to_svg(figure))
    else:
        _apply_layout(figure)
        with replace_atomically(path) as temporary_path:
            figure.savefig(
                temporary_path, dpi=200, metadata={"CreationDate": None} if suffix == ".pdf" else None
            )


def _apply_layout(figure: Figure) -> None:
    """Position the axes of `figure` once. With a layout engine, every `savefig` would draw it twice."""
    if engine := figure.get_layout_engine():
        engine.execute(figure)
        figure.set_layout_engine(None)
