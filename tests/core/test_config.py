import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from messor.core.config import Integer, Name, Settings, apply_overrides, diff_dicts, parse_overrides
from messor.core.errors import InputError


class Wheel(Settings):
    size_cm: float


class Cart(Settings):
    count: Integer = 1
    label: Name = "cart"
    wheels: dict[Name, Wheel] | None = None


def test_validate_dict_normalizes_case_and_number_types():
    cart = Cart.validate_dict(
        {"Count": 3.0, "LABEL": " Red ", "wheels": {"Left": {"Size_cm": 2}}}, "cart.toml"
    )
    assert cart.to_dict() == {"count": 3, "label": "red", "wheels": {"left": {"size_cm": 2.0}}}


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"cont": 1}, "unknown key 'cont'. Did you mean 'count'? Choose from: count, label, wheels."),
        ({"count": "3"}, "count is '3'. It should be a valid integer."),
        ({"count": True}, "count is True. It should be a valid integer."),
        ({"count": 1, "COUNT": 2}, "the key 'count' is given twice. Remove one."),
        ({"label": "a b"}, "label is 'a b'. A name is a letter, then"),
        ({"wheels": 4}, "wheels is 4. It should be a table of keys."),
        ({"wheels": {"left": {}}}, "wheels.left.size_cm is missing. Add it."),
        ({"wheels": {"left": {"size_cm": float("inf")}}}, "wheels.left.size_cm is inf."),
        ([], "the content is []. It should be a table of keys."),
    ],
)
def test_validation_error_names_source_key_and_correction(data, message):
    with pytest.raises(InputError) as error:
        Cart.validate_dict(data, "cart.toml")
    assert str(error.value).startswith(f"cart.toml: {message}")


class Garage(Settings):
    cart: Cart = Cart()


def test_has_key_checks_nested_settings():
    assert Garage.has_key("Cart.count")
    assert Garage.has_key("cart.wheels.left")
    assert not Garage.has_key("cart.colour")
    assert not Garage.has_key("count")


def test_each_validation_error_is_one_short_line():
    with pytest.raises(InputError) as error:
        Cart.validate_dict({"count": "x" * 1000, "wheels": 4}, "cart.toml")
    assert [len(line) < 120 for line in str(error.value).splitlines()] == [True, True]


KEYS = st.sampled_from(["count", "label", "wheels", "size_cm", "Left", ""])
LEAVES = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3)


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(
    st.recursive(LEAVES, lambda children: st.lists(children) | st.dictionaries(KEYS, children), max_leaves=5)
)
def test_arbitrary_data_raises_input_error_or_round_trips(data):
    try:
        cart = Cart.validate_dict(data, "cart.toml")
    except InputError as error:
        assert str(error).startswith("cart.toml: ")
    else:
        assert Cart.validate_dict(json.loads(json.dumps(cart.to_dict())), "copy") == cart


def test_override_value_is_parsed_as_toml_or_string():
    overrides = parse_overrides(["Team.Size=5", "a = [1, 2.5]", "b=true", "c=stay", 'd="5"', "e=x=y"])
    assert overrides == {"team.size": 5, "a": [1, 2.5], "b": True, "c": "stay", "d": "5", "e": "x=y"}


@pytest.mark.parametrize("text", ["team.size", "=5", ""])
def test_override_requires_key_and_value(text):
    with pytest.raises(InputError, match="write KEY=VALUE"):
        parse_overrides([text])


def test_apply_overrides_returns_a_copy():
    data = {"a": {"b": 1, "c": 2}}
    assert apply_overrides(data, {"A.b": 3, "d.e": {"F": 4}}) == {
        "a": {"b": 3, "c": 2},
        "d": {"e": {"f": 4}},
    }
    assert data == {"a": {"b": 1, "c": 2}}
    with pytest.raises(InputError, match="b is a value, not a table"):
        apply_overrides(data, {"a.b.c": 1})


def test_apply_overrides_merges_dicts_and_replaces_lists():
    assert apply_overrides({"a": {"b": 1, "c": [1]}}, {"a": {"c": [2]}, "d": 3}) == {
        "a": {"b": 1, "c": [2]},
        "d": 3,
    }


def test_diff_dicts_names_dotted_keys():
    assert diff_dicts({"a": {"b": 1, "c": 2}}, {"a": {"b": 3, "c": 2}, "d": "x"}) == [
        "a.b is 1 there and 3 here",
        "d is unset there and 'x' here",
    ]
