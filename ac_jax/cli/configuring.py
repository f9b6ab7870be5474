"""From the command line's options to a config and a grid."""

import argparse
import functools
import pkgutil
import sys
import tomllib
from pathlib import Path
from typing import Any

import numpy as np

from ac_jax.cli.parser import field_name, value_of
from ac_jax.envs.adapters import canonical_id
from ac_jax.envs.ranges import LogUniform, Uniform
from ac_jax.errors import ConfigError, chosen, folded, spelled
from ac_jax.storage import checkpoints, format_2
from ac_jax.storage.config_files import read_table
from ac_jax.storage.plain import Table, merged
from ac_jax.storage.preset_files import preset_table, presets
from ac_jax.storage.tables import KINDS, check_names, from_table, nested
from ac_jax.training.config import Config


def config_from(options: argparse.Namespace) -> Config:
    """A preset, then the file over it, then the flags over that."""
    in_file, flags = (
        nested(format_2.completed(read_table(options.config)) if options.config else {}),
        nested(options.fields),
    )
    changes = merged(_for_kinds_in(flags, in_file, keep_shared=True), flags)
    env = changes.pop("env", None)
    env = environment(options.env) if options.env else env  # only the command line may name code
    if env is None or isinstance(env, dict):
        check_names(changes)  # it may be `env` that is misspelt
        raise ConfigError("name an environment: an id, or module:factory for your own")
    env = canonical_id(env) if isinstance(env, str) else env
    name = options.preset or _usual_preset(env, changes)
    if folded(name) != "none" and not isinstance(env, str):
        raise ConfigError("your own environment has no presets")
    preset = {} if folded(name) == "none" else preset_table(env, name)
    return from_table({**merged(_for_kinds_in(changes, preset, keep_shared=False), changes), "env": env})


def _for_kinds_in(changes: Table, base: Table, keep_shared: bool) -> Table:
    """The base, less the fields of an algorithm or a model that the changes replace with another kind.

    What a user set stays, if the new kind has it too. What a preset tuned for the old kind goes.
    """
    base = dict(base)
    for role, kinds in KINDS.items():
        old, new = base.get(role, {}), spelled(changes.get(role, {}).get("name"), kinds)
        if new in list(kinds) and "name" in old and spelled(old["name"], kinds) != new:
            base[role] = {name: old[name] for name in old.keys() & kinds[new].field_types() if keep_shared}
    return base


def _usual_preset(env: Any, changes: Table) -> str:
    known = [name for other, name in presets() if other == env]
    name = spelled(changes.get("algorithm", {}).get("name", "actor_critic"), known)
    return name if name in known else "none"


def stored_task(directory: str, env: str | None) -> Config:
    """A config with a saved run's environment, or with the one given. It needs no algorithm or model."""
    table = tomllib.loads(checkpoints.required(directory).config)
    task = {name: table[name] for name in ("env", "env_options", "env_params", "time_limit") if name in table}
    return from_table(task | {"model": "Linear", "num_envs": 1}, env=env and environment(env))


def environment(text: str) -> Any:
    """An id as it is, or the environment or the factory at module:factory."""
    if ":" not in text:
        return text
    sys.path.insert(0, "")  # a console script does not see the working directory
    try:
        factory = pkgutil.resolve_name(text)
    except (ImportError, AttributeError, SyntaxError, ValueError) as error:
        raise ConfigError(f"cannot load {text}: {error}") from None
    return factory


def key_from(seed: int) -> Any:
    """The same key as `jax.random.key(seed)`, with nothing to compile."""
    if not 0 <= seed < 2**32:
        raise ConfigError(f"--seed {seed}: a seed lies between 0 and {2**32 - 1}")
    return np.array([0, seed], np.uint32)


def grid_from(options: argparse.Namespace) -> dict[str, Any]:
    """The lists and the ranges."""
    grid: dict[str, Any] = {}
    for entries, kind in (
        (options.grid, None),
        (options.uniform, Uniform),
        (options.log_uniform, LogUniform),
        (options.integer, functools.partial(Uniform, integer=True)),
        (options.log_integer, functools.partial(LogUniform, integer=True)),
    ):
        for entry in entries:
            path, _, text = entry.partition("=")
            values = value_of(text) if isinstance(value_of(text), list) else [value_of(text)]
            if field_name(path) in grid:
                raise ConfigError(f"{path} is swept twice: give all its values at once")
            if kind and len(values) != 2:
                raise ConfigError(f"{entry!r} is not a range: write FIELD=LOW,HIGH")
            grid[field_name(path)] = kind(*values) if kind else values
    return grid


def methods_from(texts: list[str]) -> dict[str, Any]:
    """For `compare`: each algorithm, preset or file, under a name."""
    methods: dict[str, Any] = {}
    for text in texts:
        if text.lower().endswith(".toml"):
            name, table = Path(text).stem, read_table(text)
            method: Any = functools.partial(_on_task, table)
        elif text.lower().startswith("preset:"):
            name, method = text, text.partition(":")[2]
        else:
            name = chosen("algorithm", text, KINDS["algorithm"])
            method = KINDS["algorithm"][name]()
        if name in methods:
            raise ConfigError(f"two methods are named {name}")
        methods[name] = method
    return methods


def _on_task(table: Table, env: Any) -> Config:
    return from_table(table, env=env)


def references_from(entries: list[str], envs: dict[str, Any]) -> dict[Any, Any]:
    """For `compare`, given the environments by what was typed for them."""
    pairs = (entry.rpartition("=") for entry in entries)
    return {envs[chosen("environment", name, envs)]: value_of(text) for name, _, text in pairs}
