"""Acting: one environment's steps, in training and in evaluation."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from ac_jax.algorithms import Experience, Learner
from ac_jax.backend import loops, tuning
from ac_jax.core.statistics import compensated_sum
from ac_jax.envs.environment import Environment, Position
from ac_jax.models.agent import Agent, Pair
from ac_jax.training.exploring import Lull
from ac_jax.training.plan import Plan


class Episode(NamedTuple):
    """One environment, and the agent's progress through its present episode."""

    position: Position
    memory: Pair
    time: Array
    episode_return: Array
    return_residual: Array  # what rounding has taken from the episode's return
    discounted_return: Array  # the reward scale is the root mean square of these
    action: Array | None  # the next one, if the method chooses ahead
    lull: Lull | None  # it goes on from one episode to the next


class Notes(NamedTuple):
    """What the metrics and the reward scale need from a step, beside its `Experience`."""

    episode_return: Array
    discounted_return: Array
    entropy: Array
    wrong_successor: Array | None
    recorded: list[Array]


def new_episode(plan: Plan, agent: Agent, position: Position, key: Array) -> Episode:
    """Before its first step."""
    zero, action = jnp.zeros(()), plan.algorithm.choose_ahead(agent, position.observation, key)
    return Episode(
        position,
        agent.initial_memory(),
        jnp.int32(0),
        zero,
        zero,
        zero,
        action,
        Lull.none() if plan.holds_noise else None,
    )


def roll_out(
    plan: Plan, learner: Learner, episode: Episode, key: Array
) -> tuple[Episode, tuple[Experience, Notes]]:
    """Take the steps that one update needs."""
    agent, algorithm, collection = learner.agent, plan.algorithm, plan.collection

    def step(episode: Episode, key: Array) -> tuple[Episode, tuple[Experience, Notes]]:
        action_key, lull = jax.random.fold_in(key, 0), episode.lull
        action_key = action_key if lull is None else lull.action_key(action_key)

        def choose(policy: Any) -> Array:
            return algorithm.choose(learner, policy, episode.action, action_key)

        policy, action, memory, transition, position = _act(
            plan.environment, agent, episode.memory, episode.position, choose, key
        )
        ahead_key = jax.random.fold_in(key, 0)
        experience = Experience(
            observation=episode.position.observation,
            action=action,
            raw_reward=transition.reward,
            reward=transition.reward,  # scaled once the statistics have seen it
            next_observation=transition.next_observation,
            terminated=transition.terminated,
            truncated=transition.truncated,
            time=episode.time,
            log_prob=policy.log_prob(action),
            memory=episode.memory,
            next_memory=memory,
            next_action=algorithm.choose_ahead(agent, transition.next_observation, ahead_key),
            valid=jnp.asarray(True),
        )
        total, residual = compensated_sum(episode.episode_return, episode.return_residual, transition.reward)
        discounted = algorithm.return_discount * episode.discounted_return + transition.reward
        going_on = Episode(
            position, memory, episode.time + 1, total, residual, discounted, experience.next_action, None
        )
        recorded = [transition.info[name] for name in plan.environment.record]
        notes = Notes(total, discounted, policy.entropy(), transition.wrong_successor, recorded)
        fresh = new_episode(plan, agent, position, ahead_key)._replace(lull=None)
        later = loops.select(transition.ended, fresh, going_on)
        return later._replace(lull=lull and lull.after(transition, action_key)), (experience, notes)

    is_last = collection.is_last
    return loops.recorded(
        step, episode, key, collection.length, is_last and (lambda record: is_last(record[0]))
    )


def play(
    environment: Environment, agent: Agent, memory: Any, position: Position, key: Array, greedy: bool
) -> Any:
    """One step with no learning: the transition, and the next memory and position."""

    def choose(policy: Any) -> Array:
        return policy.mode() if greedy else policy.sample(jax.random.fold_in(key, 0))

    *_, memory, transition, position = _act(environment, agent, memory, position, choose, key)
    return transition, loops.select(transition.ended, agent.initial_memory(), memory), position


def _act(
    environment: Environment, agent: Agent, memory: Any, position: Position, choose: Callable, key: Array
) -> Any:
    """A ∼ π(·|S, θ). Take action A, observe S′ and R."""
    memory, policy = agent.perceive(memory, position.observation)
    action = choose(policy)
    step = tuning.sines_and_flags_once(environment.step)
    transition, position = step(
        jax.random.fold_in(key, 1), position.state, agent.actions.for_environment(action)
    )
    return policy, action, memory, transition._replace(reward=tuning.fence(transition.reward)), position
