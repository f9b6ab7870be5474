"""What makes two runs the same run, so that a directory never hands back another's results."""

import contextlib
import functools
import inspect
from typing import Any

from ac_jax.envs.contract import checked_environment
from ac_jax.storage.param_tables import described
from ac_jax.storage.plain import DEFAULT, Table, first_difference, flattened, merged, plain
from ac_jax.storage.tables import explicit, to_table
from ac_jax.training.config import Config

_MAY_CHANGE_DEFAULT = ("normalize_observations", "scale_rewards")


def identity(config: Config) -> Table:
    """The config with its defaults written out, the environment's params among them."""
    params = (
        checked_environment(config.env).default_params if config.env_params is None else config.env_params
    )
    objects = {"env": config.env, "model": config.model, "optimizer": config.algorithm.optimizer}
    arguments = {role: found for role, thing in objects.items() if (found := _arguments(thing))}
    return to_table(explicit(config)) | {"env_params": described(params), "arguments": arguments}


def as_begun(config: Config, stored: Table) -> Config:
    """The config, with what it leaves open as it was when the stored run began."""
    return config.filled(**{name: stored[name] for name in _MAY_CHANGE_DEFAULT})


def difference(stored: Table, config: Config, **more: Any) -> str | None:
    """In words, where a stored identity differs from this config's."""
    given = identity(config) | more
    if "arguments" not in stored:  # format 1 recorded less: only that can be compared
        defaults = described(checked_environment(config.env).default_params)
        if stored["env_params"] == DEFAULT:
            stored = stored | {"env_params": defaults}
        stored = dict(flattened(merged(dict.fromkeys(more, DEFAULT), stored)))
        given = {path: value for path, value in flattened(given) if path in stored}
    return first_difference(stored, given)


def _arguments(thing: Any, depth: int = 4) -> Table:
    """The plain arguments that a user's object was made with, where it keeps them under their own names."""
    if isinstance(thing, functools.partial):
        return {name: plain(value) for name, value in thing.keywords.items()}
    if not depth or type(thing).__module__.startswith("ac_jax.") or inspect.isroutine(thing):
        return {}
    found, kept = {}, getattr(thing, "__dict__", {})
    with contextlib.suppress(TypeError, ValueError):  # it has no signature
        for name in inspect.signature(type(thing)).parameters:
            value = kept.get(name, kept.get(f"_{name}"))
            if isinstance(value, bool | int | float | str | tuple):
                found[name] = plain(value)
            elif inner := _arguments(value, depth - 1):
                found[name] = inner
    return found
