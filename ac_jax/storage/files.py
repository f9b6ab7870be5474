"""Writing that either happens whole or leaves what was there."""

import contextlib
import csv
import io
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

import filelock

from ac_jax import __version__
from ac_jax.errors import StorageError

PathLike = str | os.PathLike[str]
FORMAT = 1
PARTIAL = ".partial"


@contextlib.contextmanager
def reporting_failure(path: Path) -> Iterator[None]:
    """Name the file and the cause, such as a full disk. Orbax reports those as ValueError."""
    try:
        yield
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or str(error).splitlines()[0]
        raise StorageError(f"could not write {path}: {reason}. What was saved before is intact") from error


def write(path: PathLike, content: str | bytes) -> None:
    """Replace a file atomically."""
    path = Path(path)
    partial = path.with_name(path.name + PARTIAL)
    with reporting_failure(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                file.write(content.encode() if isinstance(content, str) else content)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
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
    versions = {name: metadata.version(name) for name in ("jax", "jaxlib", "flax", "optax", "gymnax")}
    write(
        path,
        json.dumps({"format": FORMAT, "versions": {"ac_jax": __version__, **versions}, **content}, indent=1),
    )


class NewerFormatError(StorageError):
    """Not damaged, so never to be set aside or replaced."""


def read_manifest(path: Path) -> dict[str, Any]:
    """The inverse of `write_manifest`."""
    try:
        manifest = json.loads(path.read_bytes())
        newer = manifest["format"] > FORMAT
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise StorageError(f"{path} is missing or damaged: {error}") from error
    if newer:
        raise NewerFormatError(f"{path} has format {manifest['format']}, newer than {FORMAT}: upgrade ac_jax")
    return manifest


@contextlib.contextmanager
def exclusive(directory: Path) -> Iterator[None]:
    """Create a directory, and keep other processes out of it. The lock dies with its process."""
    lock = filelock.FileLock(directory / ".lock", timeout=0)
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
    others = sorted(p.name for p in directory.iterdir() if p.name[0] != "." and not p.name.endswith(PARTIAL))
    if others:
        raise StorageError(
            f"{directory} holds other files ({others[0]}) and no {purpose}: choose a new directory"
        )
