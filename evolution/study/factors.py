"""Parses the factors of a study file, and selects the levels that a group takes."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator
from typing import Any, get_args, get_origin

from messor.core.config import (
    flatten_dict,
    format_unknown_name,
)
from messor.core.errors import InputError
from messor.evolution.experiment import Experiment
from messor.evolution.study.comparison import NAME_CHARACTERS

_MAX_LEVEL_NAME_LENGTH = 60

Overrides = dict[str, Any]
# For each factor, the overrides of each of its levels.
Factors = dict[str, dict[str, Overrides]]


def parse_factors(
    factor_config: dict[str, Any], classes: Iterable[type[Experiment]], source: object
) -> Factors:
    """Return the factors in the table `factor_config` of a study whose experiments have `classes`."""
    # A flat table contains no tables, so a factor of its name with a table for each level is unambiguous.
    is_flat_by_setting: dict[str, bool] = {}
    for experiment_class in classes:
        for name, field in experiment_class.model_fields.items():
            entries = getattr(field.annotation, "model_fields", {}).values()
            is_flat = bool(entries) and not any(_can_hold_table(entry.annotation) for entry in entries)
            is_flat_by_setting[name] = is_flat and is_flat_by_setting.get(name, True)
    del is_flat_by_setting["kind"]
    return dict(_iter_factors(factor_config, is_flat_by_setting, source))


def _can_hold_table(annotation: Any) -> bool:
    """Return whether a value of the type `annotation` can be or contain a TOML table."""
    is_table = get_origin(annotation) is dict or hasattr(annotation, "model_fields")
    return is_table or any(map(_can_hold_table, get_args(annotation)))


def _iter_factors(
    factor_config: dict[str, Any], is_flat_by_setting: dict[str, bool], source: object, prefix: str = ""
) -> Iterator[tuple[str, dict[str, Overrides]]]:
    """Yield the name of each factor, and the overrides of each of its levels.

    A factor is a setting with a list of values, or a name with a table of overrides for each level.
    """
    for key, value in factor_config.items():
        factor = prefix + key
        is_setting = factor.partition(".")[0] in is_flat_by_setting
        if isinstance(value, list) and value:
            levels = [(_format_level_name(item), {factor: item}) for item in value]
        elif (
            isinstance(value, dict)
            and value
            and all(isinstance(item, dict) for item in value.values())
            and (not is_setting or is_flat_by_setting.get(factor))
        ):
            levels = [(_format_level_name(name), item) for name, item in value.items()]
        elif isinstance(value, dict) and value and is_setting:
            yield from _iter_factors(value, is_flat_by_setting, source, f"{factor}.")
            continue
        else:
            raise InputError(
                f"{source}: factors.{factor} is {value!r}. A factor is a setting with a list of values, "
                "or a name of your own with a table of settings for each level. Such a name must not be "
                f"one of: {', '.join(is_flat_by_setting)}."
            )
        if len(dict(levels)) < len(levels):
            raise InputError(f"{source}: factors.{factor} has two levels of one name. Rename or remove one.")
        yield factor, dict(levels)


def check_levels_take_effect(
    level_overrides: dict[str, Overrides], later_layers: list[Overrides], source: str
) -> None:
    """Raise InputError if later layers replace all overrides of a level, which would mislabel its results."""
    keys = [
        {key.lower() for key in flatten_dict(layer)} for layer in (*level_overrides.values(), *later_layers)
    ]
    for index, factor in enumerate(level_overrides):
        if keys[index] and keys[index] <= set().union(*keys[index + 1 :]):
            raise InputError(
                f"{source}: the factor {factor} has no effect, since a later change also sets "
                f"{', '.join(sorted(keys[index]))}. Remove one of the two."
            )


def _format_level_name(value: Any) -> str:
    """Return `value` as text that is valid within a condition's name."""
    text = unicodedata.normalize("NFC", str(value).lower())
    words = re.split(rf"[^{NAME_CHARACTERS}]|[\s_]", text)
    return "_".join(filter(None, words))[:_MAX_LEVEL_NAME_LENGTH]


def select_levels(
    factors: Factors, cross: list[str] | None, only: Overrides, source: str
) -> dict[str, list[str]]:
    """Return the names of the levels of each factor, for a group's settings `cross` and `only`."""

    def check_names(noun: str, names: Iterable[str], valid_names: Collection[str]) -> None:
        for name in names:
            if name not in valid_names:
                raise InputError(f"{source}: {format_unknown_name(noun, name, valid_names)}")

    crossed_factors = list(factors) if cross is None else [name.lower() for name in cross]
    restricted_levels = {
        factor: list(map(_format_level_name, levels if isinstance(levels, list) else [levels]))
        for factor, levels in flatten_dict(only).items()
    }
    check_names("factor", crossed_factors, factors)
    check_names("factor", restricted_levels, crossed_factors)
    for factor, level_names in restricted_levels.items():
        check_names("level", level_names, factors[factor])
    if not all(restricted_levels.values()):
        raise InputError(f"{source}: a list in `only` is empty. Name at least one level.")
    return {factor: restricted_levels.get(factor, list(factors[factor])) for factor in crossed_factors}
