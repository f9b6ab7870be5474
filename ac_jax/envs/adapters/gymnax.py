"""The adapter for gymnax, and for any object with its interface."""

import contextlib
import functools
from dataclasses import KW_ONLY
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ac_jax.backend.carrying import as_given, carried
from ac_jax.backend.dataflow import Graph
from ac_jax.backend.keys import fast_key
from ac_jax.backend.loops import select
from ac_jax.envs import registry, spaces
from ac_jax.envs.adapters import gymnax_contract as contract
from ac_jax.envs.environment import Environment, Position, TimeLimit, Transition
from ac_jax.envs.params import NO_LIMIT, TIME_LIMIT_FIELD, limit_of, override, with_limit
from ac_jax.errors import ConfigError


class Gymnax(Environment):
    """An environment with gymnax's interface, and its params."""

    opaque = ("env",)

    _: KW_ONLY
    env: Any
    params: Any
    interface: Any

    @classmethod
    def create(cls, env: Any, params: Any = None, time_limit: TimeLimit | None = None) -> "Gymnax":
        """From an id or an environment object."""
        env = contract.checked_environment(env)
        params = env.default_params if params is None else params
        limit = limit_of(params)
        if isinstance(limit, float | np.generic | np.ndarray | Array) and not np.ndim(limit):
            params = override(params, {TIME_LIMIT_FIELD: limit})  # as an int, which is static
        interface = _interface(_Form(contract.Subject(env, params)))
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
        if time_limit == "bootstrap" and not (interface.final_fits or interface.limit_in_params):
            raise ConfigError(
                "info['final_observation'] lacks the observation's shape: a wrapper must change both"
            )
        if time_limit == "none" and limit is not None:
            params = with_limit(params, NO_LIMIT)
        limit, spaces = (
            limit_of(params),
            {"observations": interface.observations, "actions": interface.actions},
        )
        longest = limit if isinstance(limit, int) and limit < NO_LIMIT else None
        return cls(
            env=env,
            params=params,
            interface=interface,
            time_limit=time_limit,
            longest_episode=longest,
            **spaces,
        )

    @property
    def source(self) -> Any:
        return self.env

    @property
    def always_terminates(self) -> bool:
        """A five-value step must call its endings terminal, though it may have none."""
        return self.time_limit == "terminal" and not self.interface.five_values

    @property
    def env_params(self) -> Any:
        """The params as the environment takes them."""
        return _as_taken(self.env, self.params)

    def bounds(self, space: Literal["observations", "actions"]) -> tuple[Array, Array]:
        declared = self.env.action_space if space == "actions" else self.env.observation_space
        with contract.blaming(self.env, f"{space[:-1]}_space"):
            return spaces.bounds(declared(self.env_params), getattr(self, space))

    def unread_params(self) -> frozenset[str]:
        with contextlib.suppress(ConfigError):  # its spaces cannot be made from traced params
            return _unread_params(_Form(self))
        return frozenset()

    def reset(self, key: Array) -> Position:
        observation, state = self.env.reset(self.interface.key(key), self.env_params)
        return Position(self.observations.split(observation), carried(state))

    def step(self, key: Array, state: Any, action: Any) -> tuple[Transition, Position]:
        """As gymnax's contract has it, whether or not the environment keeps to that."""
        interface, split = self.interface, self.observations.split
        step = functools.partial(contract.stepped, self.env, interface.key(key), as_given(state), action)
        outcome = step(self.env_params)
        terminated, truncated = _flag(outcome.terminated), _flag(outcome.truncated)
        ended, wrong_successor = terminated | truncated, None
        position = Position(split(outcome.observation), carried(outcome.state))
        successor = split(outcome.final_observation) if interface.final_fits else position.observation

        if self.time_limit == "terminal":
            terminated = ended
        # The same step under a later limit shows what would have happened but for the limit.
        later = functools.cache(lambda: step(with_limit(self.env_params, limit_of(self.env_params) + 1)))
        bootstraps = self.time_limit == "bootstrap"
        if interface.limit_terminates and bootstraps:
            terminated &= _flag(later().terminated)
        if interface.doubtful_final:
            if bootstraps and interface.limit_in_params:
                successor = select(ended & _ended(later()), successor, split(later().observation))
            elif bootstraps:
                differs = [(a != b).any() for a, b in zip(successor, position.observation, strict=True)]
                wrong_successor = ~ended & jnp.stack(differs).any()
            successor = select(ended, successor, position.observation)
        if interface.never_resets:
            position = select(ended, self.reset(jax.random.fold_in(key, 2**31 - 1)), position)

        reward = jnp.asarray(outcome.reward, np.float32).reshape(())
        return Transition(reward, successor, terminated, ended & ~terminated, wrong_successor), position


def _flag(value: Any) -> Array:
    return jnp.asarray(value, bool).reshape(())


def _ended(outcome: contract.Outcome) -> Array:
    return _flag(outcome.terminated) | _flag(outcome.truncated)


def _as_taken(env: Any, params: Any) -> Any:
    """Some environments need their limit as a float."""
    as_float = isinstance(limit_of(params), int) and isinstance(limit_of(env.default_params), float)
    return with_limit(params, float(limit_of(params))) if as_float else params


class _Form:
    """A pytree as a cache's key: equal for all that differ only in floats, which change no form."""

    def __init__(self, tree: Any) -> None:
        self._tree, self._key = tree, (jax.tree.structure(tree), tuple(map(np.shape, jax.tree.leaves(tree))))

    def take(self) -> Any:
        """The tree, once: it may hold tracers, which a cache must not keep."""
        return vars(self).pop("_tree")

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Form) and self._key == other._key


@functools.lru_cache(256)
def _interface(form: _Form) -> contract.Interface:
    subject = form.take()
    return contract.inspect(subject.env, _as_taken(subject.env, subject.params))


@functools.lru_cache(256)
def _unread_params(form: _Form) -> frozenset[str]:
    environment = form.take()
    env, interface = environment.env, environment.interface

    def everything(environment: Gymnax, key_data: Array, state: Any, action: Any) -> Any:
        step = contract.whole_step(env, interface, key_data, state, action, environment.env_params)
        boxes = [
            name
            for name in ("observations", "actions")
            if not any(x.categories for x in getattr(environment, name).parts)
        ]
        declared = [environment.bounds(name) for name in boxes]  # type: ignore[arg-type]
        return step, environment.reset(fast_key(key_data)), declared

    graph, inputs = Graph(), (environment, *contract.example_inputs(env, interface, environment.env_params))
    read = graph.sources(graph.outputs(everything, *inputs))
    return frozenset(
        jax.tree_util.keystr(path, simple=True, separator=".")
        for (path, node), value in zip(
            jax.tree.leaves_with_path(graph.inputs(inputs)[0].params),
            jax.tree.leaves(environment.params),
            strict=True,
        )
        if isinstance(value, float | np.floating | np.ndarray | Array) and node not in read
    )
