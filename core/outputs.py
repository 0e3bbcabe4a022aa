"""The output policy that all commands share.

1. An output is checked before long work begins.
2. A file is written under a temporary name and then renamed.
3. A file that the user named may be replaced. Any other file is replaced only if the same kind of command
   wrote it and it is unchanged since, which a manifest of digests beside the files records.
"""

import hashlib
import itertools
import os
import tempfile
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from pydantic import Field

from messor.core.config import Settings
from messor.core.errors import InputError, InputWarning
from messor.core.files import read_json, replace_atomically, write_csv, write_json, write_text

MANIFEST_FORMAT = "messor-outputs"
MANIFEST_VERSION = 1
# A full file system may still create an empty file, so the probe needs content.
_PROBE_SIZE_BYTES = 4096

type FileWriter = Callable[[Path], object]


def describe_write_error(error: OSError, path: object) -> str:
    """Return the message for an `error` that occurred while writing `path`."""
    return f"Cannot write {path}: {error.strerror or error}. Correct that, or choose another --out."


def check_output_directory(directory: Path) -> None:
    """Raise InputError unless files can be created in `directory`. The directory is not created."""
    absolute_path = directory.absolute()
    ancestor = next(path for path in (absolute_path, *absolute_path.parents) if os.path.lexists(path))
    try:
        with tempfile.TemporaryFile(dir=ancestor, buffering=0) as probe:
            probe.write(bytes(_PROBE_SIZE_BYTES))
    except OSError as error:
        raise InputError(describe_write_error(error, directory)) from error


def check_output_file(path: Path, inputs: Iterable[str | Path] = ()) -> None:
    """Raise InputError unless the file `path`, which the user named, can be written.

    `inputs` are the paths that the command reads. None of them may be the output.
    """
    if path.exists():
        if not path.is_file():
            raise InputError(f"Cannot write {path}: it is not a regular file. Choose another --out.")
        if not os.access(path, os.W_OK):
            raise InputError(f"Cannot write {path}: it is read-only. Choose another --out.")
        if any(Path(source).exists() and path.samefile(source) for source in inputs):
            raise InputError(f"{path} is an input of this command, and is kept. Choose another --out.")
    check_output_directory(path.resolve().parent if path.is_symlink() else path.parent)


def write_with_backup(path: Path, write: FileWriter) -> Path | None:
    """Replace `path` with the file that `write` creates, and keep the previous file as NAME.N.SUFFIX.

    The previous file is renamed only after the new one is complete. Returns its new path, if there was one.
    """
    with replace_atomically(path) as temporary_path:
        write(temporary_path)
        return move_to_backup(path)


class _Manifest(Settings):
    digests: dict[str, list[str]] = Field({})
    """SHA-256 digests by file name. A file has two while it is being replaced."""
    unverified: list[str] = Field([])
    """Names of files that are older than the manifest, so that their author is unknown."""


class OutputDirectory:
    """The files that a command generates in `directory` under names that the user did not choose.

    Args:
        directory: Where the files and their manifest are.
        owner: The kind of output, such as "run" or "series". For files beside an output that the user named,
            it includes that file's name. One process at a time may write for an owner.
    """

    def __init__(self, directory: Path, owner: str) -> None:
        self.directory = directory
        self._manifest_path = directory / f".messor-{owner}.json"

    @property
    def has_manifest(self) -> bool:
        """Whether this owner has recorded a file in the directory."""
        return self._manifest_path.exists()

    def adopt_unrecorded(self, names: Iterable[str]) -> None:
        """Allow writing `names` in a resumed directory that has no manifest, such as one from Messor 0.1.0.

        An existing file of such a name gets a backup if replacing it would lose content.
        """
        if self.has_manifest:
            return
        if existing_names := sorted(name for name in names if (self.directory / name).is_file()):
            self._save_manifest(_Manifest(digests={}, unverified=existing_names))

    def check_writable(self, names: Iterable[str]) -> None:
        """Raise InputError unless all `names`, which are relative to the directory, can be written."""
        manifest = self._load_manifest()
        for name in names:
            self._verify_ownership(name, manifest)
        check_output_directory(self.directory)

    def write(self, name: str, write: FileWriter) -> Path:
        """Replace the file `name` with the one that `write` creates at the path that it is passed.

        Returns the file's path. Raises InputError if the existing file is not this owner's.
        """
        path = self.directory / name
        with replace_atomically(path) as temporary_path:
            write(temporary_path)
            manifest = self._load_manifest()
            previous_digests = self._verify_ownership(name, manifest)
            digest = _compute_digest(temporary_path)
            if name in manifest.unverified:
                _back_up_unless_extended(path, temporary_path)
                previous_digests = [_compute_digest(path)] if path.is_file() else []
            # Both digests are valid until the rename, so that a kill at any moment permits a retry.
            self._record_digests(manifest, name, [*previous_digests, digest])
        if previous_digests:
            self._record_digests(manifest, name, [digest])
        return path

    def write_text(self, name: str, text: str) -> Path:
        """Write `text` to the file `name`, and return its path."""
        return self.write(name, lambda path: write_text(path, text))

    def write_csv(self, name: str, rows: list[dict[str, Any]], columns: Iterable[str] = ()) -> Path:
        """Write `rows` to the CSV file `name`, with `columns` first, and return its path."""
        return self.write(name, lambda path: write_csv(path, rows, columns))

    def remove(self, name: str) -> None:
        """Delete the file `name` if this owner wrote it and it is unchanged."""
        path = self.directory / name
        if path.is_file() and _compute_digest(path) in self._load_manifest().digests.get(name, ()):
            path.unlink()

    def _verify_ownership(self, name: str, manifest: _Manifest) -> list[str]:
        """Return the digest of the existing file `name` in a list, which is empty if none applies."""
        path = self.directory / name
        if not os.path.lexists(path) or name in manifest.unverified:
            return []
        if path.is_file() and (digest := _compute_digest(path)) in manifest.digests.get(name, ()):
            return [digest]
        reason = (
            "was edited after Messor wrote it" if name in manifest.digests else "is not from this command"
        )
        raise InputError(f"{path} {reason}, and is kept. Move it, or choose another --out.")

    def _load_manifest(self) -> _Manifest:
        if not self.has_manifest:
            return _Manifest(digests={}, unverified=[])
        content = read_json(self._manifest_path, MANIFEST_FORMAT, MANIFEST_VERSION)
        # `Settings.validate_dict` would fold the letter case of the file names.
        return _Manifest.model_construct(**content)

    def _record_digests(self, manifest: _Manifest, name: str, digests: list[str]) -> None:
        self._save_manifest(
            _Manifest(
                digests=dict(sorted((manifest.digests | {name: digests}).items())),
                unverified=[other_name for other_name in manifest.unverified if other_name != name],
            )
        )

    def _save_manifest(self, manifest: _Manifest) -> None:
        write_json(self._manifest_path, MANIFEST_FORMAT, MANIFEST_VERSION, manifest.to_dict())


def _compute_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _back_up_unless_extended(path: Path, replacement_path: Path) -> None:
    """Rename `path` to a backup, unless the replacement starts with its whole content."""
    if path.is_file() and not replacement_path.read_bytes().startswith(path.read_bytes()):
        warnings.warn(f"The previous {path} is kept as {move_to_backup(path)}.", InputWarning, stacklevel=3)


def move_to_backup(path: Path) -> Path | None:
    """Rename an existing file to the first unused NAME.N.SUFFIX, and return that path."""
    if not path.is_file():
        return None
    candidates = (path.with_stem(f"{path.stem}.{number}") for number in itertools.count(1))
    backup_path = next(candidate for candidate in candidates if not os.path.lexists(candidate))
    return (path.resolve() if path.is_symlink() else path).rename(backup_path)
