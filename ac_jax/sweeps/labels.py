"""Short names for a grid's values, of which no two are alike."""

import collections
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from ac_jax.sweeps.grid import Setting


def labelled(settings: Sequence[Setting]) -> list[dict[str, str]]:
    """Each setting, with labels for its values."""
    columns = {path: labels([setting[path] for setting in settings]) for path in settings[0]}
    return [{path: column[index] for path, column in columns.items()} for index in range(len(settings))]


def as_cells(settings: Sequence[Setting]) -> list[list[Any]]:
    """Each setting's values for a CSV file: numbers as they are, and labels for the rest."""
    return [
        [value if isinstance(value, float | int) else names[path] for path, value in setting.items()]
        for setting, names in zip(settings, labelled(settings), strict=True)
    ]


def labels(values: Sequence[Any]) -> list[str]:
    """With as many digits as tell the values apart. Objects that still look alike are numbered."""
    distinct = {repr(value): value for value in values}
    options = [
        {key: _label(value, digits) for key, value in distinct.items()} for digits in (3, 4, 5, 6, 8, 17)
    ]
    names = max(options, key=lambda option: len(set(option.values())))
    shared, seen = collections.Counter(names.values()), collections.Counter[str]()
    for key, name in names.items():
        seen[name] += 1
        names[key] = f"{name} #{seen[name]}" if shared[name] > 1 else name
    return [names[repr(value)] for value in values]


def _label(value: Any, digits: int) -> str:
    if isinstance(value, float):
        as_typed = f"{value:.5g}"
        return as_typed if float(as_typed) == value else f"{value:.{digits}g}"
    if hasattr(value, "stands_for"):
        return value.stands_for
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = (field for field in dataclasses.fields(value) if field.name not in ("parent", "name"))
        changed = (
            field.name for field in fields if (getattr(value, field.name) == field.default) is not True
        )
        arguments = ", ".join(f"{name}={_label(getattr(value, name), digits)}" for name in changed)
        return f"{type(value).__name__}({arguments})"
    if isinstance(value, bool | int | str | tuple | Mapping | None):
        return str(value)
    return getattr(value, "__name__", getattr(value, "name", type(value).__name__))
