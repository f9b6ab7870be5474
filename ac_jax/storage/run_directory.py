"""The directory of a run that can be resumed."""

from pathlib import Path
from typing import Any

import numpy as np

from ac_jax.models.agent import Agent
from ac_jax.storage import agents, arrays, checkpoints, files, format_1, format_2, identity, results
from ac_jax.storage.config_files import save_config
from ac_jax.storage.plain import DEFAULT
from ac_jax.training.config import Config
from ac_jax.training.result import Result

_RUN, _METRICS = "run.json", "metrics.csv"


def as_begun(directory: Path, config: Config) -> Config:
    """The config, with what it leaves open as it was when the directory's run began."""
    if not (directory / _RUN).exists():
        return config
    manifest = files.read_manifest(directory / _RUN)
    return format_2.as_begun(config, manifest["format"], manifest["run"])


def claim(directory: Path, config: Config, key: Any, start: Agent | None) -> Result | None:
    """Make a locked directory this run's, or check that it already is; give its latest checkpoint."""
    checksum = format_1.start_checksum if files.format_of(directory / _RUN) == 1 else arrays.checksum
    begun_from = DEFAULT if start is None else checksum(arrays.named(agents.naming(start)))[:16]
    origin = {"key": np.asarray(key).tolist(), "start": begun_from}
    files.claim(
        directory / _RUN,
        "run",
        lambda: {"run": identity.identity(config) | origin},
        lambda stored: identity.difference(stored["run"], config, **origin),
    )
    if not (directory / checkpoints.CONFIG).exists():
        save_config(directory / checkpoints.CONFIG, config)
    latest = checkpoints.latest(directory, set_aside=True)
    return latest and results.restored(config, latest)


def write(directory: Path, result: Result, windows: int) -> None:
    """The metrics of the finished windows, then a checkpoint: a kill in between only repeats a slice."""
    rows = zip(*(values[:windows] for values in result.metrics.values()), strict=True)
    files.write_csv(directory / _METRICS, [result.metrics.keys(), *rows])
    checkpoints.add(directory, results.as_checkpoint(result), keep=2)  # in case the newer is damaged later
