"""The replay buffer of a batch of environments: a ring for each, of raw observations and raw rewards."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from ac_jax.algorithms.interface import Experience
from ac_jax.core import replay
from ac_jax.models.agent import Agent


class Stored(NamedTuple):
    """What is kept of a step. The buffer has the leading axes (environments, slots)."""

    observation: list[Array]
    action: Array
    raw_reward: Array
    next_observation: list[Array]
    terminated: Array
    first: Array  # of its episode


class Replayed(NamedTuple):
    """Up to n steps in a row, of one episode."""

    observation: list[Array]  # before the first
    action: Array  # the first
    raw_rewards: Array
    kept: Array  # which of the rewards belong to it
    next_observation: list[Array]  # after the last that is kept
    terminated: Array


def empty(agent: Agent, num_envs: int, slots: int) -> Stored:
    """With so many slots for each environment."""
    step = _kept(Experience.zeros(agent, num_envs))
    return jax.tree.map(lambda x: jnp.zeros((num_envs, slots, *x.shape[1:]), x.dtype), step)


def with_steps(buffer: Stored, added: Array | int, rollout: Experience) -> Stored:
    """With a rollout of one step in each ring, after so many."""
    return replay.stored(buffer, added, _kept(rollout), axis=1)


def drawn(buffer: Stored, added: Array | int, key: Array, count: int, n_step: int) -> Replayed:
    """So many, each from a uniformly drawn step on."""
    num_envs, slots = buffer.first.shape

    def one(key: Array, ring: Array) -> Replayed:
        def at(slot: Array, arrays: Any) -> Any:
            return jax.tree.map(lambda x: x.at[ring, slot].get(mode="promise_in_bounds"), arrays)

        places, exist = replay.window(key, slots, added, n_step)
        kept = replay.same_episode(at(places, buffer.first), exist) if n_step > 1 else jnp.ones(1, bool)
        last = (places[0] + kept.sum() - 1) % slots
        return Replayed(
            at(places[0], buffer.observation),
            at(places[0], buffer.action),
            at(places, buffer.raw_reward),
            kept,
            at(last, buffer.next_observation),
            at(last, buffer.terminated),
        )

    for_slots, for_rings = jax.random.split(key)
    return jax.vmap(one)(
        jax.random.split(for_slots, count), jax.random.randint(for_rings, (count,), 0, num_envs)
    )


def _kept(steps: Experience) -> Stored:
    return Stored._make([*(getattr(steps, name) for name in Stored._fields[:-1]), steps.time == 0])
