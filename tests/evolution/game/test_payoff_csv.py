"""Tests reading payoff tables in the formats that spreadsheets and people write."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from messor.core.errors import InputError
from messor.evolution.game.payoff_csv import read_payoffs, write_payoffs


def read_from_text(directory, text):
    (directory / "payoffs.csv").write_bytes(text.encode())
    names, payoffs = read_payoffs(directory / "payoffs.csv")
    return names, payoffs.tolist()


@pytest.mark.parametrize(
    "text",
    [
        ",Hawk,Dove\nHawk,-1.5,2000\nDove,0,1\n",
        "\ufeffStrategy,Hawk,Dove\r\nHawk,-1.5,2000\r\nDove,0,1",
        ",Hawk,Dove\rHawk,-1.5,2000\rDove,0,1\r",
        ";Hawk;Dove\nHawk;-1,5;2000\nDove;0,0;1,0\n",
        "sep=;\n;Hawk;Dove\nHawk;-1,5;2.000,0\nDove;0;1\n",
        "\tHawk\tDove\nHawk\t\u22121,5\t2\u00a0000\nDove\t0\t1\n",
        ',Hawk,Dove\nHawk,-1.5,"2,000"\nDove,0,1\n',
        ',Hawk,Dove\nHawk,"-1,5",2E+03\nDove,0,1\n',
        "Table 5; payoffs, by row\nMade "
        "on,2027-01-04\n,,,\n,,Hawk,Dove,\n\n,Hawk,-1.5,2000,\n,Dove,0,1,\n,,,\nA note\n",
        "Name,Hawk,Dove,Remarks\nHawk,-1.5,2000,fights\nDove,0,1,\n",
        ", DOVE , hawk\nHawk , 2000 , -1.5\nDove , 1 , 0\n",
        '"Hawk","Dove"\n"Hawk",-1.5,2000\n"Dove",0,1\n',
    ],
)
def test_common_csv_dialects_give_same_payoffs(tmp_path, text):
    assert read_from_text(tmp_path, text) == (["Hawk", "Dove"], [[-1.5, 2000], [0, 1]])


def test_numeric_strategy_names_are_accepted(tmp_path):
    assert read_from_text(tmp_path, ",1,2\n1,2,1\n2,1,2\n") == (["1", "2"], [[2, 1], [1, 2]])


@pytest.mark.parametrize(
    ("text", "message_pattern"),
    [
        ("", "no header"),
        ("1,2\n3,4\n", "no header"),
        ("1265,5000,3480\n5000,100,2750\n3480,2750,2755\n", "no header"),
        ("\ta\tb\na\t1.265\t100\nb\t3\t4\n", "'1.265' could have"),
        (",a,b\na,1,2\nc,3,4\n", "the row 'c' has no column"),
        (",a,b,c\na,1,2,3\nb,3,4,5\n", "the column 'c' has no row"),
        (",a,b\na,1,2\nb,3,4\nA,1,2\n", "two rows"),
        (",a,b\na,1,2\nb,,4\n", "line 3, column 2: the cell is empty"),
        (",a,b\na,1,2\nb,3\n", "line 3, column 3: the cell is empty"),
        (",a,b\na,1,2\nb,3,4,5\n", "under no strategy"),
        (",a,b\na,1,nan\nb,3,4\n", "'nan' is not a number"),
        (",a,b\na,1,1e999\nb,3,4\n", "too large"),
        (";a;b\na;1,5;2.5\nb;3;4\n", "not a number like the others"),
        (";a;b\na;1.265;2\nb;3;4\n", "'1.265' could have a decimal mark or a thousands"),
        (',a,b\na,"1,265",2\nb,3,4\n', "'1,265' could have"),
        ("\n".join(f"s{row}," + ",".join(f"s{n}" for n in range(15)) for row in range(-1, 15)), "2 to 14"),
    ],
)
def test_invalid_table_raises_input_error(tmp_path, text, message_pattern):
    with pytest.raises(InputError, match=message_pattern):
        read_from_text(tmp_path, text)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    st.lists(st.text('ab,;|"é:', min_size=1, max_size=5), min_size=2, max_size=5, unique=True),
    st.integers(0, 99),
)
def test_write_and_read_round_trip(tmp_path_factory, names, seed):
    path = tmp_path_factory.mktemp("table") / "payoffs.csv"
    payoffs = np.random.default_rng(seed).integers(5000, size=(len(names),) * 2) / 8
    write_payoffs(path, names, payoffs)
    actual_names, actual_payoffs = read_payoffs(path)
    assert (actual_names, actual_payoffs.tolist()) == (names, payoffs.tolist())
