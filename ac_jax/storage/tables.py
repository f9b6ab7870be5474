"""A `Config` to and from a table of plain values."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from ac_jax.algorithms import A2C, PPO, SAC, TD3, ActorCritic, Algorithm, Reinforce
from ac_jax.envs.adapters import default_params, is_factory, own_object
from ac_jax.envs.params import differences, override
from ac_jax.errors import ConfigError, chosen, unknown
from ac_jax.settings import Settings
from ac_jax.storage import format_2
from ac_jax.storage.param_tables import changes_from, options_table, params_table
from ac_jax.storage.plain import (
    DEFAULT,
    MODELS,
    OWN,
    Table,
    flattened,
    missing_own,
    part_table,
    plain,
    value_of,
)
from ac_jax.training.config import Config

KINDS: dict[str, dict[str, type[Settings]]] = {
    "algorithm": {kind.__name__: kind for kind in (ActorCritic, Reinforce, A2C, PPO, SAC, TD3)},
    "model": MODELS,
    "critic_model": MODELS,
}
_COMPOUND = ("env", "env_params", "env_options", *KINDS)
_OWN_ROLES = (*_COMPOUND, "optimizer")


def to_table(config: Config) -> Table:
    """Every field. A user's own objects are replaced by their names."""
    table = {name: plain(getattr(config, name)) for name in Config.field_types() if name not in _COMPOUND}
    own = {OWN: type(own_object(config.env, config.env_options)).__name__}
    table = {"env": config.env if isinstance(config.env, str) else own, **table}
    params, options = config.env_params, config.env_options
    table["env_params"] = DEFAULT if params is None else params_table(params, config.default_env_params)
    table["env_options"] = DEFAULT if options is None else options_table(options)
    return table | {role: part_table(getattr(config, role), kinds) for role, kinds in KINDS.items()}


def explicit(config: Config) -> Config:
    """The same run with the defaults written out, so that later releases read it alike."""
    plan = config.plan()
    return config.replace(
        time_limit=plan.environment.time_limit,
        algorithm=plan.algorithm,
        model=plan.model.of("actor") if config.model is None else config.model,
        normalize_observations=plan.normalize,
        scale_rewards=plan.scale,
        stagger=plan.stagger,
        hold_noise=plan.holds_noise,
    )


def from_table(table: Mapping[str, Any], base: Config | None = None, **own: Any) -> Config:
    """The config that a table describes, as changes to `base` if there is one.

    Keys may be dotted. `own` has the user's `env`, `env_params`, `model`, `algorithm` or `optimizer`, each of
    which takes the place of the table's.
    """
    table, own = (
        nested(format_2.completed(dict(table))),
        {role: given for role, given in own.items() if given is not None},
    )
    for name in own.keys() - set(_OWN_ROLES):
        raise unknown("argument", name, _OWN_ROLES)
    check_names(table)
    fields = {name: value_of(value) for name, value in table.items() if name not in KINDS}
    fields |= {"env": own["env"]} if "env" in own else {}
    if isinstance(fields.get("env"), dict):
        raise missing_own("env", fields["env"])
    if "env" not in fields and base is None:
        raise ConfigError("no environment is named: set env")
    for name in ("env_params", "env_options"):
        if isinstance(fields.get(name), dict):
            fields[name] = changes_from(fields[name], own.get(name), name)
        elif name in own:
            fields[name] = own[name]
    if "env" in own and isinstance(table.get("env"), str) and isinstance(fields.get("env_params"), dict):
        usual = default_params(table["env"], fields.get("env_options"))  # the other keeps its own defaults
        fields["env_params"] = differences(override(usual, fields["env_params"]), usual)
    if "env" in own and not (isinstance(own["env"], str) or is_factory(own["env"]) or "env_options" in own):
        fields["env_options"] = None  # it is made already
    if "optimizer" in own:
        table["algorithm"] = table.get("algorithm", {}) | {"optimizer": own["optimizer"]}

    def default_model() -> Any:
        task = {
            name: value for name, value in fields.items() if name.startswith("env") or name == "time_limit"
        }
        return (Config(**task) if base is None else base.replace(**task)).plan().model.of("actor")

    for role, default in (
        ("algorithm", ActorCritic),
        ("model", default_model),
        ("critic_model", default_model),
    ):
        if role in table or role in own:
            fields[role] = _part(role, table.get(role, {}), getattr(base, role, None), own.get(role), default)
    return Config(**fields) if base is None else base.replace(**fields)


def check_names(table: Table) -> None:
    """Refuse a top-level key that is no field, and point to its table if it belongs in one."""
    for name in table.keys() - Config.field_types().keys():
        inner = {
            f"{role}.{field}"
            for role in KINDS
            for kind in KINDS[role].values()
            for field in kind.field_types()
        }
        homes = sorted(path for path in inner if path.endswith(f".{name}") and not path.startswith("critic"))
        raise unknown("field", name, homes or [*Config.field_types(), *sorted(inner)])


def _part(role: str, changes: Table, part: Any, given: Any, default: Any) -> Any:
    """An algorithm or a model: the base's, the user's own or one named, with the table's fields."""
    stand_in, name = changes.pop(OWN, None), changes.pop("name", part)
    if given is not None:
        # The stored fields of a user's own class apply to it. Those of a built-in one give way whole.
        part, changes = given, {name: x for name, x in changes.items() if stand_in is not None or callable(x)}
    elif stand_in is not None:
        raise missing_own(role, {OWN: stand_in})
    elif isinstance(name := value_of(name), str):
        part = _as_kind(_kind(role, name), part)
    else:
        part = name
    if part is None and (changes or role == "algorithm"):
        part = default()
    if isinstance(part, Algorithm) and isinstance(changes.get("optimizer"), dict):
        if given is None or isinstance(part.optimizer, str):
            raise missing_own("optimizer", changes["optimizer"])
        del changes["optimizer"]
    if isinstance(changes.get("anneal"), dict) and not callable(getattr(given, "anneal", None)):
        raise ConfigError(
            f"this config uses its author's own anneal, {changes['anneal'].get(OWN)}: pass algorithm="
        )
    if not isinstance(part, Settings):
        if changes:
            raise ConfigError(f"cannot set {role}.{next(iter(changes))} on a flax module: give whole modules")
        return part
    for name in changes.keys() - part.field_types().keys():
        raise unknown(f"{type(part).__name__} field", name, ["name", *part.field_types()])
    # A field of a user's own class may hold an object that the table only names. It is in `given`.
    values = {
        name: value_of(value)
        for name, value in changes.items()
        if not isinstance(value, dict) or OWN not in value
    }
    return dataclasses.replace(part, **values)


def _kind(role: str, name: str) -> type[Settings]:
    return KINDS[role][chosen(role, name, KINDS[role])]


def _as_kind(kind: type[Settings], current: Any) -> Settings:
    """Another kind starts from its own defaults, and keeps what was changed in the fields that both have."""
    changes = current.changes() if isinstance(current, Settings) else {}
    return kind(**{name: value for name, value in changes.items() if name in kind.field_types()})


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
