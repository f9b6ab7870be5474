"""Summaries of scores over seeds, after Agarwal et al. 2021. A diverged run scores −∞."""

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


def interquartile_mean(scores: ArrayLike) -> np.ndarray:
    """The mean of the middle half along the last axis: ⌊n/4⌋ scores are dropped from each end."""
    ordered = np.sort(scores, axis=-1)
    dropped = ordered.shape[-1] // 4
    return ordered[..., dropped : ordered.shape[-1] - dropped].mean(axis=-1)


def estimate(scores: ArrayLike, redraws: int = REDRAWS) -> Estimate:
    """The interquartile mean of one score per run, with a bootstrap interval. One run gives no interval."""
    scores, generator = np.asarray(scores, float), np.random.default_rng(0)
    blocks = np.array_split(np.arange(redraws), 1 + redraws * len(scores) // 2**22)  # bounds the memory
    redrawn = [interquartile_mean(generator.choice(scores, (len(block), len(scores)))) for block in blocks]
    return Estimate(float(interquartile_mean(scores)), *_interval(np.concatenate(redrawn), len(scores)))


def probability_of_improvement(scores: ArrayLike, others: ArrayLike) -> Estimate:
    """The chance that a run from `scores` beats one from `others`. A tie counts a half."""
    first, second, generator = np.asarray(scores), np.asarray(others), np.random.default_rng(0)

    def chance(first: np.ndarray, second: np.ndarray) -> float:
        ordered = np.sort(second)
        beaten = np.searchsorted(ordered, first, "left") + np.searchsorted(ordered, first, "right")
        return float(beaten.mean() / (2 * len(second)))

    redrawn = [
        chance(*(generator.choice(runs, len(runs)) for runs in (first, second))) for _ in range(REDRAWS)
    ]
    return Estimate(chance(first, second), *_interval(np.array(redrawn), min(len(first), len(second))))


def _interval(redrawn: np.ndarray, runs: int) -> tuple[float, float]:
    """Percentiles, widened for few runs as Student's t widens a normal interval (Hesterberg 2015)."""
    if runs < 2:
        return np.nan, np.nan
    tail = special.ndtr(np.sqrt(runs / (runs - 1)) * special.stdtrit(runs - 1, 0.025))
    low, high = np.quantile(redrawn, [tail, 1 - tail], method="nearest")
    return float(low), float(high)
