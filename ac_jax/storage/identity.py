"""What makes two runs the same run, so that a directory never hands back another's results."""

import contextlib
import enum
import functools
import hashlib
import inspect
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from ac_jax.envs.adapters import own_object
from ac_jax.storage import format_2
from ac_jax.storage.arrays import checksum, named
from ac_jax.storage.param_tables import described
from ac_jax.storage.plain import DEFAULT, Table, first_difference, flattened, merged
from ac_jax.storage.tables import explicit, to_table
from ac_jax.training.config import Config


def identity(config: Config) -> Table:
    """The config with its defaults written out, the environment's params among them."""
    params = config.default_env_params if config.env_params is None else config.env_params
    objects = {
        "model": config.model,
        "critic_model": config.critic_model,
        "optimizer": config.algorithm.optimizer,
    }
    objects["env"] = None if isinstance(config.env, str) else own_object(config.env, config.env_options)
    arguments = {role: found for role, thing in objects.items() if (found := _arguments(thing))}
    return to_table(explicit(config)) | {"env_params": described(params), "arguments": arguments}


def difference(stored: Table, config: Config, **more: Any) -> str | None:
    """In words, where a stored identity differs from this config's."""
    given = identity(config) | more
    if "arguments" not in stored:  # format 1 recorded less: only that can be compared
        defaults = described(config.default_env_params)
        if stored["env_params"] == DEFAULT:
            stored = stored | {"env_params": defaults}
        stored = dict(flattened(merged(dict.fromkeys(more, DEFAULT), stored)))
        given = {
            path: value for path, value in flattened(given) if path in stored or path in format_2.IMPLIED
        }
    return first_difference(
        format_2.IMPLIED | dict(flattened(stored)), format_2.IMPLIED | dict(flattened(given))
    )


def _arguments(thing: Any, depth: int = 4) -> Table:
    """The plain arguments that a user's object was made with, where it keeps them under their own names."""
    if isinstance(thing, functools.partial):
        return {name: _brief(value) for name, value in thing.keywords.items()}
    if not depth or type(thing).__module__.startswith("ac_jax.") or inspect.isroutine(thing):
        return {}
    found, kept = {}, getattr(thing, "__dict__", {})
    with contextlib.suppress(TypeError, ValueError):  # it has no signature
        for name in inspect.signature(type(thing)).parameters:
            value = kept.get(name, kept.get(f"_{name}"))
            if isinstance(
                value, bool | int | float | str | tuple | list | Mapping | enum.Enum | np.ndarray | jax.Array
            ):
                found[name] = _brief(value)
            elif inner := _arguments(value, depth - 1):
                found[name] = inner
    return found


def _brief(value: Any) -> Any:
    """A number or text as it is, and anything larger, which may be a whole data set, as a checksum."""
    if isinstance(value, bool | int | float | str):
        return value
    is_array = isinstance(value, np.ndarray | jax.Array)
    return (
        checksum(named(value)) if is_array else hashlib.sha256(repr(described(value)).encode()).hexdigest()
    )[:16]
