"""Loads a study file, and expands its factors into conditions."""

import itertools
import math
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from pydantic import Field

from messor.core.config import (
    Integer,
    Name,
    Settings,
    apply_overrides,
    flatten_dict,
    format_unknown_name,
    normalize_keys,
)
from messor.core.errors import InputError
from messor.core.files import read_toml, resolve_preset_path
from messor.evolution import experiment_loader
from messor.evolution.experiment import Experiment
from messor.evolution.study.design import (
    MAX_CONDITIONS,
    MAX_RUNS_PER_CONDITION,
    Claim,
    Condition,
    Study,
    match_condition_names,
)
from messor.evolution.study.factors import Overrides, check_levels_take_effect, parse_factors, select_levels

STUDY_PRESET_DIRECTORY = Path(__file__).parent / "presets"


class _Group(Settings):
    """A subset of a study's conditions."""

    experiment: str | None = None
    """The preset or file that the group starts from. If it is not set, the study's is used."""
    cross: list[str] | None = None
    """The factors that the group crosses. If it is not set, all factors are crossed."""
    only: Overrides = Field({})
    """The levels that the group takes of a factor. It takes all levels of the other factors."""
    set: Overrides = Field({})
    """The settings that change in every condition of the group."""
    runs: Integer | None = Field(None, ge=1, le=MAX_RUNS_PER_CONDITION)
    """The number of runs of each condition. If it is not set, the study's is used."""


class _StudyFile(Settings):
    """The content of a study file."""

    title: str = ""
    """The title of the report. If it is empty, the file's name is used."""
    experiment: str
    """The preset or file that every condition starts from."""
    set: Overrides = Field({})
    """The settings that change in every condition."""
    runs: Integer = Field(10, ge=1, le=MAX_RUNS_PER_CONDITION)
    """The number of independent runs of each condition."""
    seed: Integer = Field(0, ge=0)
    """The seed from which each run's seed is derived."""
    departure: str = ""
    """This describes how the study differs from the original one."""
    factors: dict[str, Any] = Field({})
    """Each factor is a setting with a list of values, or a name with a table of settings for each level."""
    groups: dict[Name, _Group] = Field({})
    """Each group crosses some of the factors. Without groups, all factors are crossed."""
    skip: list[str] = Field([])
    """Conditions that match one of these patterns get no runs."""
    figures: dict[Name, list[str]] = Field({})
    """The conditions that each figure shows."""
    scales: dict[Name, Overrides] = Field({})
    """Each scale is a set of changes to this file, which --scale selects."""
    claims: list[Claim] = Field([], max_length=1000)
    """The claims to test. Without any, each condition is compared with the first."""


def load_study(
    name_or_path: str | Path,
    overrides: Mapping[str, Any] | None = None,
    runs: int | None = None,
    seed: int | None = None,
    scale: str | None = None,
) -> Study:
    """Load a study.

    Args:
        name_or_path: The name of a preset, or the path of a TOML file.
        overrides: Settings by dotted key, for every condition.
        runs: The number of runs of every condition that is not skipped, in place of the file's.
        seed: The study's seed, in place of the file's.
        scale: The name of one of the file's `scales`.

    Raises:
        InputError: If the file cannot be read, or it or one of its conditions is invalid.
    """
    path = resolve_preset_path(name_or_path, STUDY_PRESET_DIRECTORY, "study")
    overrides = flatten_dict(overrides or {})
    study_file = _read_study_file(path, scale, name_or_path)
    conditions = _create_conditions(study_file, path, overrides, name_or_path)
    names = [condition.name for condition in conditions]
    skipped_names = match_condition_names(study_file.skip, names, f"{name_or_path}: skip")
    override_notes = "".join(f" Run with {key} = {value}." for key, value in overrides.items())
    config = {
        "title": study_file.title or path.stem,
        "seed": study_file.seed if seed is None else seed,
        "departure": (study_file.departure + override_notes).strip(),
        "conditions": [
            dict(condition) | {"runs": 0 if condition.name in skipped_names else runs or condition.runs}
            for condition in conditions
        ],
        "figures": {
            figure: [name.lower() for name in condition_names]
            for figure, condition_names in study_file.figures.items()
        },
        "claims": study_file.claims or _create_default_claims(names),
    }
    return Study.validate_dict(config, name_or_path)


def _create_conditions(
    study_file: _StudyFile, path: Path, overrides: Overrides, source: object
) -> list[Condition]:
    """Return a condition for each combination of levels in each group."""
    groups = study_file.groups or {"": _Group.model_validate({})}
    base_paths = {
        name: resolve_preset_path(
            group.experiment or study_file.experiment,
            experiment_loader.PRESET_DIRECTORY,
            "preset",
            path.parent,
        )
        for name, group in groups.items()
    }
    classes = {name: experiment_loader.read_experiment_class(base) for name, base in base_paths.items()}
    factors = parse_factors(study_file.factors, classes.values(), source)
    conditions: list[Condition] = []
    for group_name, group in groups.items():
        group_overrides = _filter_overrides(overrides, classes[group_name], classes.values())
        selected_levels = select_levels(factors, group.cross, group.only, f"{source}: groups.{group_name}")
        if len(conditions) + math.prod(map(len, selected_levels.values())) > MAX_CONDITIONS:
            raise InputError(f"{source} has over {MAX_CONDITIONS:,} conditions. Split the study.")
        for level_names in itertools.product(*selected_levels.values()):
            name = "-".join(filter(None, [group_name, *level_names])) or "base"
            levels = dict(zip(selected_levels, level_names, strict=True))
            level_overrides = {factor: factors[factor][level] for factor, level in levels.items()}
            condition_source = f"{source}, condition {name}"
            check_levels_take_effect(level_overrides, [group.set, group_overrides], condition_source)
            layers = [study_file.set, *level_overrides.values(), group.set]
            experiment = experiment_loader.load_with_overrides(
                base_paths[group_name], layers, path, group_overrides, condition_source
            )
            fields = {"name": name, "group": group_name, "levels": levels, "experiment": experiment}
            conditions.append(
                Condition.validate_dict(fields | {"runs": group.runs or study_file.runs}, source)
            )
    for factor in factors:
        if not any(factor in condition.levels for condition in conditions):
            raise InputError(f"{source}: no group crosses the factor {factor}. Add it to one, or remove it.")
    return conditions


def _filter_overrides(
    overrides: Overrides, group_class: type[Experiment], all_classes: Collection[type[Experiment]]
) -> Overrides:
    """Return `overrides` without the keys that only the study's other kinds of experiment have.

    A key that no kind has is kept, so that validation reports it.
    """
    return {
        key: value
        for key, value in overrides.items()
        if group_class.has_key(key) or not any(cls.has_key(key) for cls in all_classes)
    }


def _read_study_file(path: Path, scale: str | None, source: object) -> _StudyFile:
    """Read the study file `path`, and apply the overrides of `scale` to the file itself."""
    config = normalize_keys(read_toml(path), source)
    study_file = _StudyFile.validate_dict(config, source)
    if scale is None:
        return study_file
    if scale.lower() not in study_file.scales:
        problem = (
            format_unknown_name("scale", scale, study_file.scales)
            if study_file.scales
            else "the study has no scales."
        )
        raise InputError(f"--scale {scale}: {problem}")
    return _StudyFile.validate_dict(
        apply_overrides(config, study_file.scales[scale.lower()]), f"{source}, scales.{scale}"
    )


def _create_default_claims(names: list[str]) -> list[dict[str, Any]]:
    """Return a claim that each of the conditions `names` differs from the first, if there are several."""
    comparisons = [f"{name} != {names[0]}" for name in names[1:]]
    claim = {"id": "all", "text": f"Each condition differs from {names[0]}.", "comparisons": comparisons}
    return [claim] if comparisons else []
