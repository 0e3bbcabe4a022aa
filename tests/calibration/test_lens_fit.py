"""Lens fits to corners from cameras with known optics."""

import numpy as np
import pytest
from support.lenses import CAMERAS, CENTRE_PX, create_views, measure_edge_error

from messor.calibration.data.boards import Corners
from messor.calibration.fits.acceptance import FitRejectedError
from messor.calibration.fits.lens import fit_lens


def replace_pixels(view, pixels):
    return view._replace(corners=Corners(view.corners.board_cm, pixels.astype(np.float32)))


def scale_view(view, factor):
    return replace_pixels(view, CENTRE_PX + factor * (view.corners.pixels - CENTRE_PX))


@pytest.mark.parametrize("name", CAMERAS)
def test_selected_model_is_accurate_out_to_the_image_corners(name, capsys):
    camera = CAMERAS[name]
    fit = fit_lens(create_views(camera, count=20, noise_px=0.05))
    assert not fit.left_out
    assert fit.lens.projection == ("pinhole" if name in ("rectilinear", "barrel") else "fisheye")
    assert fit.lens.fx == pytest.approx(camera.focal_px, rel=0.001)
    assert measure_edge_error(camera, fit.lens) < 3
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize("name", ["barrel", "equisolid"])
def test_zoomed_noisy_and_misdetected_views_are_excluded(name):
    camera = CAMERAS[name]
    views = create_views(camera, count=20)
    rng = np.random.default_rng(0)
    views[0] = scale_view(views[0], 1.1)
    views[1] = replace_pixels(views[1], rng.normal(views[1].corners.pixels, 1.5))
    views[2] = replace_pixels(views[2], np.roll(views[2].corners.pixels, 1, axis=0))
    fit = fit_lens(views)
    assert fit.left_out.keys() == {view.name for view in views[:3]}
    assert "zoom" in fit.left_out[views[0].name]
    assert "blurred" in fit.left_out[views[1].name]
    assert fit.lens.fx == pytest.approx(camera.focal_px, rel=0.003)


def test_two_equal_groups_with_different_zoom_are_rejected():
    views = create_views(CAMERAS["barrel"], count=16)
    views[::2] = [scale_view(view, 1.1) for view in views[::2]]
    with pytest.raises(FitRejectedError, match="disagree with the rest"):
        fit_lens(views)


def test_views_of_only_the_centre_of_a_fisheye_are_rejected():
    with pytest.raises(FitRejectedError, match="picture's corners"):
        fit_lens(create_views(CAMERAS["equisolid"], noise_px=0.2, coverage=0.55))


def test_random_corners_are_rejected():
    rng = np.random.default_rng(0)
    views = create_views(CAMERAS["barrel"], count=5)
    with pytest.raises(FitRejectedError):
        fit_lens([replace_pixels(view, rng.uniform(0, 700, (54, 2))) for view in views])
