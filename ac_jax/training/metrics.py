"""Sums kept inside the loop, and the metrics made from them afterwards."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from ac_jax.algorithms import Experience
from ac_jax.training.rollout import Notes


class Totals(NamedTuple):
    """Sums over the steps of one rollout. The algorithm adds the last two."""

    steps: Any
    episodes: Any
    reward: Any
    episode_return: Any
    episode_length: Any
    entropy: Any
    squared_error: Any = 0.0
    average_reward: Any = 0.0


def tally(rollout: Experience, notes: Notes) -> Totals:
    """From raw rewards. Padding is all zeros, so it adds nothing."""
    return Totals(
        steps=rollout.valid.sum(dtype=float),
        episodes=rollout.ended.sum(dtype=float),
        reward=rollout.reward.sum(),
        episode_return=jnp.where(rollout.ended, notes.episode_return, 0.0).sum(),
        episode_length=jnp.where(rollout.ended, rollout.time + 1.0, 0.0).sum(),
        entropy=notes.entropy.sum(),
    )


def history_shape(windows: int) -> tuple[int, ...]:
    """For each window and each of the `Totals`: a sum, and what rounding has taken from it."""
    return windows, 2, len(Totals._fields)


def accumulate(window: Array, totals: Totals) -> Array:
    """Kahan's summation: a plain float32 sum stops growing after 2²⁴ terms."""
    term = jnp.stack(totals) + window[1]
    total = window[0] + term
    return jnp.stack([total, term - (total - window[0])])


def summarize(history: Any, centred: bool, total_steps: int) -> dict[str, Any]:
    """One entry per window, from a NumPy array or a traced one."""
    xp = history.__array_namespace__()
    # Under a transformation there is no int64, so counts past 2³¹ are float32.
    count_type = np.int64 if xp is np else np.int32 if total_steps < 2**31 else np.float32
    steps_so_far, episodes_so_far = xp.moveaxis(history[..., :2].astype(count_type).sum(-2).cumsum(-2), -1, 0)
    sums = Totals(*xp.moveaxis(history[..., 0, :], -1, 0))
    steps, episodes = (xp.where(count > 0, count, xp.nan) for count in (sums.steps, sums.episodes))
    metrics = {
        "steps": steps_so_far,
        "episodes": episodes_so_far,
        "reward": sums.reward / steps,
        "episode_return": sums.episode_return / episodes,
        "episode_length": sums.episode_length / episodes,
        "td_error": xp.sqrt(sums.squared_error / steps),
        "entropy": sums.entropy / steps,
    }
    return metrics | ({"average_reward": sums.average_reward / steps} if centred else {})
