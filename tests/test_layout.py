"""Checks the dependency order of the layers, and the package list. Ruff's T20 confines `print` to messor/."""

import ast
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
LAYERS = ["core", "controllers", "sim", "evolution", "hardware", "calibration", "messor"]


def list_imported_names(layer):
    """Return the dotted names that the modules of `layer` import, and assert that no import is relative."""
    names = []
    for path in (ROOT / layer).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                names += [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                assert node.level == 0, f"{path} has a relative import"
                names += [f"{node.module}.{alias.name}" for alias in node.names]
    return names


@pytest.mark.parametrize("layer", LAYERS[:-1])
def test_layer_imports_only_from_lower_layers(layer):
    names = list_imported_names(layer)
    imported_layers = {name.split(".")[1] for name in names if name.startswith("messor.")}
    assert imported_layers <= set(LAYERS[: LAYERS.index(layer) + 1])
    assert layer != "hardware" or "evolution" not in imported_layers
    assert not {name.split(".")[0] for name in names} & {"rich", "typer", "pickle"}


def test_every_package_is_listed_for_the_wheel():
    packages = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    directories = {path.parent.relative_to(ROOT) for layer in LAYERS for path in (ROOT / layer).rglob("*.py")}
    assert {name.removeprefix("messor.") for name in packages} == {
        ".".join(path.parts).removeprefix("messor.") for path in directories
    }
