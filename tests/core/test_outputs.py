import contextlib
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from messor.core.errors import InputError, InputWarning
from messor.core.files import write_text
from messor.core.outputs import OutputDirectory, check_output_file, write_with_backup


def test_only_the_owner_replaces_its_unchanged_file(tmp_path):
    outputs = OutputDirectory(tmp_path, "series")
    outputs.write_text("Trials.csv", "first")
    outputs.write_text("Trials.csv", "second")
    with pytest.raises(InputError, match="not from this command"):
        OutputDirectory(tmp_path, "compare").write_text("Trials.csv", "third")
    assert (tmp_path / "Trials.csv").read_text() == "second"
    (tmp_path / "Trials.csv").write_text("second, with a remark")
    with pytest.raises(InputError, match="was edited"):
        outputs.check_writable(["Trials.csv"])
    outputs.remove("Trials.csv")
    assert (tmp_path / "Trials.csv").exists()


@settings(max_examples=40, derandomize=True, deadline=None)
@given(failing_renames=st.lists(st.integers(0, 3), min_size=1, max_size=4))
def test_retry_succeeds_after_failure_at_any_rename(tmp_path_factory, failing_renames):
    outputs = OutputDirectory(tmp_path_factory.mktemp("outputs"), "run")
    path = outputs.write_text("table.csv", "initial")
    replace = Path.replace
    for attempt, failing_rename in enumerate(failing_renames):
        previous_text = path.read_text()
        effects = [mock.DEFAULT] * failing_rename + [KeyboardInterrupt]
        counter = mock.Mock(side_effect=effects)
        with (
            mock.patch.object(Path, "replace", lambda *paths, count=counter: count() and replace(*paths)),
            contextlib.suppress(KeyboardInterrupt),
        ):
            outputs.write_text("table.csv", f"attempt {attempt}")
        assert path.read_text() in (previous_text, f"attempt {attempt}")
    assert outputs.write_text("table.csv", "final").read_text() == "final"


def test_unrecorded_file_is_backed_up_unless_it_is_extended(tmp_path):
    (tmp_path / "table.csv").write_text("1\n")
    (tmp_path / "report.html").write_text("old")
    outputs = OutputDirectory(tmp_path, "run")
    outputs.adopt_unrecorded(["table.csv", "report.html"])
    outputs.write_text("table.csv", "1\n2\n")
    with pytest.warns(InputWarning, match=r"report\.1\.html"):
        outputs.write_text("report.html", "new")
    contents = {path.name: path.read_text() for path in tmp_path.glob("[!.]*")}
    assert contents == {"table.csv": "1\n2\n", "report.html": "new", "report.1.html": "old"}


def test_failed_write_leaves_the_previous_file_in_place(tmp_path):
    path = tmp_path / "fleet.toml"
    path.write_text("old")
    with pytest.raises(OSError, match=r"fleet\.toml"):
        write_with_backup(path, mock.Mock(side_effect=OSError(28, "No space left on device")))
    assert [entry.name for entry in tmp_path.iterdir()] == ["fleet.toml"]
    assert write_with_backup(path, lambda target: write_text(target, "new")).read_text() == "old"
    assert path.read_text() == "new"


def test_saving_keeps_a_file_with_a_part_suffix(tmp_path):
    (tmp_path / "x.part.json").write_text("user data")
    write_text(tmp_path / "x.json", "{}")
    assert (tmp_path / "x.part.json").read_text() == "user data"


def test_check_output_file_names_the_cause(tmp_path):
    log_path = tmp_path / "log.csv"
    log_path.write_text("data")
    for path, cause in [(tmp_path, "regular file"), (log_path / "a", "Not a directory"), (log_path, "input")]:
        with pytest.raises(InputError, match=cause):
            check_output_file(path, [log_path])
