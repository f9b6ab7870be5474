"""Noticing, inside the loop, the first thing that goes wrong in a run."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from ac_jax.algorithms import Experience
from ac_jax.envs.spaces import Space
from ac_jax.training.acting import Notes
from ac_jax.training.plan import Plan

# Checkpoints store these numbers.
(
    OBSERVATION,
    POLICY,
    NEXT_OBSERVATION,
    REWARD,
    TERMINATED,
    TD_ERROR,
    WEIGHTS,
    OUT_OF_RANGE,
    WRONG_SUCCESSOR,
) = range(1, 10)
_ENVIRONMENT = "the environment returned a NaN or infinite {}"
_DIVERGED = "the run diverged: {} became NaN or infinite; try smaller step sizes"
CAUSES = {
    OBSERVATION: _ENVIRONMENT.format("observation"),
    POLICY: _DIVERGED.format("the policy"),
    NEXT_OBSERVATION: _ENVIRONMENT.format("observation"),
    REWARD: _ENVIRONMENT.format("reward"),
    TERMINATED: "an episode terminated, but average_reward and center_rewards need a task that never does",
    TD_ERROR: _DIVERGED.format("the TD error"),
    WEIGHTS: _DIVERGED.format("the weights"),
    OUT_OF_RANGE: "the environment returned an observation outside its Discrete space",
    WRONG_SUCCESSOR: "info['final_observation'] differed from the observation in the middle of an episode: "
    "a wrapper that changes one must change both",
}


class Fault(NamedTuple):
    """The first cause seen, or 0, and the clock after the update that showed it."""

    cause: Array
    clock: Array

    def unless_earlier(self, symptoms: Mapping[int, Array], clock: Array) -> "Fault":
        """Record the first cause whose symptom is not 0."""
        healthy = self.cause == 0
        return Fault(
            jnp.where(healthy, first_cause(symptoms), self.cause), jnp.where(healthy, clock, self.clock)
        )

    def describe(self, clock_steps: int) -> str:
        """One line for the user."""
        return f"at step {int(self.clock) * clock_steps:,}, {CAUSES[int(self.cause)]}"


def first_cause(symptoms: Mapping[int, Array]) -> Array:
    """Of those whose symptom is not 0, the one that would lead to the others; or 0."""
    cause = jnp.int32(0)
    for number in sorted(symptoms, key=lambda number: (number < OUT_OF_RANGE, number), reverse=True):
        cause = jnp.where(symptoms[number] != 0, number, cause)
    return cause


def nan_unless_finite(tree: Any) -> Array:
    """0 if each leaf has a finite sum, or else NaN. Unlike a flag, it survives a sum over devices."""
    floats = (leaf for leaf in jax.tree.leaves(tree) if jnp.issubdtype(leaf.dtype, jnp.floating))
    return sum((0 * leaf.sum() for leaf in floats), jnp.zeros(()))


def outside(space: Space, *observations: list[Array]) -> dict[int, Array]:
    """The symptom of Discrete observations that are no category, where there can be any."""
    pairs = (pair for parts in observations for pair in zip(space.parts, parts, strict=True))
    counts = [part.outside(array).sum(dtype=float) for part, array in pairs if part.categories]
    return {OUT_OF_RANGE: jnp.stack(counts).sum()} if counts else {}


def symptoms(plan: Plan, rollout: Experience, notes: Notes) -> dict[int, Any]:
    """A number for each fault that a rollout can show; 0 if all is well."""
    first = jax.tree.map(lambda array: array[:, 0], rollout)
    found = {
        OBSERVATION: nan_unless_finite(first.observation),
        POLICY: nan_unless_finite(first.log_prob),
        NEXT_OBSERVATION: nan_unless_finite(rollout.next_observation),
        REWARD: nan_unless_finite(rollout.raw_reward),
        TERMINATED: plan.algorithm.forbidden_endings(rollout),
        WRONG_SUCCESSOR: 0.0 if notes.wrong_successor is None else notes.wrong_successor.sum(dtype=float),
    }
    return found | outside(plan.environment.observations, rollout.observation, rollout.next_observation)
