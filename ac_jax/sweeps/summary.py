"""A study's table of scores."""

from typing import NamedTuple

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


class Summary(list[Row]):
    """One `Row` for each setting, in the settings' order. It prints as a table, with its `notes` below."""

    notes: tuple[str, ...] = ()  # what must be known to read the ranks rightly

    def __repr__(self) -> str:
        lines = [[*self[0].setting, "score", "95% interval", "diverged", "rank"]] + [
            [*names.values(), f"{score:.4g}", f"{low:.4g} to {high:.4g}", str(diverged), str(rank)]
            for names, (_, score, low, high, diverged, rank) in zip(
                labelled([row.setting for row in self]), self, strict=True
            )
        ]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        table = ("  ".join(map(str.rjust, line, widths)) for line in lines)
        return "\n".join([*table, *(f"note: {note}" for note in self.notes)])
