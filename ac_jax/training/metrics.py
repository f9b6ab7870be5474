"""Sums kept inside the loop, and the metrics made from them afterwards."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ac_jax.algorithms import Experience, Learner
from ac_jax.algorithms.interface import REPORTED
from ac_jax.core.statistics import compensated_sum
from ac_jax.training.acting import Notes
from ac_jax.training.config import Config
from ac_jax.training.plan import TOTALS

# δ² is also summed in these units, one of which keeps it within float32 whatever the rewards' size.
TINY_UNIT, HUGE_UNIT = 2.0**-60, 2.0**60


class Totals(NamedTuple):
    """Sums over the steps of one rollout. Those with a default are known only after the update."""

    steps: Any
    episodes: Any
    reward: Any
    episode_return: Any
    episode_length: Any
    entropy: Any
    squared_error: Any = 0.0
    average_reward: Any = 0.0
    tiny_squared_error: Any = 0.0
    huge_squared_error: Any = 0.0
    report: Any = None  # the method's `Report`, times the steps
    recorded: Any = ()  # for each name: its sum over all steps, and over the episodes' last

    def after_update(self, learner: Learner) -> "Totals":
        """With what the method found, which is in the agent's scaled units."""
        squared_error, agent = learner.squared_error, learner.agent
        scales = (jnp.minimum(agent.reward_scale * (1 / unit), 1e19) for unit in (1, TINY_UNIT, HUGE_UNIT))
        errors = [self.steps * jnp.minimum(squared_error * scale**2, 1e26) for scale in scales]
        return self._replace(
            report=[self.steps * mean for mean in learner.report.means()],
            squared_error=errors[0],
            tiny_squared_error=errors[1],
            huge_squared_error=errors[2],
            average_reward=self.steps * agent.average_reward * agent.reward_scale,
        )


def tally(rollout: Experience, notes: Notes) -> Totals:
    """From raw rewards. Padding is all zeros, so it adds nothing."""
    return Totals(
        steps=rollout.valid.sum().astype(float),
        episodes=rollout.ended.sum().astype(float),
        reward=rollout.raw_reward.sum(),
        episode_return=jnp.where(rollout.ended, notes.episode_return, 0.0).sum(),
        episode_length=jnp.where(rollout.ended, rollout.time + 1.0, 0.0).sum(),
        entropy=notes.entropy.sum(),
        recorded=[
            total
            for values in notes.recorded
            for total in (values.sum(), jnp.where(rollout.ended, values, 0.0).sum())
        ],
    )


def accumulate(window: Array, totals: Totals) -> Array:
    """One window's row of the history, with one more update in it."""
    return jnp.stack(compensated_sum(window[0], window[1], jnp.stack(jax.tree.leaves(totals))))


def summarize(history: Any, config: Config) -> dict[str, Any]:
    """One entry per window, from a NumPy array or a traced one."""
    xp = history.__array_namespace__()
    # Under a transformation there is no int64, so counts past 2³¹ are float32.
    count_type = np.int64 if xp is np else np.int32 if config.total_steps < 2**31 else np.float32
    steps_so_far, episodes_so_far = xp.moveaxis(history[..., :2].astype(count_type).sum(-2).cumsum(-2), -1, 0)
    columns, first = xp.moveaxis(history[..., 0, :], -1, 0), Totals._fields.index("report")
    sums = Totals._make([*columns[:first], columns[first:TOTALS], columns[TOTALS:]])
    steps, episodes = (xp.where(count > 0, count, xp.nan) for count in (sums.steps, sums.episodes))
    usual, tiny, huge = (
        xp.sqrt(total / steps)
        for total in (sums.squared_error, sums.tiny_squared_error, sums.huge_squared_error)
    )
    metrics = {
        "steps": steps_so_far,
        "episodes": episodes_so_far,
        "reward": sums.reward / steps,
        "episode_return": sums.episode_return / episodes,
        "episode_length": sums.episode_length / episodes,
        "td_error": xp.where(usual < 1e-9, tiny * TINY_UNIT, xp.where(usual > 1e9, huge * HUGE_UNIT, usual)),
        "entropy": sums.entropy / steps,
    }
    error, squared_error, target, squared_target, *means = sums.report / steps
    variance = squared_target - target**2
    variance = xp.where(variance > 1e-6 * squared_target, variance, xp.nan)  # or else it is only rounding
    metrics["explained_variance"] = 1 - xp.maximum(squared_error - error**2, 0) / variance
    reported = dict(zip(REPORTED, means, strict=True)) | {"average_reward": sums.average_reward / steps}
    metrics |= {name: reported[name] for name in (*REPORTED[:2], *config.plan().algorithm.own_metrics)}
    for name, total, final in zip(config.record, sums.recorded[::2], sums.recorded[1::2], strict=True):
        metrics |= {f"info/{name}": total / steps, f"final_info/{name}": final / episodes}
    return metrics
