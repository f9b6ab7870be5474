"""The directory of a run that can be resumed."""

from pathlib import Path
from typing import Any

import numpy as np

from ac_jax.errors import StorageError
from ac_jax.models.agent import Agent
from ac_jax.storage import arrays, files, results
from ac_jax.storage.config_files import save_config
from ac_jax.storage.tables import explicit, first_difference, to_table
from ac_jax.training.config import Config
from ac_jax.training.result import Result

_RUN, _METRICS = "run.json", "metrics.csv"


def claim(directory: Path, config: Config, key: Any, start: Agent | None) -> Result | None:
    """Make a locked directory this run's, or check that it already is; give its latest checkpoint."""
    identity = {
        **to_table(explicit(config)),
        "key": np.asarray(key).tolist(),
        **({} if start is None else {"start": arrays.checksum(arrays.named(start))[:16]}),
    }
    if (directory / _RUN).exists():
        difference = first_difference(files.read_manifest(directory / _RUN)["run"], identity)
        if difference:
            raise StorageError(
                f"{directory} holds a run with another config: {difference}. Nothing was changed"
            )
    else:
        files.require_empty(directory, "run")
        files.write_manifest(directory / _RUN, {"run": identity})
    save_config(directory / results.CONFIG, config)
    found = results.latest_checkpoint(directory, set_aside=True)
    return None if found is None else results.restored(config, found[1])


def write_checkpoint(directory: Path, result: Result) -> None:
    """Two are kept, in case the newer is damaged later."""
    results.add_checkpoint(directory, result, keep=2)


def write_metrics(directory: Path, metrics: dict[str, Any], windows: int) -> None:
    """The finished windows, as CSV."""
    rows = zip(*(values[:windows] for values in metrics.values()), strict=True)
    files.write_csv(directory / _METRICS, [metrics.keys(), *rows])
