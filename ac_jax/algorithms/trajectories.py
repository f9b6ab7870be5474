"""What the methods that learn from rollouts of several steps share."""

import jax
import jax.numpy as jnp
from jax import Array

from ac_jax import core
from ac_jax.algorithms.base import Algorithm
from ac_jax.algorithms.collection import Steps
from ac_jax.algorithms.interface import Experience
from ac_jax.envs.environment import Environment
from ac_jax.models.agent import Agent, Pair
from ac_jax.settings import Count, Fraction


def policies(agent: Agent, params: Pair, trajectory: Experience) -> core.Policy:
    """π(·|Sₜ) for every step. `agent.along` gives these and the values in one pass."""
    return agent.along(params, trajectory)[0]


def values(agent: Agent, params: Pair, trajectory: Experience) -> Array:
    """v̂(Sₜ) for every step."""
    return agent.along(params, trajectory)[1]


class RolloutAlgorithm(Algorithm):
    """The base of methods that learn from fixed-length rollouts by generalised advantage estimation.

    Attributes:
        rollout_steps: The steps that each environment takes between updates.
        gae_lambda: The λ of the advantages and of the critic's targets.
    """

    rollout_steps: Count = 8
    gae_lambda: Fraction = 0.85

    def collection(self, environment: Environment) -> Steps:
        return Steps(self.rollout_steps)

    def advantages(self, agent: Agent, trajectory: Experience, values: Array) -> tuple[Array, Array]:
        """Aₜ and δₜ for every step. Every ending cuts the sum."""
        values = jax.lax.stop_gradient(values)
        next_values = agent.next_values(trajectory, values)
        errors = jax.vmap(self.td_error, (None, 0, 0, 0))(agent, trajectory, values, next_values)
        decays = jnp.where(trajectory.ended, 0.0, self.discount * self.gae_lambda)
        return core.advantages(errors, decays), errors
