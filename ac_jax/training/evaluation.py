"""Scoring an agent, with no learning."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ac_jax.backend.chunks import chunked_map
from ac_jax.backend.keys import checked_key_data, fast_key
from ac_jax.backend.loops import largest
from ac_jax.backend.programs import Program, is_traced
from ac_jax.core.statistics import compensated_sum
from ac_jax.envs.environment import Environment
from ac_jax.envs.params import NO_LIMIT
from ac_jax.errors import ConfigError, TrainingError
from ac_jax.models.agent import Agent
from ac_jax.settings import Count, validated
from ac_jax.training import faults
from ac_jax.training.acting import play
from ac_jax.training.config import Config

HORIZON = 10_000
LONGEST_UNLIMITED_EPISODE = 100_000
UNFINISHED = -1  # beside the causes of `faults`
_AT_ONCE_ON_HOST = 16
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

    An episode that meets a NaN or never ends raises `TrainingError`; under a transformation it returns NaN.

    Args:
        config: Gives the environment and its params.
        agent: A result's agent.
        key: One JAX key.
        episodes: How many episodes, or on a task that never ends how many separate stretches.
        greedy: Take the most likely action in place of a sampled one.
        horizon: The steps in each stretch of a task that never ends.
    """
    environment, key_data = environment_for(config, agent), checked_key_data(key)
    episodes, horizon = validated("episodes", Count, episodes), validated("horizon", Count, horizon)
    for name, count in (("episodes", episodes), ("horizon", horizon)):
        if isinstance(count, int) and count > NO_LIMIT:
            raise ConfigError(f"{name}={count:,} is past the limit, {NO_LIMIT:,}")
    evaluation, cause = played(
        environment, agent, key_data, horizon, episodes, validated("greedy", bool, greedy)
    )
    if not isinstance(cause, jax.core.Tracer) and int(cause):
        raise TrainingError(f"in evaluation, {describe(int(cause), environment)}")
    return evaluation


def played(
    environment: Environment, agent: Agent, key_data: Array, horizon: Any, episodes: int, greedy: bool
) -> Any:
    """`play_episodes`, compiled."""
    program = Program(
        play_episodes, (("episodes", episodes), ("greedy", greedy)), too_large="play fewer episodes"
    )
    if not environment.on_host:
        return program(environment, agent, key_data, horizon)
    require_direct_call((environment, agent, key_data, horizon))
    with environment.running(min(episodes, _AT_ONCE_ON_HOST)):
        return jax.block_until_ready(program(environment, agent, key_data, horizon))


def require_direct_call(arguments: Any) -> None:
    """For an environment on the host."""
    if is_traced(arguments):
        raise ConfigError(
            "a Gymnasium environment steps outside JAX, so it cannot go under jit or vmap: "
            "call this directly, or use sweep, which runs its seeds in turn"
        )


def describe(cause: int, environment: Environment) -> str:
    """Why an evaluation gave no return."""
    if cause == UNFINISHED:
        advice = "if the task never ends, set time_limit='none'"
        return f"an episode had not ended after {_patience(environment):,} steps; {advice}"
    return "the agent's policy is NaN or infinite" if cause == faults.POLICY else faults.CAUSES[cause]


def environment_for(config: Config, agent: Agent) -> Environment:
    """The config's task, if this one agent can act in it."""
    if not isinstance(config, Config) or not isinstance(agent, Agent):
        raise ConfigError(
            f"expected a Config and result.agent, not {type(config).__name__} and {type(agent).__name__}"
        )
    if jnp.ndim(agent.average_reward):
        raise ConfigError("this is a stack of agents: map over it with jax.vmap")
    environment = config.plan().environment
    if not agent.fits(*environment.spaces):
        raise ConfigError("this agent was trained on other observation or action spaces than the config's")
    return environment


def play_episodes(
    environment: Environment, agent: Agent, key_data: Array, horizon: Any, episodes: int, greedy: bool
) -> Any:
    """The `Evaluation`, and the cause of a fault in any episode, or 0."""
    endless = environment.time_limit == "none"
    limit, agent = horizon if endless else _patience(environment), agent.acting_in(environment)

    def episode(key: Array) -> Any:
        def step(carry: Any) -> Any:
            time, running, total, length, cause, memory, position = carry
            seen = position.observation
            transition, memory, position = play(
                environment, agent, memory, position, jax.random.fold_in(key, time + 1), greedy
            )
            symptoms = {
                faults.OBSERVATION: faults.nan_unless_finite(seen),
                faults.REWARD: 0 * transition.reward,
            }
            cause = jnp.where(
                running, faults.first_cause(symptoms | faults.outside(agent.observations, seen)), cause
            )
            total, length = (
                compensated_sum(total[0], total[1], jnp.where(running, transition.reward, 0.0)),
                length + running,
            )
            running &= (cause == 0) & (endless | ~transition.ended)
            return time + 1, running, total, length, cause, memory, position

        start = (
            0,
            True,
            (0.0, 0.0),
            0,
            0,
            agent.initial_memory(),
            environment.reset(jax.random.fold_in(key, 0)),
        )
        _, running, (total, _), length, cause, *_ = jax.lax.while_loop(
            lambda c: (c[0] < limit) & largest(c[1]), step, start
        )
        return (
            (total / horizon, length, cause)
            if endless
            else (total, length, jnp.where(running, UNFINISHED, cause))
        )

    keys = jax.random.split(fast_key(key_data, _FOR_EVALUATION), episodes)
    if environment.on_host:  # one group after another, the last filled up with repeats
        width = min(episodes, _AT_ONCE_ON_HOST)
        groups = keys[np.resize(np.arange(episodes), (math.ceil(episodes / width), width))]
        returns, lengths, causes = (x.ravel()[:episodes] for x in jax.lax.map(jax.vmap(episode), groups))
    else:
        returns, lengths, causes = chunked_map(episode, keys, agent.model.arithmetic)
    causes = jnp.where(faults.nan_unless_finite(agent.params.actor) != 0, faults.POLICY, causes)
    return Evaluation(jnp.where(causes == 0, returns, jnp.nan), lengths), causes[jnp.argmax(causes != 0)]


def _patience(environment: Environment) -> int:
    return max(environment.longest_episode or 0, LONGEST_UNLIMITED_EPISODE)
