"""A `Config` to and from a table of plain values. No table can name code to run."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np

from ac_jax.algorithms import A2C, PPO, ActorCritic, Algorithm, Reinforce
from ac_jax.envs.params import fields_of
from ac_jax.errors import ConfigError, unknown
from ac_jax.models.linear import Linear, Tabular, TileCoding
from ac_jax.models.neural import MLP, Conv, Recurrent
from ac_jax.settings import Settings
from ac_jax.training.config import Config

Table = dict[str, Any]
KINDS: dict[str, dict[str, type[Settings]]] = {
    "algorithm": {kind.__name__: kind for kind in (ActorCritic, Reinforce, A2C, PPO)},
    "model": {kind.__name__: kind for kind in (Tabular, Linear, TileCoding, MLP, Conv, Recurrent)},
}
OWN = "own"  # {own = "ClassName"} stands for an object that the user must hand in again
_COMPOUND = ("env", "env_params", *KINDS)
_DEFAULT = "default"  # TOML has no null


def to_table(config: Config) -> Table:
    """Every field. A user's own objects are replaced by their names."""
    table = {name: _plain(getattr(config, name)) for name in Config.field_types() if name not in _COMPOUND}
    table = {"env": config.env if isinstance(config.env, str) else _stand_in(config.env), **table}
    table["env_params"] = _DEFAULT if config.env_params is None else _params_table(config.env_params)
    for role, kinds in KINDS.items():
        part = getattr(config, role)
        if isinstance(part, Settings):
            fields = {name: _plain(getattr(part, name)) for name in part.field_types()}
            table[role] = {"name" if type(part) in kinds.values() else OWN: type(part).__name__, **fields}
        else:
            table[role] = _plain(part)
    return table


def explicit(config: Config) -> Config:
    """The same run with the defaults written out, so that later releases read it alike."""
    plan = config.plan()
    return config.replace(
        time_limit=plan.task.time_limit,
        algorithm=plan.algorithm,
        model=plan.model if config.model is None else config.model,
        normalize_observations=plan.normalize,
        scale_rewards=plan.scale,
    )


def _plain(value: Any) -> Any:
    if isinstance(value, jax.Array | np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, tuple | list):
        return [_plain(item) for item in value]
    if value is None:
        return _DEFAULT
    return value if isinstance(value, bool | int | float | str) else _stand_in(value)


def _stand_in(value: Any) -> Table:
    return {OWN: getattr(value, "__name__", type(value).__name__)}


def _params_table(params: Any) -> Any:
    """What is not data, such as a function, is left to the environment's defaults."""
    fields = fields_of(params)
    if fields is None:
        return _plain(params)
    is_data = {name: field for name, field in fields.items() if field is not None and not callable(field)}
    return {name: _params_table(field) for name, field in is_data.items()}


def from_table(table: Mapping[str, Any], base: Config | None = None, **own: Any) -> Config:
    """The config that a table describes, as changes to `base` if there is one.

    Keys may be dotted. `own` has the user's `env`, `model`, `algorithm` or `optimizer`.
    """
    table = nested(table)
    for name in own.keys() - {"env", "model", "algorithm", "optimizer"}:
        raise unknown("argument", name, ["env", "model", "algorithm", "optimizer"])
    check_names(table)
    fields = {} if base is None else {name: getattr(base, name) for name in Config.field_types()}
    fields |= {name: _value(value) for name, value in table.items() if name not in KINDS}
    if "env" not in fields and "env" not in own:
        raise ConfigError("no environment is named: set env")
    if isinstance(fields.get("env", {}), dict):
        fields["env"] = _own_object("env", fields.get("env", {}), own)
    if base is not None and base.env_params is not None and isinstance(table.get("env_params"), dict):
        fields["env_params"] = (fields_of(base.env_params) or {}) | table["env_params"]
    for role in KINDS:
        if role in table:
            fields[role] = _part(role, table[role], fields, own)
    return Config(**fields)


def check_names(table: Table) -> None:
    """Refuse a top-level key that is no field, and point to its table if it belongs in one."""
    for name in table.keys() - Config.field_types().keys():
        inner = {
            f"{role}.{field}"
            for role in KINDS
            for kind in KINDS[role].values()
            for field in kind.field_types()
        }
        homes = sorted(path for path in inner if path.endswith(f".{name}"))
        raise unknown("field", name, homes or [*Config.field_types(), *sorted(inner)])


def _part(role: str, changes: Table, fields: Table, own: Table) -> Any:
    """An algorithm or a model. Naming another kind than the base's starts from that kind's defaults."""
    part = fields.get(role)
    if OWN in changes:
        part = _own_object(role, {OWN: changes.pop(OWN)}, own)
    elif "name" in changes:
        part = _named(role, _value(changes.pop("name")), part)
    if part is None and role == "algorithm":
        part = ActorCritic()
    elif part is None and changes:
        part = Config(fields["env"], fields.get("env_params"), fields.get("time_limit")).plan().model
    if isinstance(part, Algorithm) and isinstance(changes.get("optimizer"), dict):
        changes["optimizer"] = _own_object("optimizer", changes["optimizer"], own)
    if not isinstance(part, Settings):
        if changes:
            raise ConfigError(f"cannot set {role}.{next(iter(changes))} on a flax module: give whole modules")
        return part
    for name in changes.keys() - part.field_types().keys():
        raise unknown(f"{type(part).__name__} field", name, ["name", *part.field_types()])
    return dataclasses.replace(part, **{name: _value(value) for name, value in changes.items()})


def _named(role: str, name: Any, current: Any) -> Any:
    if not isinstance(name, str):
        return name
    kind = {_folded(key): kind for key, kind in KINDS[role].items()}.get(_folded(name))
    if kind is None:
        raise unknown(role, name, KINDS[role])
    return current if type(current) is kind else kind()


def _folded(name: Any) -> str:
    return str(name).lower().replace("_", "").replace("-", "")


def _value(value: Any) -> Any:
    return None if isinstance(value, str) and value == _DEFAULT else value


def _own_object(role: str, stand_in: Table, own: Table) -> Any:
    if own.get(role) is None:
        by_flag = ", or on the command line as module:factory" if role == "env" else ""
        raise ConfigError(
            f"this config uses its author's own {role}, {stand_in.get(OWN)}: pass it as {role}={by_flag}"
        )
    return own[role]


def nested(table: Mapping[str, Any]) -> Table:
    """{"a.b": 1} as {"a": {"b": 1}}. A whole algorithm or model, or its name, goes under "name"."""
    result: Table = {}
    for path, value in flattened(table):
        *parents, last = path.split(".")
        if not parents and last in KINDS and not isinstance(value, Mapping):
            parents, last = [last], "name"
        inner = result
        for parent in parents:
            inner = inner.setdefault(parent, {})
            if not isinstance(inner, dict):
                raise ConfigError(f"{parent} is given a value, so {path} cannot be set as well")
        if isinstance(inner.get(last), dict):
            raise ConfigError(f"{path} is given a value, so its fields cannot be set as well")
        inner[last] = {} if isinstance(value, Mapping) else value
    return result


def merged(base: Table, changes: Table) -> Table:
    """Two nested tables as one. Naming another algorithm or model drops the base's fields for it."""
    result = base | changes
    for name in base.keys() & changes.keys():
        old, new = base[name], changes[name]
        if isinstance(old, dict) and isinstance(new, dict):
            other_kind = (
                name in KINDS
                and "name" in old
                and _folded(new.get("name", old["name"])) != _folded(old["name"])
            )
            result[name] = new if other_kind else merged(old, new)
    return result


def flattened(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each dotted path with its value."""
    for name, value in table.items():
        if isinstance(value, Mapping) and value:
            yield from flattened(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def first_difference(stored: Table, given: Table) -> str | None:
    """Where two tables differ, in words. Floats count as equal if they are in float32."""
    old, new = dict(flattened(stored)), dict(flattened(given))
    for path in {**old, **new}:
        if _comparable(old.get(path)) != _comparable(new.get(path)):
            return f"{path} is {old.get(path, 'unset')} there and {new.get(path, 'unset')} here"
    return None


def _comparable(value: Any) -> Any:
    return jax.tree.map(lambda leaf: np.float32(leaf).tobytes() if isinstance(leaf, float) else leaf, value)
