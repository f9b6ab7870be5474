"""A search's trials."""

import math
from typing import Any

import numpy as np

from ac_jax.pictures import figures
from ac_jax.pictures.studies import distinct_values, lay_out_axis, short_name
from ac_jax.sweeps.trials import Trial

_COLUMNS = 3


def plot(search: Any, paths: list[str]) -> Any:
    """See `Search.plot`."""
    columns = min(len(paths), _COLUMNS)
    figure, panels = figures.new_figure(columns, math.ceil(len(paths) / columns), (4.2, 3.2))
    draw = _over_time if search.method == "population" else _against_field
    for axes, path in zip(panels, paths, strict=False):
        draw(axes, search.trials, search.schedule, path, short_name(path, paths))
    for axes in panels[len(paths) :]:
        axes.set_visible(False)
    panels[0].legend(frameon=False, fontsize="small")
    return figure


def _against_field(axes: Any, trials: list[Trial], schedule: list, path: str, name: str) -> None:
    values = distinct_values([trial.setting for trial in trials], path)
    places = dict(zip(map(repr, values), lay_out_axis(axes, values), strict=True))
    for stage in sorted({trial.stage for trial in trials}):
        own = [trial for trial in trials if trial.stage == stage]
        points = [places[repr(trial.setting[path])] for trial in own], [trial.score for trial in own]
        axes.plot(*points, "o", ms=2 + stage, alpha=0.7, label=f"rung {stage}: {own[0].length:,} steps")
    axes.axvline(places[repr(schedule[0][1][path])], color="0.3", linestyle=":", label="winner")
    axes.set(xlabel=name, ylabel="score in the search")
    axes.grid(alpha=0.25)


def _over_time(axes: Any, trials: list[Trial], schedule: list, path: str, name: str) -> None:
    lengths, values = np.array([(trial.length, trial.setting[path]) for trial in trials]).T
    axes.plot(lengths, values, "o", ms=3, color="0.7", label="members")
    edges = [*(step for step, _ in schedule), lengths.max()]
    axes.stairs([setting[path] for _, setting in schedule], edges, baseline=None, lw=2, label="winner")
    figures.label_curve_axes(axes, "")
    axes.set(ylabel=name, yscale="log" if 0 < 8 * values.min() <= values.max() else "linear")
