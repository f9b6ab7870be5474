"""Writing that either happens whole or leaves what was there, and touches no file that is not ours."""

import contextlib
import csv
import io
import json
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock

from ac_jax.errors import ConfigError, StorageError
from ac_jax.version import __version__, library_versions

PathLike = str | os.PathLike[str]
FORMAT = 3
PARTIAL = ".ac-jax-partial-"  # begins the name of whatever is not yet whole
LOCK = ".ac-jax-lock"


def located(path: PathLike) -> Path:
    """A user's path, in which `~` is their home."""
    if not isinstance(path, str | os.PathLike) or not os.fspath(path) or "\0" in str(path):
        raise ConfigError(f"expected a path, not {path!r}")
    return Path(os.path.expanduser(path))


def partial_in(directory: Path) -> Path:
    """A name that nothing has."""
    return directory / f"{PARTIAL}{os.urandom(4).hex()}"


@contextlib.contextmanager
def reporting_failure(path: Path) -> Iterator[None]:
    """Name the file and the cause, such as a full disk."""
    try:
        yield
    except StorageError:
        raise
    except OSError as error:
        raise StorageError(
            f"could not write {path}: {error.strerror or error}. What was saved before is intact"
        ) from error


def require_writable(path: PathLike, directory: bool = False) -> None:
    """Find out before the training if a file or a directory cannot be written. It creates nothing."""
    path = located(path)
    with reporting_failure(path):
        if path.exists() and path.is_dir() != directory:
            raise OSError("it is not a directory" if directory else "it is a directory")
        if directory or path.is_file() or not path.exists():
            folder = next(
                place
                for place in [path.resolve(), *path.resolve().parents][not directory :]
                if place.exists()
            )
            with tempfile.TemporaryDirectory(prefix=PARTIAL, dir=folder) as trial:
                Path(trial, path.resolve().relative_to(folder)).mkdir(parents=True, exist_ok=True)


def write(path: PathLike, content: str | bytes) -> None:
    """Replace a file atomically. A link is followed, and a pipe or a device is written to."""
    path, content = located(path), content.encode() if isinstance(content, str) else content
    with reporting_failure(path):
        if path.exists() and not path.is_file():
            path.write_bytes(content)
            return
        target = path.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = partial_in(target.parent)
        try:
            with partial.open("xb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)


def write_csv(path: PathLike, rows: Iterable[Iterable[Any]]) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        [f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell for cell in row]
        for row in rows
    )
    write(path, text.getvalue())


def write_manifest(path: Path, content: Mapping[str, Any]) -> None:
    """JSON, with the format's version and those of the libraries."""
    versions = {"ac_jax": __version__, **library_versions()}
    write(path, json.dumps({"format": FORMAT, "versions": versions, **content}, indent=1))


class NewerFormatError(StorageError):
    """Not damaged, so never to be set aside or replaced."""


def read_manifest(path: Path) -> dict[str, Any]:
    """The inverse of `write_manifest`."""
    try:
        manifest = json.loads(path.read_bytes())
        newer = manifest["versions"]["ac_jax"] and manifest["format"] > FORMAT
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise StorageError(f"{path} is missing, damaged or not written by ac_jax: {error}") from error
    if newer:
        raise NewerFormatError(f"{path} has format {manifest['format']}, newer than {FORMAT}: upgrade ac_jax")
    return manifest


def format_of(manifest: Path) -> int:
    """That of a manifest, or the one that it will have."""
    return read_manifest(manifest)["format"] if manifest.exists() else FORMAT


@contextlib.contextmanager
def exclusive(directory: Path) -> Iterator[None]:
    """Create a directory, and keep other processes out of it. The lock dies with its process."""
    require_writable(directory, directory=True)
    lock = filelock.FileLock(directory.absolute() / LOCK, timeout=0)
    with reporting_failure(directory):
        directory.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise StorageError(f"{directory} is in use by another process; nothing was changed") from None
    try:
        yield
    finally:
        lock.release()


def set_aside(path: Path) -> None:
    """Move something damaged out of the way, without losing it."""
    path.rename(path.with_name(f"damaged-{path.name}-{os.urandom(2).hex()}"))


def require_empty(directory: Path, purpose: str) -> None:
    """Refuse to mix with, or overwrite, files that are not ours."""
    others = sorted(path.name for path in directory.iterdir() if path.name[0] != ".")
    if others:
        raise StorageError(
            f"{directory} holds other files ({others[0]}) and no {purpose}: choose a new directory"
        )


def claim(
    manifest: Path, purpose: str, content: Callable[[], Mapping], difference: Callable[[Any], Any]
) -> None:
    """Make a locked, empty directory this work's, or check by its manifest that it already is."""
    if not manifest.exists():
        require_empty(manifest.parent, purpose)
        write_manifest(manifest, content())
    elif found := difference(read_manifest(manifest)):
        raise StorageError(
            f"{manifest.parent} holds a {purpose} with another config: {found}. Nothing was changed"
        )
