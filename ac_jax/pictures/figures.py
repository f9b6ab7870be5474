"""The look that all plots share."""

from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.ticker import EngFormatter

from ac_jax.errors import chosen

# Okabe and Ito's colours, which stay apart under the common kinds of colour blindness.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
BAND_REDRAWS = 500
_METRIC_NAMES = {"reward": "reward per step", "td_error": "TD error (root mean square)"}


def new_figure(
    columns: int = 1, rows: int = 1, size: tuple[float, float] = (5.6, 3.6)
) -> tuple[Any, Sequence[Any]]:
    """A figure with its axes in one flat list. The size is that of each panel, in inches."""
    figure, grid = plt.subplots(
        rows,
        columns,
        figsize=(size[0] * columns, size[1] * rows),
        dpi=120,
        layout="constrained",
        squeeze=False,
    )
    for axes in grid.flat:
        axes.spines[["top", "right"]].set_visible(False)
        axes.set_prop_cycle(color=COLOURS)
    return figure, list(grid.flat)


def draw_band(axes: Any, places: np.ndarray, estimates: Sequence[Any], name: str) -> None:
    """A line through some estimates, with their intervals shaded."""
    band = np.reshape(estimates, (-1, 3))
    middle, low, high = np.where(np.isfinite(band), band, np.nan).T
    (line,) = axes.plot(places, middle, label=name, linewidth=1.5)
    axes.fill_between(places, low, high, color=line.get_color(), alpha=0.2, linewidth=0)


def literal(text: str) -> str:
    """Users' text is not matplotlib's mathematics."""
    return text.replace("$", r"\$")


def chosen_metric(metrics: dict[str, Any], metric: str | None) -> str:
    """By default the episodes' return, or the reward if no episode ever ended."""
    if metric is None:
        return "episode_return" if np.any(metrics["episodes"]) else "reward"
    return chosen("metric", metric, metrics)


def label_curve_axes(axes: Any, metric: str) -> None:
    """Steps along the bottom, and a metric up the side."""
    axes.set(xlabel="environment steps", ylabel=_METRIC_NAMES.get(metric, literal(metric.replace("_", " "))))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.set_xlim(left=0)
    axes.grid(alpha=0.25)
