import pytest

from messor.core.csv_columns import read_columns
from messor.core.errors import InputError
from messor.core.files import write_csv


def test_optional_column_has_the_requested_type(tmp_path):
    path = tmp_path / "table.csv"
    path.write_text("x_cm,count,robot_name\n1,,a\n2,3,b\n")
    optional = ("count", "y_cm", "robot_name")
    columns = read_columns(path, 1000, ("x_cm", "count", "y_cm"), ("robot_name",), optional)
    numbers = {name: column.tolist() for name, column in columns.numbers.items()}
    assert numbers == {"x_cm": [1, 2], "count": [0, 3]}
    assert columns.texts == {"robot_name": ["a", "b"]}


def test_formula_like_text_round_trips(tmp_path):
    write_csv(path := tmp_path / "table.csv", [{"name": name, "x": 1} for name in ("+L", "'tis")])
    assert "'+L" in path.read_text()
    assert read_columns(path, 1000, ("x",), ("name",)).texts["name"] == ["+L", "'tis"]


HEADER = "sensor,distance_cm,reading"
ROWS = "front,0.25,27\nfront,1,30"


def read_rows(tmp_path, text):
    (tmp_path / "table.csv").write_text(text)
    columns = read_columns(tmp_path / "table.csv", 1000, ("distance_cm", "reading"), ("sensor",))
    return list(zip(columns.texts["sensor"], *columns.numbers.values(), strict=True))


@pytest.mark.parametrize(
    "extra_row",
    ["Total,1.25,57", "Mean:,,28.5", "#front,2,65535", "# front,2,9", "# a, b, c", "The end", HEADER.upper()],
)
def test_summaries_comments_and_remarks_are_skipped(tmp_path, extra_row):
    assert read_rows(tmp_path, f"{HEADER}\n{ROWS}\n{extra_row}") == [("front", 0.25, 27), ("front", 1, 30)]


@pytest.mark.parametrize("name", ["#1", "Max"])
def test_name_that_resembles_a_comment_or_summary_is_kept(tmp_path, name):
    assert read_rows(tmp_path, f"{HEADER}\n{name},1,2\n{name},3,4") == [(name, 1, 2), (name, 3, 4)]


def test_trailing_separators_and_remarks_are_ignored(tmp_path):
    assert read_rows(tmp_path, f"{HEADER}\nfront,1,2,\nfront,3,4,dusty") == [("front", 1, 2), ("front", 3, 4)]


@pytest.mark.parametrize(
    "text",
    [
        f"{HEADER}\n{ROWS}\nfront,0,25,27",
        f"{HEADER}\n{ROWS}\nfront,2,1,023",
        f"{HEADER},notes\n{ROWS}\nfront,0,25,27",
        f"{HEADER},notes\nfront,1,2,\nfront,2,3,\nfront,0,25,27,",
        f"{HEADER}\n{ROWS}\nfront;2;27",
        f"{HEADER}\n{ROWS}\n#back,2,27",
        f"{HEADER}\n{ROWS}\nfront,#N/A,27",
    ],
)
def test_ambiguous_row_error_names_the_line(tmp_path, text):
    with pytest.raises(InputError, match="line 4"):
        read_rows(tmp_path, text)
