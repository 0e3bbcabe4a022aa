"""The file formats that --out can name, by their suffixes."""

from collections.abc import Iterable
from pathlib import Path

from messor.core.errors import InputError

HTML_SUFFIXES = (".html", ".htm")
VIDEO_SUFFIXES = (".mp4", ".avi")
FIGURE_SUFFIXES = (".svg", ".pdf", ".png")
CSV_SUFFIXES = (".csv",)
C_HEADER_SUFFIXES = (".h",)
INTEL_HEX_SUFFIXES = (".hex",)
_FORMAT_NAMES = {
    C_HEADER_SUFFIXES: "a C header",
    INTEL_HEX_SUFFIXES: "Intel HEX",
    HTML_SUFFIXES: "a page",
    VIDEO_SUFFIXES: "a video",
    FIGURE_SUFFIXES: "a figure",
    CSV_SUFFIXES: "a table",
}


def check_output_path(
    output_path: Path | None, *formats: tuple[str, ...], inputs: Iterable[str | Path] = ()
) -> None:
    """Raise InputError unless `output_path` has a suffix in `formats`, is writable, and is not in `inputs`.

    An `output_path` of None is an omitted option, and passes.
    """
    if output_path is None:
        return
    if not any(output_path.suffix.lower() in suffixes for suffixes in formats):
        choices = ", or ".join(
            f"{' or '.join(suffixes)} for {_FORMAT_NAMES[suffixes]}" for suffixes in formats
        )
        raise InputError(f"--out {output_path}: end the name with {choices}.")
    from messor.core.outputs import check_output_file  # imports pydantic, which --help does not need

    check_output_file(output_path, inputs)
