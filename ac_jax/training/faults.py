"""Noticing, inside the loop, the first thing that goes wrong in a run."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from ac_jax.algorithms import Experience

_ENVIRONMENT = "the environment returned a NaN or infinite {}"
_DIVERGED = "the run diverged: {} became NaN or infinite; try smaller step sizes"
TERMINATED, TD_ERROR, WEIGHTS = 5, 6, 7
_CAUSES = {
    1: _ENVIRONMENT.format("observation"),
    2: _DIVERGED.format("the policy"),
    3: _ENVIRONMENT.format("observation"),
    4: _ENVIRONMENT.format("reward"),
    TERMINATED: "an episode terminated, but average_reward and center_rewards need a task that never does",
    TD_ERROR: _DIVERGED.format("the TD error"),
    WEIGHTS: _DIVERGED.format("the weights"),
}


class Fault(NamedTuple):
    """The first cause seen, or 0, and the clock after the update that showed it."""

    cause: Array
    clock: Array

    def unless_earlier(self, first_cause: int, symptoms: list[Array], clock: Array) -> "Fault":
        """Record the first true symptom, where the symptoms stand for consecutive causes."""
        cause = jnp.int32(0)
        for offset, symptom in reversed(list(enumerate(symptoms))):
            cause = jnp.where(symptom, first_cause + offset, cause)
        healthy = self.cause == 0
        return Fault(jnp.where(healthy, cause, self.cause), jnp.where(healthy, clock, self.clock))

    def describe(self, tick_steps: int) -> str:
        """One line for the user."""
        return f"at step {int(self.clock) * tick_steps:,}, {_CAUSES[int(self.cause)]}"


def poison(tree: Any) -> Array:
    """0 if each leaf has a finite sum, or else NaN. Unlike a flag, it survives a sum over devices."""
    floats = (leaf for leaf in jax.tree.leaves(tree) if jnp.issubdtype(leaf.dtype, jnp.floating))
    return sum((0 * leaf.sum() for leaf in floats), jnp.zeros(()))


def evidence(rollout: Experience, must_not_terminate: bool) -> list[Array]:
    """One number for each of the causes 1 to 5, in the order in which they can arise; 0 if all is well."""
    first = jax.tree.map(lambda array: array[:, 0], rollout)
    checked = first.observation, first.log_prob, rollout.next_observation, rollout.reward
    return [
        *map(poison, checked),
        rollout.terminated.sum(dtype=float) if must_not_terminate else jnp.zeros(()),
    ]
