"""Proximal policy optimisation (Schulman et al. 2017): several clipped passes over each rollout."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from ac_jax import core
from ac_jax.algorithms import trajectories
from ac_jax.algorithms.base import moments
from ac_jax.algorithms.interface import Batch, Experience, Learner
from ac_jax.core.random import permutation
from ac_jax.envs.task import Task
from ac_jax.errors import ConfigError
from ac_jax.models.agent import Agent, Pair
from ac_jax.models.base import Model
from ac_jax.settings import Count, Positive

# Dual clip (Ye et al. 2020). Where A < 0 the clip leaves ρ unbounded, and under a narrow Gaussian one
# sample's gradient can then wreck the policy for good.
_LARGEST_RATIO = 3.0


class PPO(trajectories.RolloutAlgorithm):
    """PPO with advantages standardised over each rollout, and no value clipping, which has units.

    Attributes:
        epochs: Passes over each rollout.
        minibatches: Gradient steps in each pass.
        clip: How far π / π_old may move from 1 before a sample stops pulling.
    """

    rollout_steps: Count = 32
    epochs: Count = 4
    minibatches: Count = 4
    clip: Positive = 0.2

    network_steps = Pair(1e-3, 5e-3)
    splits_over_devices = True

    def update(self, learner: Learner, rollout: Experience, batch: Batch) -> Learner:
        """Fix the advantages and the targets, then ascend on shuffled minibatches."""
        agent = learner.agent

        def estimate(trajectory: Experience) -> tuple[Array, Array, Any]:
            values = trajectories.values(agent, agent.params, trajectory)
            advantages, errors = self.advantages(agent, trajectory, values)
            return advantages, advantages + values, (moments(advantages), moments(errors))

        advantages, targets, statistics = batch.map(estimate, rollout)
        (mean, mean_square), errors = batch.mean(statistics)
        variance = mean_square - mean**2
        advantages = (advantages - mean) * jnp.where(variance > 1e-6 * mean_square, variance**-0.5, 0.0)

        samples = trajectories.segments(agent, (rollout, advantages, targets))
        dealt = self._deal(batch.keys, segments_each=len(samples[1]) // len(advantages))
        parts = len(dealt)

        def learn(part: Array, learner: Learner) -> Learner:
            minibatch = jax.tree.map(functools.partial(_rows, dealt[part]), samples)
            objective = functools.partial(self._objective, agent)
            return self.ascend(learner, objective, minibatch, batch, batch.remaining(part, parts))[0]

        return self.record_errors(jax.lax.fori_loop(0, parts, learn, learner), errors, batch)

    def _deal(self, keys: Array, segments_each: int) -> Array:
        """The segments of every epoch's minibatches, one row each.

        Each smallest group of environments that can be dealt evenly is shuffled apart, so the minibatches
        are the same however many devices share the environments.
        """
        group = self.minibatches // math.gcd(self.minibatches, segments_each)

        def deal_group(key: Array, first: Array) -> Array:
            shuffle = functools.partial(permutation, size=group * segments_each)
            time, member = jnp.divmod(jax.vmap(shuffle)(jax.random.split(key, self.epochs)), group)
            return ((first + member) * segments_each + time).reshape(self.epochs * self.minibatches, -1)

        dealt = jax.vmap(deal_group, out_axes=1)(keys[::group], jnp.arange(0, len(keys), group))
        return dealt.reshape(len(dealt), -1)

    def _objective(self, agent: Agent, params: Pair, sample: Any) -> tuple[Array, Array, None]:
        trajectory, advantages, targets = sample
        largest_log_ratio = jnp.log(jnp.maximum(_LARGEST_RATIO, 1 + self.clip))

        def actor(policy: core.Policy, step: Experience, advantage: Array) -> Array:
            ratio = jnp.exp(jnp.minimum(policy.log_prob(step.action) - step.log_prob, largest_log_ratio))
            return core.clipped_objective(ratio, advantage, self.clip) + self.entropy * policy.entropy()

        policies = trajectories.policies(agent, params, trajectory)
        values = trajectories.values(agent, params, trajectory)
        critic = jax.vmap(core.critic_objective)(values, targets - values)
        return jax.vmap(actor)(policies, trajectory, advantages).mean(), critic.mean(), None

    def steps_per_gradient(self, task: Task, model: Model, num_envs: int) -> int:
        steps = num_envs * self.rollout_steps
        if model.recurrent and num_envs % self.minibatches:
            raise ConfigError(
                f"with Recurrent, minibatches={self.minibatches} must divide num_envs={num_envs}"
            )
        if steps % self.minibatches:
            raise ConfigError(
                f"minibatches={self.minibatches} must divide num_envs × rollout_steps = {steps}"
            )
        return steps // self.minibatches


def _rows(indices: Array, array: Array) -> Array:
    """`array[indices]`. Flattened, or XLA would copy it all to be rid of an axis of length 1."""
    rows = array.reshape(len(array), -1).at[indices].get(mode="promise_in_bounds")
    return rows.reshape(len(indices), *array.shape[1:])
