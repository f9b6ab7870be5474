"""From a grid of values and ranges to a list of settings."""

import itertools
import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ac_jax.envs.ranges import Uniform
from ac_jax.errors import ConfigError
from ac_jax.storage.tables import from_table
from ac_jax.training.config import Config

MOST_SETTINGS = 10_000
MOST_RUNS = 1_000_000
Setting = dict[str, Any]


def expand(grid: Mapping[str, Any], samples: int | None, seeds: int, key_data: np.ndarray) -> list[Setting]:
    """The product of the lists, times `samples` joint draws from the ranges, which vary fastest."""
    grid = checked(grid, "grid")
    ranges = {path: values for path, values in grid.items() if isinstance(values, Uniform)}
    lists = {path: values for path, values in grid.items() if path not in ranges}
    if bool(ranges) != (samples is not None):
        raise ConfigError("random search needs both samples= and a Uniform or LogUniform range in the grid")
    count = math.prod(map(len, lists.values())) * (samples or 1)
    if count > MOST_SETTINGS or count * seeds > MOST_RUNS:
        raise ConfigError(
            f"{count:,} settings × {seeds:,} seeds is past the limit of {MOST_SETTINGS:,} settings "
            f"and {MOST_RUNS:,} runs"
        )
    quantiles = np.random.default_rng(key_data).random((samples or 1, len(ranges))).tolist()
    draws = [{path: ranges[path].at(q) for path, q in zip(ranges, row, strict=True)} for row in quantiles]
    points = itertools.product(*lists.values())
    chosen = (dict(zip(lists, point, strict=True)) | draw for point in points for draw in draws)
    return [{path: setting[path] for path in grid} for setting in chosen]


def checked(grid: Any, name: str) -> dict[str, Any]:
    """A range or a list for each field."""
    if not isinstance(grid, Mapping) or not all(isinstance(path, str) for path in grid):
        raise ConfigError(f"{name} must be a dict from field names to lists of values, not {grid!r}")
    return {
        path: values if isinstance(values, Uniform) else _listed(f"{name}[{path!r}]", values)
        for path, values in grid.items()
    }


def configured(config: Config, setting: Setting) -> Config:
    """The config with one setting's values."""
    return from_table(setting, base=config)


def _listed(entry: str, values: Any) -> list[Any]:
    if hasattr(values, "tolist"):
        values = values.tolist()
    if isinstance(values, str | Mapping) or not isinstance(values, Iterable):
        raise ConfigError(f"{entry} must be a list of values, not {values!r}")
    listed = [value.item() if getattr(value, "shape", None) == () else value for value in values]
    if not listed:
        raise ConfigError(f"{entry} is empty")
    return [tuple(value) if isinstance(value, list) else value for value in listed]
