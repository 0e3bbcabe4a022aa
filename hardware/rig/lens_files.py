"""Reads the calibration files of OpenCV (YAML, XML, JSON) and ROS (camera_info YAML)."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import yaml

from messor.core.config import format_unknown_name
from messor.core.errors import InputError

MAX_LENS_FILE_BYTES = 1_000_000
# The first key is that of OpenCV's samples and of ROS. The others are from tutorials and message dumps.
_MATRIX_KEYS = ("camera_matrix", "K", "mtx")
_DISTORTION_KEYS = ("distortion_coefficients", "dist_coeffs", "dist_coeff", "D", "dist")
_WIDTH_KEYS = ("image_width", "width")
_HEIGHT_KEYS = ("image_height", "height")
_SIZE_KEYS = ("camera_resolution", "image_size")
_COEFFICIENT_COUNTS = {"plumb_bob": (4, 5), "rational_polynomial": (8, 12, 14), "equidistant": (4,)}
_MAX_SKEW_ERROR_PX = 0.5
_MAX_CENTRE_OFFSET = 0.15  # as a fraction of the image's width or height
_MAX_MATRIX_DEPTH = 2


def parse_calibration(text: str, path: Path) -> dict[str, Any]:
    """Return the table of a `Lens` for `text`, which is the content of the OpenCV or ROS file `path`.

    Raises InputError if the file is malformed, or leaves the image size or the distortion model open.
    """
    try:
        entries = _parse_entries(text)
        width_px, height_px = _read_image_size(entries)
        distortion = _read_numbers(entries, _DISTORTION_KEYS)
        return {
            "width_px": width_px,
            "height_px": height_px,
            **_read_intrinsics(entries, width_px, height_px),
            "distortion": distortion,
            "projection": _read_projection(entries, len(distortion)),
        }
    except (yaml.YAMLError, ElementTree.ParseError, RecursionError) as error:
        raise InputError(f"{path} is not a valid lens file of Messor, OpenCV or ROS: {error}") from error
    except ValueError as error:
        raise InputError(f"{path}: {error}") from error


def _parse_entries(text: str) -> dict[str, list[yaml.Node]]:
    """Return the top-level values by normalised key. They stay syntax nodes, so no tag is constructed."""
    if text.lstrip().startswith("<"):
        root = _convert_element(ElementTree.fromstring(text.lstrip()))
    else:
        # OpenCV's header "%YAML:1.0" is not valid YAML. A dump of a ROS topic has several documents.
        root = next(iter(yaml.compose_all(re.sub(r"(?m)^%YAML.*", "", text), yaml.BaseLoader)), None)
    return _group_values_by_key(root)


def _convert_element(element: ElementTree.Element) -> yaml.Node:
    """Return the YAML node that is equivalent to an element of OpenCV's XML."""
    if len(element):
        pairs = [(yaml.ScalarNode("", child.tag), _convert_element(child)) for child in element]
        return yaml.MappingNode("", pairs)
    scalars = [yaml.ScalarNode("", word) for word in (element.text or "").split()]
    return scalars[0] if len(scalars) == 1 else yaml.SequenceNode("", scalars)


def _normalize_key(key: str) -> str:
    return re.sub(r"[\s_-]", "", key).lower()


def _group_values_by_key(node: yaml.Node | None) -> dict[str, list[yaml.Node]]:
    """Return the values of a mapping node by normalised key. Any other node gives an empty dict."""
    entries: dict[str, list[yaml.Node]] = {}
    for key, value in node.value if isinstance(node, yaml.MappingNode) else ():
        if isinstance(key, yaml.ScalarNode):
            entries.setdefault(_normalize_key(key.value), []).append(value)
    return entries


def _find_node(entries: dict[str, list[yaml.Node]], keys: Iterable[str]) -> yaml.Node | None:
    """Return the value of whichever of the synonymous `keys` is present."""
    matches = [(key, node) for key in keys for node in entries.get(_normalize_key(key), ())]
    if len(matches) > 1:
        raise ValueError(f"{matches[0][0]} is given again as {matches[1][0]}. Remove one.")
    return matches[0][1] if matches else None


def _read_numbers(entries: dict[str, list[yaml.Node]], keys: tuple[str, ...]) -> list[float]:
    """Return the numbers of a scalar, a list or a matrix in row-major order."""
    if (node := _find_node(entries, keys)) is None:
        raise ValueError(f"{keys[0]} is missing. Add it, or name another lens file.")
    nodes = [_find_node(_group_values_by_key(node), ["data"]) or node]
    for _ in range(_MAX_MATRIX_DEPTH):
        nodes = [
            item
            for parent in nodes
            for item in (parent.value[:100] if isinstance(parent, yaml.SequenceNode) else [parent])
        ]
    numbers = []
    for item in nodes:
        word = item.value if isinstance(item, yaml.ScalarNode) else "a nested value"
        try:
            numbers.append(float(word))
        except ValueError:
            raise ValueError(f"{keys[0]} holds {word[:40]!r}; expected a number.") from None
    return numbers


def _read_word(entries: dict[str, list[yaml.Node]], key: str) -> str | None:
    """Return a scalar in lower case, or None if it is absent."""
    if (node := _find_node(entries, [key])) is None:
        return None
    if not isinstance(node, yaml.ScalarNode):
        raise ValueError(f"{key} is a list or a table; expected one value.")
    return node.value.strip(' "').lower()


def _read_image_size(entries: dict[str, list[yaml.Node]]) -> tuple[float, float]:
    """Return the width and height in pixels. Raises ValueError if the images are binned or cropped."""
    if _find_node(entries, _SIZE_KEYS) and not _find_node(entries, _WIDTH_KEYS):
        size_px = _read_numbers(entries, _SIZE_KEYS)
    else:
        size_px = _read_numbers(entries, _WIDTH_KEYS) + _read_numbers(entries, _HEIGHT_KEYS)
    if len(size_px) != 2:
        raise ValueError(f"the image size has {len(size_px)} numbers; expected a width and a height.")
    region = _group_values_by_key(_find_node(entries, ["roi"]))
    is_binned = any(_read_word(entries, key) not in (None, "0", "1") for key in ("binning_x", "binning_y"))
    is_cropped = any(_read_word(region, key) not in (None, "0") for key in ("x_offset", "y_offset"))
    if is_binned or is_cropped:
        raise ValueError("binning or roi is set, so the images differ from those calibrated. Unset them.")
    return size_px[0], size_px[1]


def _read_intrinsics(
    entries: dict[str, list[yaml.Node]], width_px: float, height_px: float
) -> dict[str, float]:
    """Return fx, fy, cx and cy. Raises ValueError unless the camera matrix fits the image size."""
    matrix = _read_numbers(entries, _MATRIX_KEYS)
    if len(matrix) != 9 or [matrix[3], *matrix[6:]] != [0, 0, 0, 1]:
        raise ValueError(f"camera_matrix is {matrix[:12]}; expected [fx, 0, cx, 0, fy, cy, 0, 0, 1].")
    fx, skew, cx, _, fy, cy = matrix[:6]
    if abs(skew) * height_px / 2 > _MAX_SKEW_ERROR_PX * abs(fy):
        raise ValueError(f"camera_matrix has a skew of {skew:g}; expected 0. Calibrate with the skew fixed.")
    if any(
        abs(centre - side / 2) > _MAX_CENTRE_OFFSET * side
        for centre, side in [(cx, width_px), (cy, height_px)]
    ):
        raise ValueError(
            f"the principal point ({cx:g}, {cy:g}) is far from the centre of an image of {width_px:g} by "
            f"{height_px:g} pixels. Set image_width and image_height to the size of the calibration images."
        )
    return {"fx": fx, "fy": fy, "cx": cx, "cy": cy}


def _read_projection(entries: dict[str, list[yaml.Node]], coefficient_count: int) -> str:
    """Return "pinhole" or "fisheye". Raises ValueError if the file does not determine the model."""
    model = _read_word(entries, "distortion_model")
    fisheye_flag = _read_word(entries, "fisheye_model")  # OpenCV's calibration tutorial writes it
    if model == "fisheye" or (model is None and fisheye_flag in ("1", "true")):
        model = "equidistant"
    if model is None:
        if coefficient_count == 4 and fisheye_flag not in ("0", "false"):
            raise ValueError(
                "4 distortion coefficients can belong to a fisheye or to an ordinary lens. "
                "Add distortion_model, with the value equidistant or plumb_bob."
            )
        return "pinhole"
    if model not in _COEFFICIENT_COUNTS:
        raise ValueError(format_unknown_name("distortion_model", model, _COEFFICIENT_COUNTS))
    if coefficient_count not in _COEFFICIENT_COUNTS[model]:
        expected = " or ".join(map(str, _COEFFICIENT_COUNTS[model]))
        raise ValueError(
            f"distortion_coefficients has {coefficient_count} numbers; {model} needs {expected}."
        )
    return "fisheye" if model == "equidistant" else "pinhole"
