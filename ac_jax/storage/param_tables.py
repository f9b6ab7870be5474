"""An environment's params in a file, so that they read back as they were."""

import contextlib
import enum
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from ac_jax.envs.params import fields_of, override, same_value
from ac_jax.envs.ranges import LogUniform, Uniform
from ac_jax.errors import ConfigError, name_of, spelled
from ac_jax.storage.plain import OWN, Table, plain

_NONE = {"none": True}
_RANGES = {"uniform": Uniform, "log_uniform": LogUniform}


def options_table(options: Any) -> Any:
    """A constructor's keywords. What no file holds is only named."""
    if isinstance(options, Mapping):
        return {str(name): options_table(value) for name, value in options.items()}
    return _NONE if options is None else plain(options)


def _range_table(drawn: Uniform) -> Table:
    return {"log_uniform" if isinstance(drawn, LogUniform) else "uniform": plain([drawn.low, drawn.high])}


def params_table(params: Any, defaults: Any) -> Table:
    """Each field in the simplest form that reads back the same. What no form holds is only named."""
    fields, usual = fields_of(params), fields_of(defaults) or {}
    if fields is None or (fields and not _has_named_fields(params)):
        return {OWN: type(params).__name__}
    table = {}
    for name, value in fields.items():
        if _has_named_fields(value) and type(value) is type(usual.get(name)):
            table[name] = params_table(value, usual[name])
        elif (entry := _entry(name, value, usual.get(name))) is not None:
            table[name] = entry
    return table


def _has_named_fields(value: Any) -> bool:
    return all(isinstance(name, str) for name in fields_of(value) or [0])


def _entry(name: str, value: Any, default: Any) -> Any:
    if isinstance(value, Uniform):
        return _range_table(value)
    is_array = isinstance(value, jax.Array | np.ndarray | np.generic)
    if (value is None or callable(value)) and value is default:
        return None
    forms = [_NONE if value is None else value.name if isinstance(value, enum.Enum) else plain(value)]
    forms += [{"array": plain(value), "dtype": value.dtype.name}] if is_array else []
    for form in forms:
        with contextlib.suppress(ConfigError):
            if same_value(override({name: default}, changes_from({name: form}, {}))[name], value):
                return form
    return None if same_value(value, default) else {OWN: name_of(value)}


def changes_from(table: Mapping[str, Any], own: Any, path: str = "env_params") -> Any:
    """The inverse of `params_table`, as changes to the defaults. `own` has the fields that it only names."""
    given = fields_of(own) or {}
    if own is not None and table.keys() in ({OWN}, _NONE.keys(), {"array", "dtype"}):
        return own
    if table.keys() == {OWN}:
        raise ConfigError(f"{path} is its author's own {table[OWN]}: pass it again in {path.split('.')[0]}=")
    if len(table) == 1 and "." in path and (kind := _RANGES.get(spelled(min(table), _RANGES))):
        ends = next(iter(table.values()))
        if not isinstance(ends, list | tuple) or len(ends) != 2:
            raise ConfigError(f"{path} is not a range: write [low, high]")
        return kind(*ends) if own is None else own
    if table == _NONE:
        return None
    if table.keys() == {"array", "dtype"}:
        try:
            return np.asarray(table["array"], table["dtype"])
        except (TypeError, ValueError) as error:
            raise ConfigError(f"{path} is not an array: {error}") from None
    read = {
        name: changes_from(entry, given.get(name), f"{path}.{name}") if isinstance(entry, Mapping) else entry
        for name, entry in table.items()
    }
    return read | {name: value for name, value in given.items() if not isinstance(table.get(name), Mapping)}


def described(params: Any) -> Any:
    """Every field, only to be compared with another run's."""
    if isinstance(params, enum.Enum):
        return {**plain(params), "member": params.name}
    if isinstance(params, Uniform):
        return _range_table(params)
    fields = fields_of(params)
    return (
        plain(params) if fields is None else {str(name): described(value) for name, value in fields.items()}
    )
