"""An agent's policies and values along one trajectory, with or without memory."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from ac_jax import core
from ac_jax.algorithms.base import Algorithm
from ac_jax.algorithms.interface import Experience
from ac_jax.core.lockstep import largest
from ac_jax.envs.task import Task
from ac_jax.models.agent import Agent, Pair
from ac_jax.settings import Count, Fraction


def policies(agent: Agent, params: Pair, trajectory: Experience) -> core.Policy:
    """π(·|Sₜ) for every step."""
    outputs = _outputs(agent, params.actor, trajectory, trajectory.memory.actor)
    return jax.vmap(agent.actions.policy, (0, None))(outputs, agent.model)


def values(agent: Agent, params: Pair, trajectory: Experience) -> Array:
    """v̂(Sₜ) for every step."""
    return _outputs(agent, params.critic, trajectory, trajectory.memory.critic)[:, 0]


def segments(agent: Agent, rollout: Any, by_time: bool = False) -> Any:
    """The shortest trajectories that the model can learn from: single steps, or whole ones.

    They lie environment after environment; or `by_time`, with every first step before any second.
    """
    if agent.model.recurrent:
        return rollout
    if by_time:
        rollout = jax.tree.map(lambda array: array.swapaxes(0, 1), rollout)
    return jax.tree.map(lambda array: array.reshape(-1, 1, *array.shape[2:]), rollout)


def _outputs(agent: Agent, params: Any, trajectory: Experience, memories: Any) -> Array:
    memory = jax.tree.map(lambda array: array[0], memories)
    return agent.outputs_along(params, trajectory.observation, memory, trajectory.ended)


def _next_values(agent: Agent, trajectory: Experience, known: Array) -> Array:
    """v̂(S′ₜ) is v̂(Sₜ₊₁), so the critic runs again only for the last step and for time limits."""

    def fill_earliest(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        next_values, pending = carry
        index = jnp.argmax(pending)
        step = jax.tree.map(lambda array: array[index], trajectory)
        value = agent.critic(agent.params.critic, step.next_observation, step.next_memory.critic)[0]
        here = pending & (jnp.arange(len(known)) == index)
        return jnp.where(here, value, next_values), pending & ~here

    start = jnp.roll(known, -1), trajectory.truncated.at[-1].set(True)
    return jax.lax.while_loop(lambda carry: largest(carry[1].any()), fill_earliest, start)[0]


class RolloutAlgorithm(Algorithm):
    """The base of methods that learn from fixed-length rollouts by generalised advantage estimation.

    Attributes:
        rollout_steps: The steps that each environment takes between updates.
        gae_lambda: The λ of the advantages and of the critic's targets.
    """

    rollout_steps: Count = 8
    gae_lambda: Fraction = 0.85

    def rollout_length(self, task: Task) -> int:
        return self.rollout_steps

    def advantages(self, agent: Agent, trajectory: Experience, values: Array) -> tuple[Array, Array]:
        """Aₜ and δₜ for every step. Every ending cuts the sum."""
        values = jax.lax.stop_gradient(values)
        next_values = _next_values(agent, trajectory, values)
        errors = jax.vmap(self.td_error, (None, 0, 0, 0))(agent, trajectory, values, next_values)
        decays = jnp.where(trajectory.ended, 0.0, self.discount * self.gae_lambda)
        return core.advantages(errors, decays), errors
