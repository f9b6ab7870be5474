"""`search`: good settings within a budget of steps."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
from jax import Array

from ac_jax.backend.keys import checked_key_data
from ac_jax.errors import ConfigError, chosen
from ac_jax.runner.progress import progress_bar
from ac_jax.settings import Count, validated
from ac_jax.storage import files, identity
from ac_jax.sweeps import directory as on_disk
from ac_jax.sweeps.found import Search
from ac_jax.sweeps.halving import halving, random
from ac_jax.sweeps.judging import Judge
from ac_jax.sweeps.population import population
from ac_jax.sweeps.scores import Score
from ac_jax.sweeps.space import Space
from ac_jax.sweeps.trials import Job
from ac_jax.training.config import Config

_METHODS = {"halving": halving, "random": random, "population": population}


def search(
    config: Config,
    key: Array,
    *,
    space: Mapping[str, Any],
    budget: int,
    method: Literal["halving", "random", "population"] = "halving",
    directory: files.PathLike | None = None,
    progress: bool | None = None,
    **score: Any,
) -> Search:
    """Find good values for some of a config's fields.

    Args:
        config: The run to tune. Its `total_steps` is the length that the winner is meant for.
        key: One JAX key.
        space: `Uniform` and `LogUniform` ranges, or lists of choices, by dotted field name.
        budget: Environment steps in all, with those of dropped runs and of scoring.
        method: Successive "halving", "random" search, or "population"-based training.
        directory: Keep finished work here, and go on from it.
        progress: Show a bar. By default, only on a terminal or in a notebook.
        **score: As for `sweep`.
    """
    if not isinstance(config, Config):
        raise ConfigError(f"search takes a Config, not {config!r}")
    name, how, budget = chosen("method", method, _METHODS), Score(**score), validated("budget", Count, budget)
    job = Job(
        config, Space.of(space, config), budget, np.asarray(checked_key_data(key)), Judge.of(config, how)
    )
    work = _METHODS[name](job)
    origin = {"method": name, "budget": budget, "key": job.key_data.tolist(), "space": job.space.described()}
    origin |= {"score": dataclasses.asdict(how), "config": identity.identity(config)}
    with (
        on_disk.claimed(directory, "search", origin) as path,
        progress_bar(progress, total=budget, unit=" steps", unit_scale=True) as bar,
    ):
        findings = work(path, bar.update)
        bar.total = bar.n  # what was left of the budget paid for no whole run
    return Search(name, job, findings)
