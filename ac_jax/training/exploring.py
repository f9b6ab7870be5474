"""Two ways in which the loop varies what the environments see, whatever the method."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from ac_jax.envs.environment import Transition
from ac_jax.training.plan import Plan

_PATIENCE = 200  # steps


class Lull(NamedTuple):
    """How long nothing has happened: no termination, and one same reward that is not positive.

    Independent random actions mostly cancel, so they seldom get far. In a long lull, the noise that picks the
    action is held for 2 to 32 steps at a time. Each action on its own still comes from the policy.
    """

    steps: Array
    reward: Array
    noise: Array  # the raw data of the last action's key

    @classmethod
    def none(cls) -> Self:
        """Before the first step."""
        return cls(jnp.uint32(0), jnp.zeros(()), jnp.zeros(2, jnp.uint32))

    def action_key(self, fresh: Array) -> Array:
        """A fresh key, or the last one again."""
        kind: Any = fresh.dtype
        held = (self.steps > _PATIENCE) & (self.steps & ((2 << self.noise[0] % 5) - 1) != 0)
        return jax.random.wrap_key_data(jnp.where(held, self.noise, jax.random.key_data(fresh)), dtype=kind)

    def after(self, transition: Transition, action_key: Array) -> "Lull":
        """One step later."""
        quiet = ~transition.terminated & (transition.reward == self.reward) & (transition.reward <= 0)
        return Lull(jnp.where(quiet, self.steps + 1, 0), transition.reward, jax.random.key_data(action_key))


def restart_times(plan: Plan, numbers: Array) -> tuple[Array, Array]:
    """After which update each of these environments drops its episode, once; and after which the last does.

    Episodes of a fixed length would otherwise all run in step. Every update would hold one moment of the
    episode, and the critic would chase it. A task that never ends would show its start only once, and the
    agent would forget it: there, the restarts are spread over the whole run.
    """
    span, limit = plan.window_ends[-1], plan.environment.longest_episode
    span = span if limit is None else jnp.minimum(limit // plan.collection.length, span // 8)
    return (numbers * (span / plan.num_envs)).astype(int), span
