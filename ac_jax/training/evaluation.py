"""Scoring an agent, with no learning."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from ac_jax.core.lockstep import largest
from ac_jax.core.random import fast_key, key_words
from ac_jax.envs.task import Position, Task
from ac_jax.errors import ConfigError, TrainingError
from ac_jax.models.agent import Agent
from ac_jax.settings import Count, validated
from ac_jax.training.batch import chunked_map
from ac_jax.training.config import Config

HORIZON = 10_000
LONGEST_UNLIMITED_EPISODE = 100_000
_FOR_EVALUATION = 2  # so that the key that trained an agent can also score it


class Evaluation(NamedTuple):
    """Each episode's return and length. On a task that never ends, the reward per step and the horizon."""

    returns: Array
    lengths: Array


def evaluate(
    config: Config,
    agent: Agent,
    key: Array,
    episodes: int = 128,
    *,
    greedy: bool = False,
    horizon: int = HORIZON,
) -> Evaluation:
    """Play exactly `episodes` whole episodes of the config's environment. Works under `jit` and `vmap`.

    Args:
        config: Gives the environment and its params.
        agent: A result's agent.
        key: One JAX key.
        episodes: How many episodes, or on a task that never ends how many separate stretches.
        greedy: Take the most likely action in place of a sampled one.
        horizon: The steps in each stretch of a task that never ends.
    """
    task, words = task_for(config, agent), key_words(key)
    episodes, horizon = validated("episodes", Count, episodes), validated("horizon", Count, horizon)
    evaluation, finished = play_episodes(task, agent, words, horizon, episodes, greedy)
    if not isinstance(finished, jax.core.Tracer) and not finished:
        raise TrainingError(
            f"an episode had not ended after {int(evaluation.lengths.max()):,} steps; "
            "if the task never ends, set time_limit='none'"
        )
    return evaluation


def task_for(config: Config, agent: Agent) -> Task:
    """The config's task, if this one agent can act in it."""
    if not isinstance(config, Config) or not isinstance(agent, Agent):
        raise ConfigError(
            f"expected a Config and result.agent, not {type(config).__name__} and {type(agent).__name__}"
        )
    if jnp.ndim(agent.average_reward):
        raise ConfigError("this is a stack of agents: map over it with jax.vmap")
    task = config.task()
    if (agent.observations, agent.actions.space) != (task.interface.observations, task.interface.actions):
        raise ConfigError("this agent was trained on other observation or action spaces than the config's")
    return task


def play(task: Task, agent: Agent, memory: Any, position: Position, key: Array, greedy: bool) -> Any:
    """One step: the transition, and the next memory and position."""
    memory, policy = agent.perceive(memory, position.observation)
    action = policy.mode() if greedy else policy.sample(jax.random.fold_in(key, 0))
    transition, position = task.step(
        jax.random.fold_in(key, 1), position.state, agent.actions.for_environment(action)
    )
    ended = transition.terminated | transition.truncated
    return (
        transition,
        jax.tree.map(functools.partial(jnp.where, ended), agent.initial_memory(), memory),
        position,
    )


@functools.partial(jax.jit, static_argnums=(4, 5))
def play_episodes(task: Task, agent: Agent, words: Array, horizon: Array, episodes: int, greedy: bool) -> Any:
    """The `Evaluation`, and whether every episode ended."""
    endless = task.time_limit == "none"
    limit = horizon if endless else max(task.longest_episode or 0, LONGEST_UNLIMITED_EPISODE)

    def episode(key: Array) -> Any:
        def step(carry: Any) -> Any:
            time, running, total, length, memory, position = carry
            transition, memory, position = play(
                task, agent, memory, position, jax.random.fold_in(key, time + 1), greedy
            )
            total, length = total + jnp.where(running, transition.reward, 0.0), length + running
            running &= endless | ~(transition.terminated | transition.truncated)
            return time + 1, running, total, length, memory, position

        start = 0, True, 0.0, 0, agent.initial_memory(), task.reset(jax.random.fold_in(key, 0))
        _, running, total, length, *_ = jax.lax.while_loop(
            lambda c: (c[0] < limit) & largest(c[1]), step, start
        )
        return (
            (total / horizon if endless else jnp.where(running, jnp.nan, total)),
            length,
            endless | ~running,
        )

    keys = jax.random.split(fast_key(words, _FOR_EVALUATION), episodes)
    returns, lengths, finished = chunked_map(episode, keys, agent.model)
    return Evaluation(returns, lengths), finished.all()
