"""A comparison's intervals, performance profiles and learning curves."""

import functools
from typing import Any

import numpy as np

from ac_jax.errors import chosen
from ac_jax.pictures import figures
from ac_jax.sweeps import statistics

_POINTS = 50


def plot(comparison: Any, kind: str) -> Any:
    """See `Comparison.plot`."""
    kinds = {"intervals": _intervals, "profiles": _profiles, "curves": _curves}
    figure = kinds[chosen("kind of plot", kind, kinds)](comparison)
    _, tasks, seeds = comparison.scores.shape
    note = f"{tasks} task{'s' * (tasks > 1)}, {seeds} seeds each, with 95% intervals"
    figure.suptitle(note, fontsize="small", color="0.35")
    return figure


def _intervals(comparison: Any) -> Any:
    rows = comparison.summary()
    figure, panels = figures.new_figure(2, size=(4.0, 1.2 + 0.4 * len(rows)))
    for axes, column, label in zip(panels, (1, 2), ("interquartile mean", "optimality gap"), strict=True):
        for place, (value, low, high) in enumerate(row[column] for row in rows):
            axes.errorbar(value, place, xerr=np.abs([[value - low], [high - value]]), fmt="o", capsize=4)
        axes.set_yticks(range(len(rows)), map(figures.literal, comparison.methods))
        axes.set(xlabel=f"{label} of the normalised return", ylim=(len(rows) - 0.5, -0.5))
        axes.grid(axis="x", alpha=0.25)
    return figure


def _profiles(comparison: Any) -> Any:
    figure, (axes,) = figures.new_figure()
    low, high = np.quantile(comparison.scores, [0.02, 0.98])
    thresholds = np.linspace(min(low, 0) - 0.01, max(high, 1) + 0.01, 4 * _POINTS)
    shares = [functools.partial(statistics.share_above, threshold) for threshold in thresholds]
    for name, scores in zip(comparison.methods, comparison.scores, strict=True):
        band = [statistics.estimate(scores, figures.BAND_REDRAWS, share) for share in shares]
        figures.draw_band(axes, thresholds, band, figures.literal(name))
    axes.set(xlabel="normalised return", ylabel="share of runs above it", ylim=(0, 1.02))
    axes.grid(alpha=0.25)
    axes.legend(frameon=False, fontsize="small")
    return figure


def _curves(comparison: Any) -> Any:
    figure, (axes,) = figures.new_figure()
    shares = np.linspace(0, 1, _POINTS + 1)[1:]
    lengths = [{study.configs[0].total_steps for study in row} for row in comparison.studies]
    by_steps = all(len(each) == 1 for each in lengths)
    for name, row, length in zip(comparison.methods, comparison.studies, lengths, strict=True):
        returns = np.array([_returns_at(shares, study) for study in row])
        scores = np.nan_to_num(comparison.normalized(np.moveaxis(returns, -1, 0)))
        band = [statistics.estimate(table, figures.BAND_REDRAWS) for table in scores]
        figures.draw_band(axes, shares * (min(length) if by_steps else 1), band, figures.literal(name))
    figures.label_curve_axes(axes, "normalised return in training")
    if not by_steps:
        axes.set_xlabel("share of each run")
        axes.xaxis.set_major_formatter("{x:.0%}")
    axes.legend(frameon=False, fontsize="small")
    return figure


def _returns_at(shares: np.ndarray, study: Any) -> list[np.ndarray]:
    """Each run's training return at these shares of its length. NaN before the first, or once diverged."""
    endless = study.configs[0].plan().environment.time_limit == "none"
    runs = zip(
        study.metrics["steps"][0], study.metrics["reward" if endless else "episode_return"][0], strict=True
    )
    curves = []
    for (steps, values), diverged in zip(runs, study.diverged[0], strict=True):
        known = np.isfinite(values)
        places, seen = (steps[known] / steps[-1], values[known]) if known.any() else ([0], [np.nan])
        curves.append(np.interp(shares, places, seen, left=np.nan, right=np.nan if diverged else None))
    return curves
