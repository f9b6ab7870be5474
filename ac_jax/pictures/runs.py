"""A run's learning curve and diagnostics, and an agent's maps."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.colors import ListedColormap

from ac_jax.algorithms.interface import REPORTED
from ac_jax.envs.adapters import own_object
from ac_jax.envs.spaces import UNBOUNDED
from ac_jax.errors import ConfigError
from ac_jax.models.agent import Agent
from ac_jax.pictures import figures
from ac_jax.training.config import Config
from ac_jax.training.evaluation import environment_for
from ac_jax.training.result import Result

_RESOLUTION = 200
_DIAGNOSTICS = ("entropy", "td_error", "explained_variance", *REPORTED, "evaluation_return")
_AXIS_NAMES = {
    "PendulumSwingUp-v0": ("angle from upright", "angular velocity"),
    "MountainCar-v0": ("position", "velocity"),
    "MountainCarContinuous-v0": ("position", "velocity"),
}


def learning_curve(result: Result, metric: str | None = None) -> Any:
    """A figure of one metric against steps: by default the return. A stack of runs gives a line each."""
    metric = figures.chosen_metric(result.metrics, metric)
    figure, (axes,) = figures.new_figure()
    _draw_metric(axes, result, metric)
    axes.set_title(figures.literal(_name(result.config)))
    return figure


def diagnostics(result: Result) -> Any:
    """A figure with a panel for the return, and one for each metric of how the learning went."""
    known = (name for name in _DIAGNOSTICS if np.isfinite(result.metrics.get(name, np.nan)).any())
    names = [figures.chosen_metric(result.metrics, None), *known]
    figure, panels = figures.new_figure(3, math.ceil(len(names) / 3), size=(3.8, 2.6))
    for axes, name in zip(panels, names, strict=False):
        _draw_metric(axes, result, name)
        if name == "explained_variance":
            axes.set_ylim(-0.1, 1.02)
    for axes in panels[len(names) :]:
        axes.set_visible(False)
    figure.suptitle(figures.literal(_name(result.config)))
    return figure


def _draw_metric(axes: Any, result: Result, metric: str) -> None:
    steps, values = (np.asarray(result.metrics[name]) for name in ("steps", metric))
    for run in np.ndindex(values.shape[:-1]):
        known = np.isfinite(values[run])
        axes.plot(steps[run][known], values[run][known], color=figures.COLOURS[0], alpha=0.4 if run else 1.0)
    figures.label_curve_axes(axes, metric)


def maps(
    config: Config, agent: Agent, low: Sequence[float] | None = None, high: Sequence[float] | None = None
) -> Any:
    """A figure of the value and the most likely action over a two-dimensional Box, within its bounds."""
    environment, space = environment_for(config, agent), agent.observations
    if [(part.shape, part.categories) for part in space.parts] != [((2,), None)] or agent.model.recurrent:
        raise ConfigError("maps need observations of two numbers, and an agent without memory")
    if len(agent.actions.space.parts) > 1:
        raise ConfigError("maps need a single action space")
    declared = environment.bounds("observations")
    corners = np.array([declared[0] if low is None else low, declared[1] if high is None else high], float)
    if np.abs(corners).max() >= UNBOUNDED:
        raise ConfigError("these observations are unbounded: give maps low= and high=")
    points = np.stack(np.meshgrid(*np.linspace(corners[0], corners[1], _RESOLUTION).T), axis=-1)
    grid = space.structure.unflatten([points])
    actions = np.reshape(agent.act(grid), (_RESOLUTION, _RESOLUTION, -1))[..., 0]
    figure, (left, right) = figures.new_figure(2, size=(4.6, 3.6))
    placing = {"origin": "lower", "aspect": "auto", "extent": corners.T.ravel(), "interpolation": "nearest"}
    figure.colorbar(left.imshow(agent.value(grid), **placing), label="value")
    if count := agent.actions.space.parts[0].categories:
        colours = ListedColormap([figures.COLOURS[index % len(figures.COLOURS)] for index in range(count)])
        image = right.imshow(actions, cmap=colours, vmin=-0.5, vmax=count - 0.5, **placing)
        figure.colorbar(image, ticks=range(count), label="most likely action")
    else:
        figure.colorbar(right.imshow(actions, cmap="coolwarm", **placing), label="most likely action")
    across, up = _AXIS_NAMES.get(_name(config), ("observation[0]", "observation[1]"))
    left.set(title="Critic", xlabel=across, ylabel=up)
    right.set(title="Actor", xlabel=across)
    return figure


def _name(config: Config) -> str:
    return (
        config.env
        if isinstance(config.env, str)
        else type(own_object(config.env, config.env_options)).__name__
    )
