"""Tables of plain values, as TOML and JSON hold them. No table can name code to run."""

from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np

from ac_jax.errors import ConfigError, name_of, spelled
from ac_jax.models.linear import Linear, Tabular, TileCoding
from ac_jax.models.neural import MLP, Conv, Recurrent
from ac_jax.settings import Settings
from ac_jax.storage.arrays import named

type Table = dict[str, Any]
MODELS: dict[str, type[Settings]] = {
    kind.__name__: kind for kind in (Tabular, Linear, TileCoding, MLP, Conv, Recurrent)
}
OWN = "own"  # {own = "ClassName"} stands for an object that the user must hand in again
DEFAULT = "default"  # TOML has no null


def plain(value: Any) -> Any:
    """Numbers, text and lists of them as they are, and any other object by its name."""
    if isinstance(value, jax.Array | np.ndarray | np.generic):
        return named({"": value})[""].tolist()
    if isinstance(value, tuple | list):
        return [plain(item) for item in value]
    if value is None:
        return DEFAULT
    return value if type(value) in (bool, int, float, str) else {OWN: name_of(value)}


def value_of(entry: Any) -> Any:
    """The inverse of `plain`, for None."""
    return None if isinstance(entry, str) and spelled(entry, [DEFAULT]) == DEFAULT else entry


def part_table(part: Any, kinds: Mapping[str, type]) -> Any:
    """An algorithm or a model: its name and every field."""
    if not isinstance(part, Settings):
        return plain(part)
    fields = {name: plain(getattr(part, name)) for name in part.field_types()}
    return {"name" if type(part) in kinds.values() else OWN: type(part).__name__, **fields}


def missing_own(role: str, stand_in: Table) -> ConfigError:
    """The error for a user's own object that was not handed in again."""
    by_flag = ", or on the command line as module:factory" if role == "env" else ""
    return ConfigError(
        f"this config uses its author's own {role}, {stand_in.get(OWN)}: pass it as {role}={by_flag}"
    )


def flattened(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each dotted path with its value."""
    for name, value in table.items():
        if isinstance(value, Mapping) and value:
            yield from flattened(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def merged(base: Table, changes: Table) -> Table:
    """Two nested tables as one."""
    both = (name for name in base.keys() & changes.keys() if isinstance(base[name], dict))
    return (
        base
        | changes
        | {name: merged(base[name], changes[name]) for name in both if isinstance(changes[name], dict)}
    )


def first_difference(stored: Table, given: Table) -> str | None:
    """Where two tables differ, in words. Floats count as equal if they are in float32."""
    old, new = dict(flattened(stored)), dict(flattened(given))
    for path in {**old, **new}:
        if _comparable(old.get(path)) != _comparable(new.get(path)):
            there, here = (f"{side.get(path, 'unset')!s:.60}" for side in (old, new))
            return f"{path} is {there} there and {here} here"
    return None


def _comparable(value: Any) -> Any:
    with np.errstate(over="ignore"):
        return jax.tree.map(
            lambda leaf: np.float32(leaf).tobytes() if isinstance(leaf, float) else leaf, value
        )
