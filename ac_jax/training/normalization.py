"""Keeping the agent's observation and reward statistics up to date."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from ac_jax.core import RunningMoments
from ac_jax.core.statistics import TypicalSize
from ac_jax.models.agent import Agent

# After a long run of zeros the returns' root mean square is tiny, and would blow up the first reward.
LARGEST_SCALED_REWARD = 16.0
_PRIZES_BELOW_KNEE = 300.0


def deviation_sums(moments: RunningMoments | None, samples: Array, valid: Any) -> Any:
    """What the valid samples add to some running moments, in a form that adds up over devices."""
    if moments is None:
        return None
    valid = jnp.reshape(valid, (-1,) + (1,) * moments.mean.ndim)
    samples = jnp.where(valid, samples.reshape(-1, *moments.mean.shape), moments.mean)
    return [deviations.sum(axis=0) for deviations in moments.deviations(samples)]


def observation_sums(agent: Agent, observations: list[Array], valid: Any) -> list[Any]:
    """`deviation_sums` for each part of the observations."""
    return [
        deviation_sums(*pair, valid) for pair in zip(agent.observation_moments, observations, strict=True)
    ]


def _updated(moments: RunningMoments | None, sums: Any, count: Array | int) -> RunningMoments | None:
    return None if moments is None else moments.update(sums[0] / count, sums[1] / count)


def with_observations(agent: Agent, sums: list[Any], count: Array | int) -> Agent:
    """Update the observation statistics from `count` observations' sums."""
    pairs = zip(agent.observation_moments, sums, strict=True)
    return agent.replace(observation_moments=[_updated(*pair, count) for pair in pairs])


def reward_sums(agent: Agent, rewards: Array, returns: Array, valid: Any) -> tuple[Any, Array]:
    """What a rollout adds to the reward scale, given each episode's discounted returns so far.

    Also the least that the returns' size may be, and the least that the knee of relative values may be. Only
    costs that build up lie beyond the knee: a prize counts in full, and a sudden penalty stays within bounds.
    """
    if agent.return_moments is None:
        return None, jnp.zeros(2)
    sudden = jnp.abs(rewards) / LARGEST_SCALED_REWARD - jnp.abs(returns - rewards)
    sizes = agent.reward_size and [terms.sum() for terms in TypicalSize.terms(rewards)]
    knee = jnp.maximum(sudden, _PRIZES_BELOW_KNEE * rewards).max() if sizes else 0.0
    least = jnp.stack([jnp.abs(rewards).max() / LARGEST_SCALED_REWARD, knee])
    return (deviation_sums(agent.return_moments, returns, valid), sizes), least


def with_rewards(agent: Agent, sums: Any, count: Array, least: Array) -> Agent:
    """Update the reward scale, and keep R̄ the same in the environment's units."""
    if (moments := _updated(agent.return_moments, sums and sums[0], count)) is None:
        return agent
    sizes = agent.reward_size and agent.reward_size.update(
        sums[1][0], sums[1][1], least[1], LARGEST_SCALED_REWARD * least[0]
    )
    new = agent.replace(return_moments=moments.at_least(least[0]), reward_size=sizes)
    return new.replace(average_reward=agent.average_reward * (agent.reward_scale / new.reward_scale))
