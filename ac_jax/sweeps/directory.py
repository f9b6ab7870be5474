"""A sweep on disk: one manifest, and one file for each finished batch."""

import contextlib
import dataclasses
import itertools
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from ac_jax.errors import notice
from ac_jax.storage import arrays, files, format_1, format_2, identity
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
    if not (directory / MANIFEST).exists():
        return configs
    manifest = files.read_manifest(directory / MANIFEST)
    tables = itertools.cycle(manifest["configs"])  # if their numbers differ, `claim` says so
    return [format_2.as_begun(config, manifest["format"], next(tables)) for config in configs]


def claim(
    directory: Path,
    settings: list[Setting],
    configs: list[Config],
    seeds: int,
    key_data: np.ndarray,
    how: Score,
) -> None:
    """Make a locked directory this sweep's, or check that it already is."""
    origin = {"seeds": seeds, "key": key_data.tolist()}

    def content() -> dict[str, Any]:
        pairs = zip(settings, labelled(settings), strict=True)
        return origin | {
            "score": dataclasses.asdict(how),
            "settings": [
                {path: x if _is_plain(x) else names[path] for path, x in row.items()} for row, names in pairs
            ],
            "configs": [to_table(explicit(config)) for config in configs],
            "identities": [identity.identity(config) for config in configs],
        }

    def difference(manifest: dict[str, Any]) -> str | None:
        stored = manifest.get("identities", manifest["configs"])
        old = {name: manifest[name] for name in origin} | {"settings": len(stored)}
        each = (
            f"in setting {i}, {text}"
            for i, text in enumerate(map(identity.difference, stored, configs))
            if text
        )
        return first_difference(old, origin | {"settings": len(configs)}) or next(each, None)

    files.claim(directory / MANIFEST, "sweep", content, difference)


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
            runs, stored["totals"] = stored.pop(_RUNS), format_2.widened(stored["totals"])
        except arrays.DAMAGE:
            notice(f"{path} is damaged, so its runs count as unfinished")
            if set_aside:
                files.set_aside(path)
        else:
            yield runs, stored


@contextlib.contextmanager
def claimed(directory: files.PathLike | None, purpose: str, origin: dict[str, Any]) -> Iterator[Path | None]:
    """The directory of a search or a comparison, locked, if it is new or began with the same `origin`."""
    if directory is None:
        yield None
        return
    path, origin = files.located(directory), json.loads(json.dumps(origin))
    if jax.process_index() > 0:
        yield path
        return
    with files.exclusive(path):
        files.claim(
            path / f"{purpose}.json",
            purpose,
            lambda: {"origin": origin},
            lambda manifest: first_difference(manifest["origin"], origin),
        )
        yield path
