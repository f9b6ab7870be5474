"""The adapter: any gymnax-style environment, with its params, behind one interface."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ac_jax.backend.carrying import as_given, carried
from ac_jax.backend.dataflow import Graph
from ac_jax.core.fusion import apart, without_repeats
from ac_jax.core.random import fast_key
from ac_jax.envs import contract, registry, spaces
from ac_jax.envs.params import NO_LIMIT, TIME_LIMIT_FIELD, limit_of, override, with_limit
from ac_jax.envs.registry import TimeLimit
from ac_jax.errors import ConfigError
from ac_jax.settings import Settings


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
    wrong_final: Array | None  # where that can happen: `final_observation` is not the observation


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
        env = contract.checked_environment(env)
        params = env.default_params if params is None else params
        if isinstance(limit := limit_of(params), float | np.generic | np.ndarray | Array) and not np.ndim(
            limit
        ):  # an int is static
            params = override(params, {TIME_LIMIT_FIELD: limit})
        interface = _interface(_Form(cls(env, params, None, None)))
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
        if time_limit == "none" and limit is not None:
            params = with_limit(params, NO_LIMIT)
        return cls(env, params, time_limit, interface)

    @property
    def env_params(self) -> Any:
        """The params as the environment takes them: some need their limit as a float."""
        limit = limit_of(self.params)
        as_float = isinstance(limit, int) and isinstance(limit_of(self.env.default_params), float)
        return with_limit(self.params, float(limit)) if as_float else self.params

    @property
    def longest_episode(self) -> int | None:
        """The time limit, if the params state one."""
        limit = limit_of(self.params)
        return limit if isinstance(limit, int) and limit < NO_LIMIT else None

    def observation_bounds(self) -> tuple[Array, Array]:
        """As declared, flattened."""
        return spaces.bounds(self.env.observation_space(self.env_params), self.interface.observations)

    def action_bounds(self) -> tuple[Array, Array]:
        """As declared, flattened."""
        return spaces.bounds(self.env.action_space(self.env_params), self.interface.actions)

    def unread_params(self) -> frozenset[str]:
        """The dotted names of the float params that change nothing."""
        return _unread_params(_Form(self))

    def reset(self, key: Array) -> Position:
        """Start an episode."""
        observation, state = self.env.reset(self.interface.key(key), self.env_params)
        return Position(self.interface.observations.split(observation), carried(state))

    def step(self, key: Array, state: Any, action: Any) -> tuple[Transition, Position]:
        """Take an action. After an ending, the position belongs to the next episode."""
        return without_repeats(lambda: self._step(key, state, action))

    def _step(self, key: Array, state: Any, action: Any) -> tuple[Transition, Position]:
        """As gymnax's contract has it, whether or not the environment keeps to that."""
        interface, split = self.interface, self.interface.observations.split
        step = functools.partial(contract.stepped, self.env, interface.key(key), as_given(state), action)
        outcome = step(self.env_params)
        terminated, truncated = _flag(outcome.terminated), _flag(outcome.truncated)
        ended, wrong_final = terminated | truncated, None
        position = Position(split(outcome.observation), carried(outcome.state))
        successor = (
            split(outcome.final_observation) if interface.tells_endings_apart else position.observation
        )

        if self.time_limit == "terminal":
            terminated = ended
        # The same step under a later limit shows what would have happened but for the limit.
        later = functools.cache(lambda: step(with_limit(self.env_params, limit_of(self.env_params) + 1)))
        bootstraps = self.time_limit == "bootstrap"
        if interface.limit_terminates and bootstraps:
            terminated &= _flag(later().terminated)
        if interface.doubtful_final:
            if bootstraps and (interface.limit_truncates or interface.limit_terminates):
                successor = _where(ended & _ended(later()), successor, split(later().observation))
            elif bootstraps:
                differs = [(a != b).any() for a, b in zip(successor, position.observation, strict=True)]
                wrong_final = ~ended & jnp.stack(differs).any()
            successor = _where(ended, successor, position.observation)
        if interface.never_resets:
            position = _where(ended, self.reset(jax.random.fold_in(key, 2**31 - 1)), position)

        reward = apart(jnp.asarray, jnp.asarray(outcome.reward, np.float32).reshape(()))  # many loops read it
        return Transition(reward, successor, terminated, ended & ~terminated, wrong_final), position


def _flag(value: Any) -> Array:
    return jnp.asarray(value, bool).reshape(())


def _ended(outcome: contract.Outcome) -> Array:
    return _flag(outcome.terminated) | _flag(outcome.truncated)


def _where(condition: Array, if_true: Any, if_false: Any) -> Any:
    return jax.tree.map(functools.partial(jnp.where, condition), if_true, if_false)


class _Form:
    """A task as a cache's key: equal for all params that differ only in floats, which change no form."""

    def __init__(self, task: Task) -> None:
        self._task, self._key = task, (jax.tree.structure(task), tuple(map(np.shape, jax.tree.leaves(task))))

    def take(self) -> Task:
        """The task, once: its params may be tracers, which a cache must not keep."""
        return vars(self).pop("_task")

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Form) and self._key == other._key


@functools.lru_cache(256)
def _interface(form: _Form) -> contract.Interface:
    task = form.take()
    return contract.inspect(task.env, task.env_params)


@functools.lru_cache(256)
def _unread_params(form: _Form) -> frozenset[str]:
    task = form.take()
    env, interface = task.env, task.interface

    def everything(task: Task, words: Array, state: Any, action: Any) -> Any:
        step = contract.whole_step(env, interface, words, state, action, task.env_params)
        spaces = (env.observation_space(task.env_params), env.action_space(task.env_params))
        declared = [[getattr(space, side, None) for side in ("low", "high")] for space in spaces]
        return step, task.reset(fast_key(words)), declared

    graph, inputs = Graph(), (task, *contract.example_inputs(env, interface, task.env_params))
    read = graph.sources(graph.outputs(everything, *inputs))
    return frozenset(
        jax.tree_util.keystr(path, simple=True, separator=".")
        for (path, node), value in zip(
            jax.tree.leaves_with_path(graph.inputs(inputs)[0].params),
            jax.tree.leaves(task.params),
            strict=True,
        )
        if isinstance(value, float | np.floating | np.ndarray | Array) and node not in read
    )
