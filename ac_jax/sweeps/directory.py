"""A sweep on disk: one manifest, and one file for each finished batch."""

import dataclasses
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ac_jax.errors import StorageError, notice
from ac_jax.storage import arrays, files, format_1, identity
from ac_jax.storage.plain import first_difference
from ac_jax.storage.tables import explicit, to_table
from ac_jax.sweeps.grid import Setting
from ac_jax.sweeps.labels import labelled
from ac_jax.sweeps.scores import Score
from ac_jax.training.config import Config

MANIFEST = "study.json"
_RUNS = "runs"


def as_begun(directory: Path, configs: list[Config]) -> list[Config]:
    """The configs, with what they leave open as it was when the directory's sweep began."""
    stored = files.read_manifest(directory / MANIFEST)["configs"] if (directory / MANIFEST).exists() else []
    return list(map(identity.as_begun, configs, stored)) if len(stored) == len(configs) else configs


def claim(
    directory: Path, settings: list[Setting], configs: list[Config], seeds: int, words: np.ndarray, how: Score
) -> None:
    """Make a locked directory this sweep's, or check that it already is."""
    if (directory / MANIFEST).exists():
        manifest = files.read_manifest(directory / MANIFEST)
        stored = manifest.get("identities", manifest["configs"])
        difference = first_difference(
            {"seeds": manifest["seeds"], "key": manifest["key"], "settings": len(stored)},
            {"seeds": seeds, "key": words.tolist(), "settings": len(configs)},
        )
        differences = enumerate(map(identity.difference, stored, configs))
        if difference := difference or next(
            (f"in setting {index}, {text}" for index, text in differences if text), None
        ):
            raise StorageError(f"{directory} holds another sweep: {difference}. Nothing was changed")
        return
    files.require_empty(directory, "sweep")
    pairs = zip(settings, labelled(settings), strict=True)
    manifest = {
        "seeds": seeds,
        "key": words.tolist(),
        "score": dataclasses.asdict(how),
        "settings": [
            {path: x if _is_plain(x) else names[path] for path, x in row.items()} for row, names in pairs
        ],
        "configs": [to_table(explicit(config)) for config in configs],
        "identities": [identity.identity(config) for config in configs],
    }
    files.write_manifest(directory / MANIFEST, manifest)


def _is_plain(value: object) -> bool:
    return (
        all(map(_is_plain, value))
        if type(value) is tuple
        else isinstance(value, bool | int | float | str | None)
    )


def write_batch(directory: Path, runs: np.ndarray, stored: arrays.Arrays) -> None:
    """`runs` has one (setting, seed) row for each entry of the arrays."""
    files.write(
        directory / "batch-{:05d}-{:07d}.npz".format(*runs[0]), arrays.as_npz({_RUNS: runs, **stored})
    )


def read_batches(directory: Path, set_aside: bool) -> Iterator[tuple[np.ndarray, arrays.Arrays]]:
    """Every sound batch. A damaged one counts as not yet run."""
    for path in sorted(directory.glob("batch-*.npz")):
        if not re.fullmatch(r"batch-\d{5}-\d{7}\.npz", path.name):
            continue
        try:
            stored = arrays.from_npz(path.read_bytes())
            stored = format_1.sweep_batch(stored) if "history" in stored else stored
            runs = stored.pop(_RUNS)
        except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
            notice(f"{path} is damaged, so its runs count as unfinished")
            if set_aside:
                files.set_aside(path)
        else:
            yield runs, stored
