"""`sweep` and `load_study`."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax import Array

from ac_jax.backend.keys import checked_key_data
from ac_jax.backend.stacks import agreed
from ac_jax.errors import ConfigError, StorageError, notice
from ac_jax.runner.progress import progress_bar
from ac_jax.settings import Count, validated
from ac_jax.storage import files
from ac_jax.storage.plain import OWN, flattened
from ac_jax.storage.tables import from_table
from ac_jax.sweeps import caveats
from ac_jax.sweeps import directory as on_disk
from ac_jax.sweeps.grid import Setting, configured, expand
from ac_jax.sweeps.outcomes import Outcomes
from ac_jax.sweeps.scores import Score
from ac_jax.sweeps.study import Study
from ac_jax.training.config import Config


def sweep(
    config: Config,
    key: Array,
    *,
    seeds: int = 16,
    grid: Mapping[str, Any] | None = None,
    samples: int | None = None,
    directory: files.PathLike | None = None,
    progress: bool | None = None,
    **score: Any,
) -> Study:
    """Train every setting of a grid on several seeds, over all devices.

    Args:
        config: The run that the grid changes.
        key: One JAX key. Seed n gets the same key in every setting.
        seeds: Runs of each setting.
        grid: Lists of values, or `Uniform` and `LogUniform` ranges, by dotted field name.
        samples: How many draws from the ranges.
        directory: Keep finished batches here, and go on from them.
        progress: Show a bar. By default, only on a terminal or in a notebook.
        **score: How the study ranks runs unless told otherwise: `score="evaluate"` with `episodes`,
            or `score="reward"` with `last`.
    """
    if not isinstance(config, Config):
        raise ConfigError(f"sweep takes a Config, not {config!r}")
    seeds, samples = validated("seeds", Count, seeds), validated("samples", Count | None, samples)
    key_data, how = np.asarray(checked_key_data(key)), Score(**score)
    settings = expand({} if grid is None else grid, samples, seeds, key_data)
    configs = [configured(config, setting) for setting in settings]
    with progress_bar(progress, total=len(configs) * seeds, unit=" runs") as bar:
        return studied(settings, configs, key_data, seeds, how, directory, bar.update)


def studied(
    settings: list[Setting],
    configs: list[Config],
    key_data: np.ndarray,
    seeds: int,
    how: Score,
    directory: files.PathLike | None,
    count_runs: Callable[[int], Any],
    suiting: Sequence[int] = (),
) -> Study:
    """Train each config on each seed, but for the runs that the directory already has."""
    path = Path() if directory is None else files.located(directory)
    configs = configs if directory is None else on_disk.as_begun(path, configs)
    outcomes, writes = Outcomes(configs, key_data, seeds), directory is not None and jax.process_index() == 0
    for sentence in caveats.never_read(settings, outcomes).values():
        notice(sentence)

    with files.exclusive(path) if writes else contextlib.nullcontext():
        if writes:
            on_disk.claim(path, settings, configs, seeds, key_data, how)
        if directory is not None:
            for batch in on_disk.read_batches(path, set_aside=writes):
                outcomes.add(*batch)
            if (agreed(outcomes.finished) != outcomes.finished).any():
                raise StorageError(f"every process must see the same {path}")
        count_runs(int(outcomes.finished.sum()))
        for runs, stored in outcomes.train_the_rest(suiting):
            if writes:
                on_disk.write_batch(path, runs, stored)
            count_runs(len(runs))
    return Study(settings, configs, outcomes, how)


def load_study(directory: files.PathLike, **own: Any) -> Study:
    """Read a finished sweep from its directory, without training. It never runs code.

    Pass a user's own `env`, `env_params`, `model`, `algorithm` or `optimizer` again, by keyword.
    """
    path = files.located(directory)
    manifest = files.read_manifest(path / on_disk.MANIFEST)
    stand_ins = {
        name.removesuffix(f".{OWN}")
        for table in manifest["configs"]
        for name, _ in flattened(table)
        if name.endswith(f".{OWN}")
    }
    if swept := stand_ins & manifest["settings"][0].keys():
        raise StorageError(
            f"this sweep's grid has its author's own objects for {swept.pop()}: call sweep again to open it"
        )
    settings = [
        {name: tuple(x) if isinstance(x, list) else x for name, x in row.items()}
        for row in manifest["settings"]
    ]
    given = {role for role, thing in own.items() if thing is not None}
    if varied := given & settings[0].keys():
        raise ConfigError(f"this sweep's grid varies {min(varied)}, so one object cannot stand for it")
    configs = [from_table(table, **own) for table in manifest["configs"]]
    if again := [name for name in settings[0] if name.partition(".")[0] in given]:  # the grid wins over those
        configs = [
            configured(each, {name: row[name] for name in again})
            for each, row in zip(configs, settings, strict=True)
        ]
    outcomes = Outcomes(configs, np.array(manifest["key"], np.uint32), manifest["seeds"])
    for batch in on_disk.read_batches(path, set_aside=False):
        outcomes.add(*batch)
    if not outcomes.finished.all():
        done, total = outcomes.finished.sum(), outcomes.finished.size
        raise StorageError(f"{path} has {done:,} of its {total:,} runs: call sweep again to finish it")
    return Study(settings, configs, outcomes, Score(**manifest["score"]))
