import os

import pytest

from messor.core import files
from messor.core.errors import InputError


def test_json_round_trips(tmp_path):
    content = {"name": "Ünal", "values": [0.1, None, 2**63]}
    files.write_json(tmp_path / "a.json", "thing", 1, content)
    assert files.read_json(tmp_path / "a.json", "thing", 2) == content


def test_interrupted_write_keeps_old_file_and_leaves_no_temporary_file(tmp_path, monkeypatch):
    def raise_interrupt(_):
        raise KeyboardInterrupt

    path = tmp_path / "a.txt"
    files.write_text(path, "old")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(os, "fsync", raise_interrupt)
        files.write_text(path, "a longer text")
    assert path.read_bytes() == b"old"
    files.write_text(path, "new\n")
    assert path.read_bytes() == b"new\n"
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not valid JSON"),
        (b'{"format": "thing", "vers', "not valid JSON"),
        (b"[" * 200_000, "not valid JSON"),
        (b"\xff\xfe{}", "not UTF-8"),
        (b"[]", "not a thing file"),
        (b'{"format": "other", "version": 1}', "not a thing file"),
        (b'{"format": "thing"}', "its version is None"),
        (b'{"format": "thing", "version": true}', "its version is True"),
        (b'{"format": "thing", "version": 0}', "its version is 0"),
        (b'{"format": "thing", "version": 2}', "Upgrade Messor"),
    ],
    ids=range(10),
)
def test_invalid_json_error_names_file_and_cause(tmp_path, content, message):
    (tmp_path / "bad.json").write_bytes(content)
    with pytest.raises(InputError, match=rf"bad\.json.*{message}"):
        files.read_json(tmp_path / "bad.json", "thing", 1)


def test_read_toml_accepts_byte_order_mark_and_crlf(tmp_path):
    (tmp_path / "a.toml").write_bytes(b"\xef\xbb\xbf[team]\r\nsize = 3\r\n")
    assert files.read_toml(tmp_path / "a.toml") == {"team": {"size": 3}}


@pytest.mark.parametrize(
    ("content", "message"),
    [("a = 1\nb = = 2", "not valid TOML.*line 2"), ("#" * (files.MAX_TOML_BYTES + 1), "limit of 1 MB")],
    ids=["syntax", "size"],
)
def test_invalid_toml_error_names_file_and_cause(tmp_path, content, message):
    (tmp_path / "bad.toml").write_text(content)
    with pytest.raises(InputError, match=rf"bad\.toml.*{message}"):
        files.read_toml(tmp_path / "bad.toml")


@pytest.mark.parametrize("name", ["missing.toml", "."])
def test_unreadable_path_raises_input_error(tmp_path, name):
    with pytest.raises(InputError, match="Cannot read"):
        files.read_toml(tmp_path / name)


def test_resolve_preset_path_accepts_preset_name_or_path(tmp_path):
    preset_directory = tmp_path / "presets"
    preset_directory.mkdir()
    for path in (preset_directory / "alice.toml", tmp_path / "custom.toml"):
        path.touch()
    assert (
        files.resolve_preset_path("Alice", preset_directory, "robot", tmp_path)
        == preset_directory / "alice.toml"
    )
    assert (
        files.resolve_preset_path("custom.toml", preset_directory, "robot", tmp_path)
        == tmp_path / "custom.toml"
    )
    with pytest.raises(InputError, match="Did you mean 'alice'"):
        files.resolve_preset_path("alise", preset_directory, "robot", tmp_path)


def test_directory_lock_is_exclusive_and_released(tmp_path):
    directory = tmp_path / "runs" / "a"
    for _ in range(2):
        with (
            files.lock_directory(directory),
            pytest.raises(InputError, match="Another process"),
            files.lock_directory(directory),
        ):
            pass
