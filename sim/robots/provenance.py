"""Records where the numbers of a profile come from: a measurement, a vendor or an assumption."""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import Field, StringConstraints, model_validator

from messor.core.config import CaseInsensitive, Settings

Category = Literal["measured", "vendor", "assumed"]
CATEGORIES: tuple[Category, ...] = get_args(Category)
WILDCARD = "*"
MAX_PATTERN_COUNT = 2000

KeyPattern = Annotated[str, StringConstraints(max_length=200), CaseInsensitive]


class Provenance(Settings):
    """Dotted keys of a profile by category. In a key, `*` matches any text."""

    measured: list[KeyPattern] = Field([], max_length=MAX_PATTERN_COUNT)
    """The values of these keys were measured, or fitted to measurements. A * matches any text."""
    vendor: list[KeyPattern] = Field([], max_length=MAX_PATTERN_COUNT)
    """The values of these keys come from the robot's maker or from a published model of the robot."""
    assumed: list[KeyPattern] = Field([], max_length=MAX_PATTERN_COUNT)
    """The values of these keys were estimated or chosen. A key that no list matches is also assumed."""
    sources: list[str] = Field([], max_length=100)
    """These are the documents and data sets behind the measured and vendor values."""

    def find_category(self, key: str) -> Category | None:
        """Return the category of a dotted key, or None if no pattern matches it.

        The matching pattern with the most literal characters decides. A tie goes to the weaker claim.
        """
        matches = [
            (len(pattern.replace(WILDCARD, "")), CATEGORIES.index(category))
            for category in CATEGORIES
            for pattern in getattr(self, category)
            if fnmatchcase(key, pattern)
        ]
        return CATEGORIES[max(matches)[1]] if matches else None

    @model_validator(mode="after")
    def _check_unique_patterns(self) -> Self:
        """Reject a pattern that is listed in two categories."""
        categories: dict[str, Category] = {}
        for category in CATEGORIES:
            for pattern in getattr(self, category):
                if categories.setdefault(pattern, category) != category:
                    raise ValueError(
                        f"{pattern!r} is in both {categories[pattern]} and {category}. Remove one."
                    )
        return self


def mark_keys(profile_config: dict[str, Any], keys: Iterable[str], category: Category) -> None:
    """List dotted `keys` under `category` in the provenance of `profile_config`, which is modified."""
    marked_keys = dict.fromkeys(keys)
    provenance = profile_config.setdefault("provenance", {})
    for name in CATEGORIES:
        provenance[name] = [pattern for pattern in provenance.get(name, []) if pattern not in marked_keys]
    provenance[category] += marked_keys
