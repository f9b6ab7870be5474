"""An environment's params, to and from plain tables of values."""

import dataclasses
import enum
import inspect
import math
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from ac_jax.backend.keys import is_key
from ac_jax.envs.ranges import Uniform
from ac_jax.errors import ConfigError, chosen, unknown
from ac_jax.settings import Count, validated

TIME_LIMIT_FIELD = "max_steps_in_episode"
NO_LIMIT = 2**31 - 1
_ARRAYS = (jax.Array, np.ndarray, np.generic)


def fields_of(params: Any) -> dict[str, Any] | None:
    """The named fields of a dataclass, named tuple or mapping; None for anything else."""
    if isinstance(params, type | Uniform):
        return None
    if dataclasses.is_dataclass(params):
        return {field.name: getattr(params, field.name) for field in dataclasses.fields(params) if field.init}
    if hasattr(params, "_asdict"):
        return dict(params._asdict())
    return dict(params) if isinstance(params, Mapping) else None


def limit_of(params: Any) -> Any:
    """The time limit, if the params state one."""
    return (fields_of(params) or {}).get(TIME_LIMIT_FIELD)


def with_limit(params: Any, limit: Any) -> Any:
    """The params with another time limit."""
    return with_values(params, {TIME_LIMIT_FIELD: limit})


def with_values(params: Any, values: Mapping[str, Any]) -> Any:
    """The params with these values, as they are, in the fields with these dotted names."""
    for path, value in values.items():
        fields, (name, dot, rest) = fields_of(params) or {}, path.partition(".")
        params = type(params)(**fields | {name: with_values(fields[name], {rest: value}) if dot else value})
    return params


def ranges_in(params: Any, prefix: str = "") -> dict[str, Uniform]:
    """The params that each episode draws, by dotted name."""
    found = {prefix[:-1]: params} if isinstance(params, Uniform) else {}
    for name, value in (fields_of(params) or {}).items():
        found |= ranges_in(value, f"{prefix}{name}.")
    return found


def override(params: Any, changes: Mapping[str, Any], path: str = "env_params") -> Any:
    """`params` with some fields changed, each converted to the type that it had."""
    fields = fields_of(params) or {}
    for name, value in changes.items():
        if name not in fields:
            raise unknown(f"{path} field", name, fields)
        if name == TIME_LIMIT_FIELD and value is not None:
            endless = isinstance(value, float) and value == math.inf
            fields[name] = validated(f"{path}.{name}", Count, NO_LIMIT if endless else value)
        else:
            is_float = isinstance(fields[name], int) and _declared(params, name) in (float, "float")
            fields[name] = _like(0.0 if is_float else fields[name], value, f"{path}.{name}")
    if not changes:
        return params
    return fields if isinstance(params, dict) else type(params)(**fields)


def _declared(params: Any, name: str) -> Any:
    annotations = map(inspect.get_annotations, type(params).__mro__)
    return next((declared[name] for declared in annotations if name in declared), None)


def _like(old: Any, new: Any, path: str) -> Any:
    if isinstance(new, Uniform):
        if new.integer:
            raise ConfigError(f"{path}: only floats can be drawn for each episode, so drop integer=True")
        if not isinstance(old, Uniform) and (np.ndim(old) or np.asarray(old).dtype.kind != "f"):
            raise ConfigError(f"{path} is {old!r:.40}, and only a float can be drawn for each episode")
        return new
    if isinstance(old, Uniform):
        return _like(0.0, new, path)
    if fields_of(old) is not None:
        return override(old, new, path) if isinstance(new, Mapping) else new
    if new is None or isinstance(new, jax.Array | np.ndarray):
        return new
    if isinstance(old, enum.Enum) and not isinstance(new, type(old)):
        return type(old)[chosen(path, new, type(old).__members__)]
    if isinstance(old, _ARRAYS):
        try:
            exact, typed = np.asarray(new, float), np.asarray(new, old.dtype)
        except (TypeError, ValueError, OverflowError):
            raise ConfigError(f"{path}={new!r}: input should be numbers of shape {old.shape}") from None
        return typed if typed.dtype.kind == "f" or np.array_equal(typed, exact) else exact.astype(np.float32)
    if type(old) is tuple and isinstance(new, list):
        return tuple(map(_like, old, new, [path] * len(old))) if _is_arrays(old, len(new)) else as_tuples(new)
    return validated(path, type(old), new) if type(old) in (bool, int, float, str) else new


def _is_arrays(values: tuple, count: int) -> bool:
    return len(values) == count and all(isinstance(value, _ARRAYS) for value in values)


def as_tuples(value: Any) -> Any:
    """Lists at any depth as tuples, since a file cannot tell the two apart."""
    return tuple(map(as_tuples, value)) if isinstance(value, list) else value


def same_value(first: Any, second: Any) -> bool:
    """Whether two params hold the same numbers and objects, in the same structure."""

    def same(a: Any, b: Any) -> bool:
        if any(isinstance(x, jax.core.Tracer) or is_key(x) for x in (a, b)):
            return a is b
        if isinstance(a, (*_ARRAYS, float)) and isinstance(b, (*_ARRAYS, float)):
            a, b = np.asarray(a), np.asarray(b)
            return a.dtype.kind == b.dtype.kind and np.array_equal(a, b, equal_nan=a.dtype.kind == "f")
        return type(a) is type(b) and bool(a == b)

    forms: list[Any] = [jax.tree.structure(first), jax.tree.structure(second)]
    return first is second or (forms[0] == forms[1] and jax.tree.all(jax.tree.map(same, first, second)))


def differences(params: Any, defaults: Any) -> dict[str, Any]:
    """The changes that `override` would need to make `params` of the defaults."""
    usual = fields_of(defaults) or {}
    return {
        name: differences(value, usual[name])
        if fields_of(value) and type(value) is type(usual.get(name))
        else value
        for name, value in (fields_of(params) or {}).items()
        if name not in usual or not same_value(value, usual[name])
    }
