"""Advantage actor-critic (Mnih et al. 2016): one gradient step for each rollout."""

from typing import Any

import jax
from jax import Array

from ac_jax import core
from ac_jax.algorithms import trajectories
from ac_jax.algorithms.base import moments
from ac_jax.algorithms.interface import Batch, Experience, Learner
from ac_jax.models.agent import Pair
from ac_jax.settings import Fraction, NonNegative


class A2C(trajectories.RolloutAlgorithm):
    """`ActorCritic` with the advantage Aₜ in place of δₜ. With `rollout_steps=1` the two are the same.

    Attributes:
        entropy: The entropy bonus is `entropy` |A| ∇H, so it has no units.
    """

    gae_lambda: Fraction = 0.95
    entropy: NonNegative = 0.05

    network_steps = Pair(2e-3, 7e-3)
    network_warmup, table_exploration = 0.25, 0.8
    combines_through_batch = True

    def update(self, learner: Learner, rollout: Experience, batch: Batch) -> Learner:
        """θ ← θ + α A ∇ln π(A|S) and w ← w + α A ∇v̂(S), averaged over the rollout."""
        agent = learner.agent

        def objective(params: Pair, trajectory: Experience) -> tuple[Array, Array, Any]:
            policies, values = agent.along(params, trajectory)
            advantages, errors = self.advantages(agent, trajectory, values)
            bonus = self.entropy * abs(advantages)
            actor = jax.vmap(core.actor_objective)(policies, trajectory.action, advantages, bonus)
            actor += jax.vmap(lambda policy: self.exploring(policy, learner.squared_error**0.5, batch))(
                policies
            )
            critic = jax.vmap(core.critic_objective)(values, advantages)
            return (agent.weight(values) * actor).mean(), critic.mean(), moments(errors, values, advantages)

        return self.record_errors(*self.ascend(learner, objective, rollout, batch), batch)
