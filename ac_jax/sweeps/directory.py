"""A sweep on disk: one manifest, and one file for each finished batch."""

import io
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ac_jax.errors import StorageError
from ac_jax.storage import files
from ac_jax.storage.arrays import Arrays
from ac_jax.storage.tables import Table, first_difference

MANIFEST = "study.json"
_RUNS = "runs"


def claim(directory: Path, description: Table) -> None:
    """Make a locked directory this sweep's, or check that it already is."""
    if not (directory / MANIFEST).exists():
        files.require_empty(directory, "sweep")
        files.write_manifest(directory / MANIFEST, description)
    elif difference := first_difference(
        *map(_identity, (files.read_manifest(directory / MANIFEST), description))
    ):
        raise StorageError(f"{directory} holds another sweep: {difference}. Nothing was changed")


def _identity(description: Table) -> Table:
    configs: dict[str, Any] = {
        f"setting {index}": table for index, table in enumerate(description["configs"])
    }
    return {"seeds": description["seeds"], "key": description["key"], "settings": len(configs), **configs}


def write_batch(directory: Path, runs: np.ndarray, stored: Arrays) -> None:
    """`runs` has one (setting, seed) row for each entry of the arrays."""
    content = io.BytesIO()
    np.savez(content, allow_pickle=False, **{_RUNS: runs, **stored})
    files.write(directory / "batch-{:05d}-{:07d}.npz".format(*runs[0]), content.getvalue())


def read_batches(directory: Path, set_aside: bool) -> Iterator[tuple[np.ndarray, Arrays]]:
    """Every sound batch. A damaged one counts as not yet run."""
    for path in sorted(directory.glob("batch-*.npz")):
        try:
            with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
                stored = dict(archive)
            runs = stored.pop(_RUNS)
        except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
            warnings.warn(f"{path} is damaged, so its runs count as unfinished", stacklevel=2)
            if set_aside:
                files.set_aside(path)
        else:
            yield runs, stored
