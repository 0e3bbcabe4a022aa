"""Implements `messor calibrate camera`."""

import itertools
import json
import os
from contextlib import closing
from pathlib import Path

from messor.calibration.data.board_views import (
    MAX_VIDEO_VIEW_COUNT,
    Board,
    BoardView,
    detect_in_frames,
    detect_in_photos,
    load_views,
    save_views,
)
from messor.calibration.fits.lens import CONFIDENCE, LensFit, fit_lens
from messor.commands.console import print_message
from messor.commands.track import open_frames
from messor.core.outputs import OutputDirectory, check_output_file, write_with_backup
from messor.reports.figures import save_figure, use_plot_style
from messor.reports.figures.lens import plot_lens_fit


def calibrate_camera(source: str, board: Board, output_path: Path, as_json: bool) -> None:
    """Fit a lens to the views of `board` in `source`, write it to `output_path`, and print a report.

    `source` is a directory of photos, a video, a camera, a URL, or a file of corners from an earlier run.
    """
    check_output_file(output_path, [source])
    sidecars = OutputDirectory(output_path.parent, f"lens-{output_path.name}")
    plot_name = f"{output_path.stem}_fit.svg"
    if output_path.is_file():  # Messor 0.1.0 wrote the plot without a manifest
        sidecars.adopt_unrecorded([plot_name])
    sidecars.check_writable([plot_name])
    if Path(source).is_dir():
        views = detect_in_photos(Path(source), board)
    elif Path(source).suffix.lower() == ".json":
        views = load_views(Path(source))
    else:
        views = _capture_views(source, board, output_path)
    fit = fit_lens(views, board.advice)
    for name, reason in fit.left_out.items():
        print_message(f"Left out {name}: {reason}.")
    if backup_path := write_with_backup(output_path, fit.lens.save):
        print_message(f"The earlier {output_path.name} is now {backup_path}.")
    with use_plot_style():
        plot_path = sidecars.write(plot_name, lambda path: save_figure(plot_lens_fit(fit), path))
    if as_json:
        results = {key: value for key, value in fit._asdict().items() if key not in ("lens", "residuals")}
        print(json.dumps(fit.lens.to_dict() | results | {"views": len(fit.residuals)}))
    else:
        print(f"{_format_report(fit)}\nWrote {output_path}, for camera.lens in a rig file, and {plot_path}.")


def _capture_views(source: str, board: Board, output_path: Path) -> list[BoardView]:
    """Return the views in a video or a live camera. They are also saved, even after an interruption."""
    views: list[BoardView] = []
    print_message("Hold the board still at many positions and tilts.")
    try:
        with closing(open_frames(source)) as frames:
            for view in detect_in_frames(frames, board):
                views.append(view)
                print_message(f"View {len(views)} of {MAX_VIDEO_VIEW_COUNT}")
    finally:
        if views:
            corners_path = _find_unused_corners_path(output_path)
            save_views(views, corners_path)
            print_message(f"Saved the corners in {corners_path}. Give that file as SOURCE to repeat the fit.")
    return views


def _find_unused_corners_path(output_path: Path) -> Path:
    """Return NAME_corners.json or the first unused NAME_corners.N.json, so that no capture is replaced."""
    infixes = itertools.chain([""], (f".{number}" for number in itertools.count(1)))
    paths = (output_path.with_name(f"{output_path.stem}_corners{infix}.json") for infix in infixes)
    return next(path for path in paths if not os.path.lexists(path))


def _format_report(fit: LensFit) -> str:
    return (
        f"Fitted the {fit.model} model to {len(fit.residuals)} views of {fit.lens.width_px} by "
        f"{fit.lens.height_px} pixels, with an error of {fit.rms_px:.2f} px RMS.\n"
        f"The held-out error is {fit.check_rms_px:.2f} px RMS, from {fit.check_rms_px_before:.2f} without "
        "a distortion model.\n"
        f"The focal length is {fit.lens.fx:.1f} px, within {fit.focal_uncertainty:.2%} at {CONFIDENCE:.0%} "
        f"confidence. The picture's edge is uncertain by about {fit.edge_uncertainty_px:.1f} px."
    )
