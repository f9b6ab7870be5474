"""The tuned configs that ship with the package: one TOML file per environment, one table per preset."""

import functools
from pathlib import Path

from ac_jax.errors import ConfigError, spelled, unknown
from ac_jax.storage.config_files import read_table
from ac_jax.storage.plain import Table
from ac_jax.storage.tables import from_table
from ac_jax.training.config import Config


@functools.cache
def _tables() -> dict[str, Table]:
    """Each environment's presets. A file's `envs` lists the environments that share its settings."""
    tables: dict[str, Table] = {}
    for path in sorted(Path(__file__).with_name("presets").glob("*.toml")):
        table = read_table(path)
        for env in table.pop("envs", [path.stem]):
            tables[env] = tables.get(env, {}) | table
    return tables


@functools.cache
def references() -> Table:
    """For each task with a preset, the returns that a comparison counts as 0 and as 1."""
    return read_table(Path(__file__).with_name("references.toml"))


def presets() -> list[tuple[str, str]]:
    """Every (environment, name) pair that `preset` knows."""
    return sorted((env, name) for env, table in _tables().items() for name in table)


def preset(env: str, name: str = "actor_critic") -> Config:
    """A tuned config. The names are actor_critic, reinforce, a2c, ppo, sac, stream and quick."""
    return from_table(preset_table(env, name))


def preset_table(env: str, name: str) -> Table:
    """A preset as plain values."""
    if (env := spelled(env, _tables())) not in list(_tables()):
        pairs = "; ".join(f"{known} ({', '.join(table)})" for known, table in sorted(_tables().items()))
        raise ConfigError(f"there is no preset for {env!r}; the presets are: {pairs}")
    if (name := spelled(name, _tables()[env])) not in _tables()[env]:
        raise ConfigError(f"{env} has {', '.join(_tables()[env])}: {unknown('preset', name, _tables()[env])}")
    return {"env": env, **_tables()[env][name]}
