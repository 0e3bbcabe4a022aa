"""The base class of validated settings, its error messages, and operations on nested dicts of settings."""

import copy
import difflib
import tomllib
from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Annotated, Any, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    StringConstraints,
    ValidationError,
    model_validator,
)

from messor.core.errors import InputError

_MAX_REPORTED_ERRORS = 10
_MAX_VALUE_LENGTH = 60
# Replacements for pydantic's messages, by error type.
_ADVICE_BY_ERROR_TYPE = {
    "bool_type": "It should be true or false, in lower case",
    "model_type": "It should be a table of keys",
    "dict_type": "It should be a table of keys",
    "string_pattern_mismatch": "A name is a letter, then up to 39 letters, digits or underscores",
}


def _normalize_case(value: Any) -> Any:
    """Return a string stripped and in lower case, and any other value unchanged."""
    return value.strip().lower() if isinstance(value, str) else value


def _convert_integral_number(value: Any) -> Any:
    """Return a number with an integral value, such as 3.0, as an int, and any other value unchanged."""
    is_number = isinstance(value, Real) and not isinstance(value, int)  # includes NumPy's integers
    return int(value) if is_number and float(value).is_integer() else value


CaseInsensitive = BeforeValidator(_normalize_case)
Integer = Annotated[int, BeforeValidator(_convert_integral_number)]
Name = Annotated[str, StringConstraints(pattern=r"^[a-z][a-z0-9_]{0,39}$"), CaseInsensitive]


class Settings(BaseModel):
    """An immutable group of settings, with strict types and no unknown keys. Each field is a TOML key."""

    model_config = ConfigDict(strict=True, frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)

    @model_validator(mode="before")
    @classmethod
    def _check_unknown_keys(cls, data: Any) -> Any:
        """Raise ValueError for a key that is not a field, and suggest a nested or similar key."""
        if not isinstance(data, dict):
            return data
        for key in data:
            if key in cls.model_fields:
                continue
            nested_keys = [
                f"{name}.{key}"
                for name, field in cls.model_fields.items()
                if key in getattr(field.annotation, "model_fields", ())
            ]
            if nested_keys:
                raise ValueError(f"unknown key {key!r}. Did you mean {' or '.join(nested_keys)}?")
            raise ValueError(format_unknown_name("key", key, cls.model_fields))
        return data

    @classmethod
    def validate_dict(cls, data: Any, source: object) -> Self:
        """Return the settings in `data`, whose keys may have any letter case.

        Raises InputError with a line for each invalid key. Each line starts with `source`, such as a path.
        """
        try:
            return cls.model_validate(normalize_keys(data, source))
        except ValidationError as error:
            messages = map(_format_validation_error, error.errors()[:_MAX_REPORTED_ERRORS])
            raise InputError("\n".join(f"{source}: {message}" for message in messages)) from None

    @classmethod
    def has_key(cls, key: str) -> bool:
        """Return whether the dotted `key` names a setting. Only nested `Settings` are checked in depth."""
        name, _, subkey = key.lower().partition(".")
        if name not in cls.model_fields:
            return False
        field_type: Any = cls.model_fields[name].annotation
        return field_type.has_key(subkey) if subkey and hasattr(field_type, "has_key") else True

    def to_dict(self) -> dict[str, Any]:
        """Return the settings as JSON-compatible data that `validate_dict` accepts."""
        return self.model_dump(mode="json", exclude_none=True)


def format_unknown_name(noun: str, name: str, valid_names: Iterable[str]) -> str:
    """Return the message for a `name` that is not in `valid_names`. `noun` is its category, such as "key"."""
    names = list(valid_names)
    matches = difflib.get_close_matches(name, names, n=1)
    suggestion = f" Did you mean {matches[0]!r}?" if matches else ""
    return f"unknown {noun} {name!r}.{suggestion} Choose from: {', '.join(names)}."


def normalize_keys(value: Any, source: object) -> Any:
    """Return a copy of `value` with the keys of all nested dicts stripped and in lower case.

    Raises InputError, which names `source`, if two keys become equal.
    """
    if isinstance(value, list):
        return [normalize_keys(item, source) for item in value]
    if not isinstance(value, dict):
        return value
    normalized = {}
    for key, item in value.items():
        if _normalize_case(key) in normalized:
            raise InputError(f"{source}: the key {_normalize_case(key)!r} is given twice. Remove one.")
        normalized[_normalize_case(key)] = normalize_keys(item, source)
    return normalized


def parse_overrides(assignments: Iterable[str]) -> dict[str, Any]:
    """Parse `KEY=VALUE` strings into a dict. A value that is not valid TOML is taken as a string."""
    overrides = {}
    for assignment in assignments:
        key, separator, text = assignment.partition("=")
        if not (separator and key.strip()):
            raise InputError(f"--set {assignment}: write KEY=VALUE, such as --set team.size=5.")
        try:
            overrides[_normalize_case(key)] = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            overrides[_normalize_case(key)] = text.strip()
    return overrides


def flatten_dict(data: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return the leaves of `data` under dotted keys, such as `team.size`. An empty dict is a leaf."""
    flat: dict[str, Any] = {}
    for key, value in data.items():
        if isinstance(value, dict) and value:
            flat |= flatten_dict(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = value
    return flat


def apply_overrides(data: dict[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return a deep copy of `data` with `overrides` merged into it. Their keys may be dotted or nested.

    Raises InputError for a key below a value that is not a dict.
    """
    result = copy.deepcopy(data)
    for key, value in flatten_dict(overrides).items():
        *parents, leaf = _normalize_case(key).split(".")
        node = result
        for parent in parents:
            node = node.setdefault(parent, {})
            if not isinstance(node, dict):
                raise InputError(f"Cannot set {key}: {parent} is a value, not a table of keys.")
        node[leaf] = normalize_keys(value, key)
    return result


def diff_dicts(old: Any, new: Any, key: str = "") -> list[str]:
    """Return a message for each dotted key that differs between `old` ("there") and `new` ("here")."""
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return [] if old == new else [f"{key} is {_format_value(old)} there and {_format_value(new)} here"]
    prefix = f"{key}." if key else ""
    return [line for name in old | new for line in diff_dicts(old.get(name), new.get(name), prefix + name)]


def _format_value(value: Any) -> str:
    """Return the repr of `value` for a message, truncated to _MAX_VALUE_LENGTH characters."""
    text = "unset" if value is None else repr(value)
    return text if len(text) <= _MAX_VALUE_LENGTH else text[: _MAX_VALUE_LENGTH - 3] + "..."


def _format_validation_error(error: Any) -> str:
    """Return the message for one entry of pydantic's `ValidationError.errors()`."""
    key = ".".join(str(segment) for segment in error["loc"] if segment != "[key]")
    if error["type"] == "value_error":
        return f"{key}: {error['ctx']['error']}" if key else str(error["ctx"]["error"])
    if error["type"] == "missing":
        return f"{key} is missing. Add it."
    advice = _ADVICE_BY_ERROR_TYPE.get(error["type"], error["msg"].replace("Input should", "It should"))
    return f"{key or 'the content'} is {_format_value(error['input'])}. {advice}."
