"""A study's learning curves, sensitivity curves and heat map."""

import dataclasses
import textwrap
from collections.abc import Iterable
from typing import Any

import numpy as np

from ac_jax.errors import ConfigError, chosen
from ac_jax.pictures import figures
from ac_jax.sweeps import statistics
from ac_jax.sweeps.grid import Setting
from ac_jax.sweeps.labels import labels
from ac_jax.sweeps.scores import Score
from ac_jax.sweeps.summary import Row

_MOST_TICKS = 12
_MOST_CURVE_POINTS = 200


def plot(study: Any, kind: str | None, metric: str | None, how: Score) -> Any:
    """See `Study.plot`."""
    values = {path: distinct_values(study.settings, path) for path in study.settings[0]}
    swept = {path: distinct for path, distinct in values.items() if len(distinct) > 1}
    full_grid = np.prod([len(distinct) for distinct in swept.values()]) == len(study.settings)
    kind = kind or (
        "curves" if metric or not swept else "heatmap" if len(swept) == 2 and full_grid else "sensitivity"
    )
    kind = chosen("kind of plot", kind, ["curves", "sensitivity", "heatmap"])
    if kind == "heatmap" and not (len(swept) == 2 and full_grid):
        raise ConfigError("a heat map needs a grid in which exactly two fields vary")
    if kind == "sensitivity" and not swept:
        raise ConfigError("a sensitivity curve needs a field that varies")

    rows = study.summary(**dataclasses.asdict(how))
    if kind == "curves":
        figure = _curves(study, rows, list(swept), figures.chosen_metric(study.metrics, metric))
    else:
        figure = (
            _heatmap(rows, swept, how) if kind == "heatmap" else _sensitivity(rows, swept, full_grid, how)
        )
    note = f"interquartile mean of {len(study.keys)} seeds" + (
        "" if kind == "heatmap" else ", with 95% intervals"
    )
    diverged = int(study.diverged.sum())
    figure.suptitle(
        "\n".join(
            [
                note + (f"; {diverged} runs diverged" if diverged else ""),
                *(figures.literal(textwrap.fill(text, 80)) for text in rows.notes),
            ]
        ),
        fontsize="small",
        color="0.35",
    )
    return figure


def draw_curve(axes: Any, steps: np.ndarray, values: np.ndarray, diverged: np.ndarray, name: str) -> None:
    """One setting's band. A window is drawn if at least half of the seeds have a value in it."""
    values = np.where(diverged[:, None] & np.isnan(values), -np.inf, values)
    shown = np.flatnonzero(np.isnan(values).mean(axis=0) <= 0.5)
    shown = shown[:: 1 + len(shown) // (_MOST_CURVE_POINTS + 1)]
    columns = (values[:, index] for index in shown)
    band = [statistics.estimate(x[~np.isnan(x)], figures.BAND_REDRAWS) for x in columns]
    figures.draw_band(axes, steps.mean(axis=0)[shown], band, name)


def _curves(study: Any, rows: list[Row], swept: list[str], metric: str) -> Any:
    figure, (axes,) = figures.new_figure(size=(7.0 if swept else 5.6, 3.6))
    names = _names(rows, swept)
    for index in sorted(np.argsort([row.rank for row in rows], kind="stable")[: len(figures.COLOURS)]):
        steps, values = study.metrics["steps"][index], study.metrics[metric][index]
        draw_curve(axes, steps, values, study.diverged[index], names[index])
    figures.label_curve_axes(axes, metric)
    if swept:
        title = ", ".join(short_name(path, swept) for path in swept) + (
            "\n(the best 8)" if len(rows) > len(figures.COLOURS) else ""
        )
        figure.legend(
            title=title, loc="outside right center", frameon=False, fontsize="small", title_fontsize="small"
        )
    return figure


def _sensitivity(rows: list[Row], swept: dict[str, list], full_grid: bool, how: Score) -> Any:
    """For a grid, a line along the field with most values for each choice of the rest. Otherwise, points."""
    paths = [max(swept, key=lambda path: len(swept[path]))] if full_grid else list(swept)
    figure, panels = figures.new_figure(len(paths), size=(5.6 if len(paths) == 1 else 3.6, 3.6))
    for axes, path in zip(panels, paths, strict=True):
        others = [other for other in swept if other != path] if full_grid else []
        positions = lay_out_axis(axes, swept[path])
        numeric = all(map(_is_number, swept[path]))
        names = _names(rows, others)
        for name in dict.fromkeys(names):
            own = (row for row, other in zip(rows, names, strict=True) if other == name)
            points = np.array(
                sorted((positions[swept[path].index(r.setting[path])], r.score, r.low, r.high) for r in own)
            )
            x, score, low, high = np.where(np.isfinite(points), points, np.nan).T
            style = "o-" if full_grid and numeric else "o"
            bars = axes.errorbar(
                x, score, np.abs([score - low, high - score]), fmt=style, ms=4, capsize=2, lw=1.2, label=name
            )
            lost = x[np.isnan(score)]  # too many runs diverged: a cross on the axis
            axes.plot(
                lost,
                0 * lost,
                "x",
                color=bars[0].get_color(),
                transform=axes.get_xaxis_transform(),
                clip_on=False,
            )
        axes.set(xlabel=short_name(path, swept), ylabel=str(how) if axes is panels[0] else None)
        axes.grid(alpha=0.25)
        if others:
            axes.legend(
                title=", ".join(short_name(other, swept) for other in others),
                frameon=False,
                fontsize="small",
                title_fontsize="small",
            )
    return figure


def lay_out_axis(axes: Any, values: list) -> list[float]:
    """Numbers that span a factor of 8 go on a log axis, and anything else in order."""
    numeric = all(map(_is_number, values))
    positions = values if numeric else list(range(len(values)))
    if numeric and 0 < 8 * min(values) <= max(values):
        axes.set_xscale("log")
    if len(values) <= _MOST_TICKS or not numeric:
        slant = {"rotation": 30, "ha": "right"} if sum(map(len, _labels(values))) > 40 else {}
        axes.set_xticks(positions, _labels(values), fontsize="small", **slant)
        axes.minorticks_off()
    if not numeric:
        axes.set_xlim(-0.5, len(values) - 0.5)
    return positions


def _heatmap(rows: list[Row], swept: dict[str, list], how: Score) -> Any:
    (down, down_values), (across, across_values) = swept.items()
    scores = np.reshape([row.score for row in rows], (len(down_values), len(across_values)))
    figure, (axes,) = figures.new_figure(
        size=(max(5.6, 0.7 * scores.shape[1] + 2), max(3.8, 0.3 * len(scores) + 1))
    )
    image = axes.imshow(np.ma.masked_invalid(scores), origin="lower", aspect="auto", cmap="viridis")
    for (y, x), row in zip(np.ndindex(scores.shape), rows, strict=True):
        finite = np.isfinite(row.score)
        colour = "white" if finite and image.norm(row.score) < 0.6 else "black"
        text, weight = (
            f"{row.score:.4g}" if finite else "diverged" if row.diverged else "no score",
            "bold" if row.rank == 1 else "normal",
        )
        axes.text(x, y, text, ha="center", va="center", color=colour, fontsize="small", fontweight=weight)
    axes.set_xticks(range(len(across_values)), _labels(across_values))
    axes.set_yticks(range(len(down_values)), _labels(down_values))
    axes.set(xlabel=short_name(across, swept), ylabel=short_name(down, swept))
    figure.colorbar(image, label=str(how))
    return figure


def distinct_values(settings: list[Setting], path: str) -> list[Any]:
    """Of one field, in the order of their first use."""
    return list({repr(setting[path]): setting[path] for setting in settings}.values())


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _labels(values: list) -> list[str]:
    return [figures.literal(label) for label in labels(values)]


def _names(rows: list[Row], paths: list[str]) -> list[str]:
    columns = [_labels([row.setting[path] for row in rows]) for path in paths]
    return [", ".join(column[index] for column in columns) for index in range(len(rows))]


def short_name(path: str, among: Iterable[str]) -> str:
    """The last part of a dotted name, unless another swept field ends alike."""
    name = path.rpartition(".")[2]
    shared = sum(other.rpartition(".")[2] == name for other in among) > 1
    return figures.literal((path if shared else name).replace("_", " "))
