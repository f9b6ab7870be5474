"""`compare`: several methods on several tasks."""

import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jax import Array

from ac_jax.algorithms import Algorithm
from ac_jax.backend.keys import checked_key_data
from ac_jax.envs.adapters import canonical_id
from ac_jax.errors import ConfigError, spelled
from ac_jax.runner.progress import progress_bar
from ac_jax.settings import Count, Real, validated
from ac_jax.storage import files, preset_files
from ac_jax.sweeps import directory as on_disk
from ac_jax.sweeps.comparison import Comparison
from ac_jax.sweeps.labels import labels
from ac_jax.sweeps.outcomes import key_for_part
from ac_jax.sweeps.running import studied
from ac_jax.sweeps.scores import Score
from ac_jax.training.config import Config


def compare(
    methods: Mapping[str, Any],
    envs: Sequence[Any],
    key: Array,
    *,
    seeds: int = 10,
    references: Mapping[Any, tuple[float, float]] | None = None,
    total_steps: int | None = None,
    episodes: int = 128,
    directory: files.PathLike | None = None,
    progress: bool | None = None,
) -> Comparison:
    """Train every method on every task, and pool the normalised returns (Agarwal et al. 2021).

    Args:
        methods: By name: an algorithm, a preset's name, a `Config`, or a function from an environment to one.
        envs: Ids, or your own environments.
        key: One JAX key. On one task, every method gets the same seeds.
        seeds: Runs of each method on each task.
        references: For each task, the returns that count as 0 and as 1. Known for the tasks with a preset.
        total_steps: The length of every run, in place of each config's own.
        episodes: For evaluating each final agent.
        directory: Keep finished batches here, and go on from them.
        progress: Show a bar. By default, only on a terminal or in a notebook.
    """
    if not isinstance(methods, Mapping) or not methods or not all(isinstance(name, str) for name in methods):
        raise ConfigError(f"methods must be a dict from names to algorithms or presets, not {methods!r}")
    if not isinstance(envs, list | tuple) or not envs:
        raise ConfigError(f"envs must be a list of environments, not {envs!r}")
    if not isinstance(references, Mapping | None):
        raise ConfigError(f"references must be a dict from environments to (low, high), not {references!r}")
    seeds, how = validated("seeds", Count, seeds), Score(episodes=episodes)
    envs, key_data = (
        [canonical_id(x) if isinstance(x, str) else x for x in envs],
        np.asarray(checked_key_data(key)),
    )
    names = labels(envs)
    if len(set(names)) < len(names):
        raise ConfigError(f"envs has {max(names, key=names.count)} twice")
    configs = [[_config(name, each, env, total_steps) for env in envs] for name, each in methods.items()]
    bounds = np.array(
        [_reference(env, name, references or {}) for env, name in zip(envs, names, strict=True)]
    )

    origin = {"methods": list(methods), "envs": names, "seeds": seeds, "key": key_data.tolist()}
    with (
        on_disk.claimed(directory, "comparison", origin) as path,
        progress_bar(progress, total=len(methods) * len(envs) * seeds, unit=" runs") as bar,
    ):

        def study(method: int, env: int) -> Any:
            own_key = key_for_part(key_data, zlib.crc32(names[env].encode()))
            place = path and path / f"method-{method}-env-{env}"
            found = studied([{}], [configs[method][env]], own_key, seeds, how, place, bar.update)
            found.scores()  # while the bar is shown
            return found

        studies = [[study(method, env) for env in range(len(envs))] for method in range(len(methods))]
    return Comparison(list(methods), names, bounds, studies)


def _config(name: str, method: Any, env: Any, total_steps: int | None) -> Config:
    length: dict[str, Any] = {} if total_steps is None else {"total_steps": total_steps}
    if isinstance(method, Algorithm):
        return Config(env, algorithm=method, **length)
    if isinstance(method, Config):
        return method.replace(env=env, **length)
    if isinstance(method, str) and not isinstance(env, str):
        raise ConfigError(f"method {name!r} is a preset, and your own environment has none")
    config = preset_files.preset(env, method) if isinstance(method, str) else method
    config = config(env) if callable(config) and not isinstance(config, type) else config
    if not isinstance(config, Config):
        kinds = "an algorithm such as PPO(), a preset's name, a Config or a function that gives one"
        raise ConfigError(f"method {name!r} must be {kinds}, not {config!r}")
    return config.replace(**length)


def _reference(env: Any, name: str, given: Mapping[Any, Any]) -> tuple[float, float]:
    own = (pair for task, pair in given.items() if task is env or spelled(task, [name]) == name)
    if (pair := next(own, preset_files.references().get(name) if isinstance(env, str) else None)) is None:
        raise ConfigError(
            f"{name} has no reference: pass references={{{name!r}: (low, high)}}, such as the returns of a "
            "random policy and of the best"
        )
    low, high = validated(f"references[{name!r}]", tuple[Real, Real], pair)
    if low >= high:
        raise ConfigError(f"references[{name!r}]={pair!r}: low must be less than high")
    return low, high
