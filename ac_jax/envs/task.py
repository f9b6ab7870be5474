"""The adapter: any gymnax-style environment, with its params, behind one interface."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ac_jax.core.fusion import apart, without_repeats
from ac_jax.core.random import fast_key
from ac_jax.envs import registry, spaces
from ac_jax.envs.params import NO_LIMIT, TIME_LIMIT_FIELD, fields_of, override
from ac_jax.envs.registry import TimeLimit
from ac_jax.errors import ConfigError
from ac_jax.settings import Settings

_INTERFACE = ("reset", "step", "default_params", "observation_space", "action_space")
_FLAGS = {"terminated", "truncated", "final_observation"}


class Position(NamedTuple):
    """Where an environment stands. The observation is a list of its space's parts."""

    observation: list[Array]
    state: Any


class Transition(NamedTuple):
    """What an action led to. `next_observation` is the true successor, from before any reset."""

    reward: Array
    next_observation: list[Array]
    terminated: Array
    truncated: Array


@dataclasses.dataclass(frozen=True)
class Interface:
    """What tracing an environment once shows about it."""

    observations: spaces.Space
    actions: spaces.Space
    five_values: bool  # the older `step`, with one `done`
    tells_endings_apart: bool
    needs_threefry: bool


class Task(Settings):
    """An environment with its params, and the meaning of its time limit."""

    opaque = ("env",)

    env: Any
    params: Any
    time_limit: Any
    interface: Any

    @classmethod
    def create(cls, env: Any, params: Any = None, time_limit: TimeLimit | None = None) -> "Task":
        """From an id or an environment object."""
        env = checked_environment(env)
        params = env.default_params if params is None else params
        interface = _inspect(_Question(env, params))
        if interface.five_values and time_limit is None:
            raise ConfigError(
                "this environment's five-value step merges termination with the time limit: "
                "set time_limit='terminal', or 'none' if it never ends"
            )
        if time_limit == "bootstrap" and not interface.tells_endings_apart:
            raise ConfigError(
                "time_limit='bootstrap' needs info['final_observation'] and separate ending flags, "
                "which this environment's step lacks: set time_limit='terminal'"
            )
        time_limit = time_limit or registry.usual_time_limit(env)
        limit = (fields_of(params) or {}).get(TIME_LIMIT_FIELD)
        if limit is not None and (time_limit == "none" or isinstance(limit, float)):  # an int is static
            params = override(params, {TIME_LIMIT_FIELD: NO_LIMIT if time_limit == "none" else limit})
        return cls(env, params, time_limit, interface)

    @property
    def longest_episode(self) -> int | None:
        """The time limit, if the params state one."""
        limit = (fields_of(self.params) or {}).get(TIME_LIMIT_FIELD)
        return limit if isinstance(limit, int) and limit < NO_LIMIT else None

    def observation_bounds(self) -> tuple[Array, Array]:
        """As declared, flattened."""
        return spaces.bounds(self.env.observation_space(self.params), self.interface.observations)

    def action_bounds(self) -> tuple[Array, Array]:
        """As declared, flattened."""
        return spaces.bounds(self.env.action_space(self.params), self.interface.actions)

    def reset(self, key: Array) -> Position:
        """Start an episode."""
        observation, state = self.env.reset(self._key(key), self.params)
        return Position(self.interface.observations.split(observation), without_weak_types(state))

    def step(self, key: Array, state: Any, action: Any) -> tuple[Transition, Position]:
        """Take an action. After an ending, the position belongs to the next episode."""
        return without_repeats(lambda: self._step(key, state, action))

    def _step(self, key: Array, state: Any, action: Any) -> tuple[Transition, Position]:
        observation, state, reward, *flags, info = self.env.step(self._key(key), state, action, self.params)
        if not self.interface.tells_endings_apart:
            flags, info = [functools.reduce(jnp.logical_or, flags), False], {"final_observation": observation}
        elif self.interface.five_values:
            flags = [info["terminated"], info["truncated"]]
        terminated, truncated = (jnp.asarray(flag, bool).reshape(()) for flag in flags)
        if self.time_limit == "terminal":
            terminated |= truncated
        split = self.interface.observations.split
        reward = apart(jnp.asarray, jnp.asarray(reward, np.float32).reshape(()))  # many loops read it
        transition = Transition(reward, split(info["final_observation"]), terminated, truncated & ~terminated)
        return transition, Position(split(observation), without_weak_types(state))

    def _key(self, key: Array) -> Array:
        return jax.random.key_data(key) if self.interface.needs_threefry else key


def checked_environment(env: Any) -> Any:
    """The environment object for an id or an object, if it has gymnax's interface."""
    env = registry.make(env)
    if isinstance(env, type) or not all(hasattr(env, name) for name in _INTERFACE):
        raise ConfigError(f"env must be an id, or an object with {', '.join(_INTERFACE)}; got {env!r}")
    return env


def without_weak_types(tree: Any) -> Any:
    """A jitted function that is fed its own output would otherwise compile twice."""
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.result_type(leaf)), tree)


class _Question(Settings):
    """Equal for all params that differ only in floats, which cannot change an interface."""

    opaque = ("env",)

    env: Any
    params: Any


_INTERFACES: dict[Any, Interface] = {}


def _inspect(question: _Question) -> Interface:
    form = jax.tree.structure(question), tuple(map(np.shape, jax.tree.leaves(question)))
    if form not in _INTERFACES:
        try:
            _INTERFACES[form] = _trace(question.env, question.params, needs_threefry=False)
        except (NotImplementedError, TypeError):  # it draws from poisson, or handles raw keys
            _INTERFACES[form] = _trace(question.env, question.params, needs_threefry=True)
    return _INTERFACES[form]


def _trace(env: Any, params: Any, needs_threefry: bool) -> Interface:
    found = []

    def one_step(words: Array) -> None:
        key = words if needs_threefry else fast_key(words)
        observation, state = env.reset(key, params)
        if not needs_threefry and any(jnp.result_type(x) == key.dtype for x in jax.tree.leaves(state)):
            raise TypeError("a key kept in the state must be a raw one, which checkpoints can hold")
        observations = spaces.observation_space(env.observation_space(params), observation)
        actions = spaces.action_space(env.action_space(params))
        outcome = env.step(key, state, actions.join(actions.zeros()), params)
        five_values = len(outcome) == 5
        needed = _FLAGS if five_values else {"final_observation"}
        if not five_values and not needed <= set(outcome[-1]):
            raise ConfigError("a six-value step must put the true successor in info['final_observation']")
        found.append(
            Interface(observations, actions, five_values, needed <= set(outcome[-1]), needs_threefry)
        )

    jax.eval_shape(one_step, jax.ShapeDtypeStruct((2,), np.uint32))
    return found[0]
