"""Summaries of scores over seeds, after Agarwal et al. 2021. A diverged run scores −∞."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

REDRAWS = 2000


class Estimate(NamedTuple):
    """A statistic with its 95% interval."""

    value: float
    low: float
    high: float

    def __format__(self, digits: str) -> str:
        return "{:{digits}} ({:{digits}} to {:{digits}})".format(*self, digits=digits or ".4g")


def interquartile_mean(scores: ArrayLike) -> np.ndarray:
    """The mean of the middle half along the last axis: ⌊n/4⌋ scores are dropped from each end."""
    ordered = np.sort(scores, axis=-1)
    dropped = ordered.shape[-1] // 4
    return ordered[..., dropped : ordered.shape[-1] - dropped].mean(axis=-1)


def optimality_gap(scores: ArrayLike) -> np.ndarray:
    """How far normalised scores fall short of 1, on average along the last axis."""
    return 1 - np.minimum(scores, 1).mean(axis=-1)


def share_above(threshold: float, scores: ArrayLike) -> np.ndarray:
    """One point of a performance profile, along the last axis."""
    return (np.asarray(scores) > threshold).mean(axis=-1)


def estimate(
    scores: ArrayLike, redraws: int = REDRAWS, statistic: Callable = interquartile_mean, widened: bool = True
) -> Estimate:
    """A statistic of all runs' scores, with a bootstrap interval. One run gives no interval.

    Scores with axes (tasks, runs) are pooled, and redrawn within each task.
    """
    table, generator = np.atleast_2d(np.asarray(scores, float)), np.random.default_rng(0)
    blocks = np.array_split(np.arange(redraws), 1 + redraws * table.size // 2**22)  # bounds the memory
    redrawn = [statistic(_redrawn(table, generator, len(each)).reshape(len(each), -1)) for each in blocks]
    interval = _interval(np.concatenate(redrawn), len(table), table.shape[1], widened)
    return Estimate(float(statistic(table.ravel())), *interval)


def probability_of_improvement(scores: ArrayLike, others: ArrayLike, widened: bool = True) -> Estimate:
    """The chance that a run from `scores` beats one from `others` on the same task. A tie counts a half."""
    tables, generator = [np.atleast_2d(each) for each in (scores, others)], np.random.default_rng(0)

    def on_one_task(first: np.ndarray, second: np.ndarray) -> float:
        ordered = np.sort(second)
        beaten = np.searchsorted(ordered, first, "left") + np.searchsorted(ordered, first, "right")
        return beaten.mean() / (2 * len(second))

    def chance(first: np.ndarray, second: np.ndarray) -> float:
        return float(np.mean(list(map(on_one_task, first, second))))

    redrawn = [chance(*(_redrawn(table, generator, 1)[0] for table in tables)) for _ in range(REDRAWS)]
    runs = min(table.shape[1] for table in tables)
    return Estimate(chance(*tables), *_interval(np.array(redrawn), len(tables[0]), runs, widened))


def _redrawn(table: np.ndarray, generator: np.random.Generator, count: int) -> np.ndarray:
    return np.take_along_axis(table[None], generator.integers(0, table.shape[1], (count, *table.shape)), -1)


def _interval(redrawn: np.ndarray, tasks: int, runs: int, widened: bool) -> tuple[float, float]:
    """Percentiles, widened for few runs as Student's t widens a normal interval (Hesterberg 2015)."""
    if runs < 2:
        return np.nan, np.nan
    spread = np.sqrt(runs / (runs - 1)) * special.stdtrit(tasks * (runs - 1), 0.025)
    tail = special.ndtr(spread) if widened else 0.025
    low, high = np.quantile(redrawn, [tail, 1 - tail], method="nearest")
    return float(low), float(high)
