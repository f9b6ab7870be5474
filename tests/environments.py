"""Small environments with known answers."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from gymnax.environments import environment, spaces

import ac_jax as ac


class MarkovParams(struct.PyTreeNode):
    transitions: Any  # [state, action, next state]
    rewards: Any  # [state, action]
    start: Any
    terminal: Any
    max_steps_in_episode: int = 10**9


@dataclasses.dataclass(frozen=True)
class Markov:
    """A finite MDP. It has gymnax's interface without its base class, and logs its first steps."""

    states: int
    actions: int
    logged: int = 1

    @property
    def default_params(self):
        shape = (self.states, self.actions)
        return MarkovParams(
            *(np.zeros(s, np.float32) for s in ((*shape, self.states), shape, shape[0], shape[0]))
        )

    def observation_space(self, params):
        return spaces.Discrete(self.states)

    def action_space(self, params):
        return spaces.Discrete(self.actions)

    def reset(self, key, params):
        cell = jax.random.categorical(key, jnp.log(params.start))
        return cell, {"cell": cell, "time": 0, "count": 0, "log": jnp.zeros((self.logged, 6))}

    def step(self, key, state, action, params):
        move_key, reset_key = jax.random.split(key)
        cell, time = state["cell"], state["time"] + 1
        successor = jax.random.categorical(move_key, jnp.log(jnp.asarray(params.transitions)[cell, action]))
        reward = jnp.asarray(params.rewards)[cell, action]
        terminated, truncated = (
            jnp.asarray(params.terminal)[successor] > 0,
            time >= params.max_steps_in_episode,
        )
        entry = jnp.array([cell, action, reward, successor, terminated, truncated], float)
        ended = terminated | truncated
        state = {
            "cell": jnp.where(ended, self.reset(reset_key, params)[0], successor),
            "time": jnp.where(ended, 0, time),
            "count": state["count"] + 1,
            "log": state["log"].at[state["count"]].set(entry, mode="drop"),
        }
        return state["cell"], state, reward, terminated, truncated, {"final_observation": successor}


def markov(transitions, rewards, start, terminal=(), limit=10**9, logged=1, **fields):
    """A tabular config. Transitions and rewards may leave out the action axis, giving two equal actions."""
    transitions, rewards = np.float32(transitions), np.float32(rewards)
    if transitions.ndim == 2:
        transitions, rewards = np.stack([transitions] * 2, axis=1), np.stack([rewards] * 2, axis=1)
    ends = np.isin(np.arange(len(rewards)), terminal).astype(np.float32)
    params = MarkovParams(transitions, rewards, np.float32(start), ends, limit)
    return ac.Config(
        Markov(*rewards.shape, logged), params, **{"model": ac.Tabular(), "num_envs": 1} | fields
    )


def random_mdp(seed, states=4, actions=3):
    generator = np.random.default_rng(seed)
    transitions = generator.dirichlet(np.ones(states), (states, actions))
    return transitions, generator.normal(1.0, 1.0, (states, actions)), np.full(states, 1 / states)


def log_of(result):
    """Each environment's steps, as (state, action, reward, successor, terminated, truncated)."""
    state = result.state.episodes.position.state
    return [np.asarray(log)[:count] for log, count in zip(state["log"], state["count"], strict=True)]


class UnitParams(struct.PyTreeNode):
    observation_unit: float = 1.0
    observation_offset: float = 0.0
    reward_unit: float = 1.0
    max_steps_in_episode: int = 30


class PointState(struct.PyTreeNode):
    position: Any
    goal: Any
    time: Any


class Seek(environment.Environment):
    """Walk along a line to a goal, in any units. Standing still earns about −20, and the best policy −2."""

    def __init__(self, continuous):
        self.continuous = continuous

    @property
    def default_params(self):
        return UnitParams()

    def reset_env(self, key, params):
        state = PointState(*jax.random.uniform(key, (2,), minval=-1), time=0)
        return self._observe(state, params), state

    def step_env(self, key, state, action, params):
        push = (action[0] - 150) / 50 if self.continuous else action - 1
        state = state.replace(position=jnp.clip(state.position + 0.15 * push, -2, 2), time=state.time + 1)
        reward = -jnp.abs(state.position - state.goal) * params.reward_unit
        return self._observe(state, params), state, reward, jnp.asarray(False), {}

    def _observe(self, state, params):
        return jnp.array([state.position + params.observation_offset, state.goal]) * params.observation_unit

    def observation_space(self, params):
        return spaces.Box(-np.inf, np.inf, (2,))

    def action_space(self, params):
        return spaces.Box(100.0, 200.0, (1,)) if self.continuous else spaces.Discrete(3)


seek = functools.cache(Seek)


class MatchState(struct.PyTreeNode):
    cue: Any
    time: Any


class MatchParams(struct.PyTreeNode):
    bonus: float = 0.0
    max_steps_in_episode: int = 4


class Match(environment.Environment):
    """Answer a cue of 0 or 1, through any kind of space. A right answer pays 1, so the best return is 4."""

    def __init__(self, observations="box", actions="discrete"):
        self.observations, self.actions = observations, actions

    @property
    def default_params(self):
        return MatchParams()

    def reset_env(self, key, params):
        cue = jax.random.bernoulli(key).astype(int)
        return self._observe(cue), MatchState(cue, 0)

    def step_env(self, key, state, action, params):
        if self.actions in ("box", "bounded"):
            right = (action[0] > 2) == state.cue
        elif self.actions == "several":
            right = (action[0] == state.cue) & (action[1] == 2 * state.cue)
        else:
            right = action == state.cue
        observation, fresh = self.reset_env(key, params)
        return observation, fresh.replace(time=state.time + 1), right + params.bonus, jnp.asarray(False), {}

    def _observe(self, cue):
        box, grid = jnp.array([cue, 1.0 - cue]), jnp.zeros((4, 4, 2)).at[1, 2, cue].set(1)
        return {"box": box, "discrete": cue, "dict": {"cue": cue, "rest": box}, "grid": grid}[
            self.observations
        ]

    def observation_space(self, params):
        box, discrete = spaces.Box(0.0, 1.0, (2,)), spaces.Discrete(2)
        both, grid = spaces.Dict({"rest": box, "cue": discrete}), spaces.Box(0.0, 1.0, (4, 4, 2))
        return {"box": box, "discrete": discrete, "dict": both, "grid": grid}[self.observations]

    def action_space(self, params):
        box = spaces.Box(np.array([1.0, -np.inf]), np.array([3.0, 0.5]), (2,))
        several = spaces.Tuple([spaces.Discrete(2), spaces.Discrete(3)])
        known = {"box": box, "bounded": spaces.Box(1.0, 3.0, (2,)), "several": several}
        return (known | {"discrete": spaces.Discrete(2)})[self.actions]


match = functools.cache(Match)


@dataclasses.dataclass(frozen=True)
class Echo:
    """Random features, and a reward of −(action − 1)². It logs its first steps, and never ends."""

    bound: float = np.inf
    logged: int = 20
    default_params = None

    def observation_space(self, params):
        return spaces.Box(-1.0, 1.0, (2,))

    def action_space(self, params):
        return spaces.Box(-self.bound, self.bound, (1,))

    def reset(self, key, params):
        features = jax.random.uniform(key, (2,), minval=-1)
        return features, {"features": features, "count": 0, "log": jnp.zeros((self.logged, 6))}

    def step(self, key, state, action, params):
        features, reward = self.reset(key, params)[0], -((action[0] - 1) ** 2)
        entry = jnp.concatenate([state["features"], action, reward[None], features])
        log = state["log"].at[state["count"]].set(entry, mode="drop")
        state = {"features": features, "count": state["count"] + 1, "log": log}
        return features, state, reward, False, False, {"final_observation": features}


class Changed:
    """Another environment, with `change(outcome of step)` applied."""

    def __init__(self, inner, change):
        self._inner, self._change = inner, change

    def __getattr__(self, name):
        return getattr(self._inner, name)

    def step(self, key, state, action, params):
        return self._change(key, *self._inner.step(key, state, action, params))
