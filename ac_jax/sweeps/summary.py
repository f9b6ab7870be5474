"""Tables of scores."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from ac_jax.sweeps.grid import Setting
from ac_jax.sweeps.labels import labelled


class Row(NamedTuple):
    """One setting's interquartile mean over its seeds, with a 95% interval. Rank 1 is the best."""

    setting: Setting
    score: float
    low: float
    high: float
    diverged: int
    rank: int


class Summary(list[Any]):
    """A list of named tuples. It prints as a table, with its `notes` below."""

    def __init__(self, rows: Iterable[Any], lines: Sequence[Sequence[str]], notes: Iterable[str]) -> None:
        super().__init__(rows)
        self._lines, self.notes = lines, tuple(notes)

    def __repr__(self) -> str:
        widths = [max(map(len, column)) for column in zip(*self._lines, strict=True)]
        table = ("  ".join(map(str.rjust, line, widths)) for line in self._lines)
        return "\n".join([*table, *(f"note: {note}" for note in self.notes)])


def of_settings(rows: list[Row], notes: Iterable[str]) -> Summary:
    """A study's summary."""
    lines = [[*rows[0].setting, "score", "95% interval", "diverged", "rank"]] + [
        [*names.values(), f"{score:.4g}", f"{low:.4g} to {high:.4g}", str(diverged), str(rank)]
        for names, (_, score, low, high, diverged, rank) in zip(
            labelled([row.setting for row in rows]), rows, strict=True
        )
    ]
    return Summary(rows, lines, notes)
