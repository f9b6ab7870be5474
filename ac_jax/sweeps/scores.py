"""One number for each run of a sweep."""

import functools
from collections.abc import Callable
from typing import Any, Literal

import jax
import numpy as np

from ac_jax.backend import stacks
from ac_jax.errors import ConfigError
from ac_jax.settings import Count, Settings
from ac_jax.sweeps.outcomes import Outcomes
from ac_jax.training.evaluation import HORIZON, play_episodes, played
from ac_jax.training.plan import Plan


class Score(Settings):
    """How runs are ranked.

    Attributes:
        score: "evaluate" is the final agent's mean return; "reward" is the mean reward per step in training.
        last: For "reward", count only the run's last so many steps.
        episodes: For "evaluate", how many.
    """

    score: Literal["evaluate", "reward"] = "evaluate"
    last: Count | None = None
    episodes: Count = 128

    def check(self) -> None:
        if self.last is not None and self.score != "reward":
            raise ConfigError("last= goes with score='reward'")

    def __str__(self) -> str:
        if self.score == "evaluate":
            return "evaluated return"
        return "mean reward" + ("" if self.last is None else f" in the last {self.last:,} steps")


def mean_reward(metrics: dict[str, np.ndarray], last: int | None) -> np.ndarray:
    """A window that straddles the start of the last part counts in proportion."""
    ends = metrics["steps"]
    weights = np.diff(np.maximum(ends, 0 if last is None else ends[..., -1:] - last), prepend=0)
    if last is not None:
        weights[..., 0] -= np.maximum(ends[..., -1] - last, 0)
    with np.errstate(invalid="ignore"):
        return (np.where(weights > 0, metrics["reward"], 0.0) * weights).sum(axis=-1) / weights.sum(axis=-1)


def evaluated_return(outcomes: Outcomes, wanted: np.ndarray, episodes: int) -> tuple[np.ndarray, np.ndarray]:
    """The mean of `evaluate`, with each run's config and key, or NaN; and why an evaluation failed, or 0."""
    scores, causes = np.full(wanted.shape, np.nan), np.zeros(wanted.shape, int)
    for plans, runs in outcomes.by_group(wanted):
        if (plan := plans[runs[0, 0]]).environment.on_host:
            for setting, seed in runs:
                inputs = (
                    plans[setting].environment,
                    outcomes.agent(setting, seed),
                    outcomes.keys[seed],
                    HORIZON,
                )
                evaluation, causes[setting, seed] = played(*inputs, episodes, False)
                scores[setting, seed] = evaluation.returns.mean()
            continue
        for stack in stacks.cut(plans, runs, stacks.wide_runs_per_device(), plan.work.kernels):
            agents = jax.tree.map(lambda *x: np.stack(x), *(outcomes.agent(*run) for run in stack.padded))
            found = stack.map(_evaluator(episodes), (agents, outcomes.keys[stack.padded[:, 1]]))
            scores[tuple(stack.runs.T)], causes[tuple(stack.runs.T)] = stack.fetch(found)
    return scores, causes


@functools.cache
def _evaluator(episodes: int) -> Callable:
    def mean_return(plan: Plan, inputs: Any) -> Any:
        evaluation, cause = play_episodes(plan.environment, inputs[0], inputs[1], HORIZON, episodes, False)
        return evaluation.returns.mean(), cause

    return mean_return
