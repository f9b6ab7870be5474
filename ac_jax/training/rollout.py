"""Acting: one environment's steps between two updates."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from ac_jax.algorithms import Experience
from ac_jax.core.lockstep import largest
from ac_jax.core.statistics import compensated_sum
from ac_jax.envs.task import Position, Task
from ac_jax.models.agent import Agent, Pair
from ac_jax.training.plan import Plan


class Walker(NamedTuple):
    """One environment, and the agent's progress through its episode."""

    position: Position
    memory: Pair
    time: Array
    episode_return: Array
    return_residual: Array  # what rounding has taken from the episode's return
    discounted_return: Array  # the reward scale is the root mean square of these
    action: Array | None  # Sarsa chooses each action before the update that precedes it


class Notes(NamedTuple):
    """What the metrics and the reward scale need from a step, beside its `Experience`."""

    episode_return: Array
    discounted_return: Array
    entropy: Array
    wrong_final: Array | None


def new_walker(agent: Agent, position: Position, key: Array) -> Walker:
    """At the start of an episode."""
    action = _sarsa_action(agent, position.observation, key)
    zero = jnp.zeros(())
    return Walker(position, agent.initial_memory(), jnp.int32(0), zero, zero, zero, action)


def roll_out(plan: Plan, agent: Agent, walker: Walker, key: Array) -> tuple[Walker, tuple[Experience, Notes]]:
    """Take one rollout's steps, with raw rewards."""

    def step(walker: Walker, index: Array | int) -> tuple[Walker, Any]:
        return _step(plan, agent, walker, jax.random.fold_in(key, index))

    if plan.rollout_length == 1:  # with no loop in between, XLA shares this forward pass with the update
        walker, record = _step(plan, agent, walker, key)
        return walker, jax.tree.map(lambda array: array[None], record)
    return _recorded(step, walker, plan.rollout_length, plan.algorithm.whole_episodes)


def _step(plan: Plan, agent: Agent, walker: Walker, key: Array) -> tuple[Walker, tuple[Experience, Notes]]:
    action_key, environment_key = jax.random.fold_in(key, 0), jax.random.fold_in(key, 1)
    observation, state = walker.position
    memory, policy = agent.perceive(walker.memory, observation)
    action = policy.sample(action_key) if walker.action is None else walker.action
    transition, position = plan.task.step(environment_key, state, agent.actions.for_environment(action))
    experience = Experience(
        observation=observation,
        action=action,
        reward=transition.reward,
        next_observation=transition.next_observation,
        terminated=transition.terminated,
        truncated=transition.truncated,
        time=walker.time,
        log_prob=policy.log_prob(action),
        memory=walker.memory,
        next_memory=memory,
        next_action=_sarsa_action(agent, transition.next_observation, action_key),
        valid=jnp.asarray(True),
    )
    episode_return, residual = compensated_sum(
        walker.episode_return, walker.return_residual, transition.reward
    )
    discounted_return = plan.return_discount * walker.discounted_return + transition.reward
    notes = Notes(episode_return, discounted_return, policy.entropy(), transition.wrong_final)
    fresh = new_walker(agent, position, action_key)
    going = Walker(
        position, memory, walker.time + 1, episode_return, residual, discounted_return, experience.next_action
    )
    return _select(experience.ended, fresh, going), (experience, notes)


def play(task: Task, agent: Agent, memory: Any, position: Position, key: Array, greedy: bool) -> Any:
    """One step with no learning: the transition, and the next memory and position."""
    memory, policy = agent.perceive(memory, position.observation)
    action = policy.mode() if greedy else policy.sample(jax.random.fold_in(key, 0))
    transition, position = task.step(
        jax.random.fold_in(key, 1), position.state, agent.actions.for_environment(action)
    )
    return (
        transition,
        _select(transition.terminated | transition.truncated, agent.initial_memory(), memory),
        position,
    )


def _sarsa_action(agent: Agent, observation: list[Array], key: Array) -> Array | None:
    return agent.actor(agent.params.actor, observation)[0].sample(key) if agent.action_values else None


def _recorded(step: Any, walker: Walker, length: int, one_episode: bool) -> tuple[Walker, Any]:
    """Like `lax.scan`, whose records under `vmap` would lie in time order and all need transposing.

    After `one_episode` the records are zeros, and the walker waits at the start of the next.
    """
    step = jax.jit(step)  # traced once, for its shapes and for the loop
    shapes = jax.eval_shape(step, walker, jnp.int32(0))[1]
    records = jax.tree.map(lambda shape: jnp.zeros((length, *shape.shape), shape.dtype), shapes)

    def advance(carry: Any) -> Any:
        index, running, walker, records = carry
        moved, record = step(walker, index)
        if one_episode:
            moved, record = _select(running, (moved, record), (walker, jax.tree.map(jnp.zeros_like, record)))
            running &= ~record[0].ended
        return index + 1, running, moved, _writer(0)(records, record, index)

    start = jnp.int32(0), jnp.asarray(True), walker, records
    if not one_episode:
        return jax.lax.fori_loop(0, length, lambda _, carry: advance(carry), start)[2:]
    return jax.lax.while_loop(lambda carry: (carry[0] < length) & largest(carry[1]), advance, start)[2:]


def _writer(axis: int) -> Callable:
    """Puts a record at an index along `axis`. JAX's own `vmap` rule would make a slower scatter of it."""

    @jax.custom_batching.custom_vmap
    def write(records: Any, record: Any, index: Array) -> Any:
        update = functools.partial(jax.lax.dynamic_update_index_in_dim, allow_negative_indices=False)
        return jax.tree.map(lambda all, one: update(all, one, index, axis), records, record)

    @write.def_vmap
    def write_lanes(lanes: int, batched: Any, records: Any, record: Any, index: Array) -> Any:
        assert not batched[2], "the lanes share one index"
        records, record = jax.tree.map(
            lambda x, has: x if has else jax.lax.broadcast(x, (lanes,)), (records, record), tuple(batched[:2])
        )
        return _writer(axis + 1)(records, record, index), jax.tree.map(lambda _: True, records)

    return write


def _select(condition: Array, if_true: Any, if_false: Any) -> Any:
    return jax.tree.map(lambda a, b: a if a is b else jnp.where(condition, a, b), if_true, if_false)
