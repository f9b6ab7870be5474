"""An environment's params, to and from plain tables of values."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from ac_jax.errors import ConfigError, unknown
from ac_jax.settings import Count, validated

TIME_LIMIT_FIELD = "max_steps_in_episode"
NO_LIMIT = 2**31 - 1


def fields_of(params: Any) -> dict[str, Any] | None:
    """The named fields of a dataclass, named tuple or mapping; None for anything else."""
    if dataclasses.is_dataclass(params):
        return {field.name: getattr(params, field.name) for field in dataclasses.fields(params)}
    if hasattr(params, "_asdict"):
        return dict(params._asdict())
    return dict(params) if isinstance(params, Mapping) else None


def override(params: Any, changes: Mapping[str, Any], path: str = "env_params") -> Any:
    """`params` with some fields changed, each converted to the type that it had."""
    fields = fields_of(params) or {}
    declared = getattr(params, "__annotations__", {})
    for name, value in changes.items():
        if name not in fields:
            raise unknown(f"{path} field", name, fields)
        if name == TIME_LIMIT_FIELD:
            fields[name] = validated(
                f"{path}.{name}", Count, NO_LIMIT if isinstance(value, float) and value == math.inf else value
            )
        else:
            is_float = declared.get(name) in (float, "float") and isinstance(fields[name], int)
            fields[name] = _like(0.0 if is_float else fields[name], value, f"{path}.{name}")
    return type(params)(**fields) if changes else params


def _like(old: Any, new: Any, path: str) -> Any:
    if fields_of(old) is not None:
        return override(old, new, path) if isinstance(new, Mapping) else new
    if isinstance(new, jax.Array | np.ndarray):
        return new
    if isinstance(old, jax.Array | np.ndarray | np.generic):
        try:
            return np.asarray(new, old.dtype)
        except (TypeError, ValueError):
            raise ConfigError(f"{path}={new!r}: input should be numbers of shape {old.shape}") from None
    if isinstance(old, tuple) and isinstance(new, list):
        return tuple(new)
    return validated(path, type(old), new) if type(old) in (bool, int, float, str) else new
