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
from ac_jax.backend.programs import Form
from ac_jax.envs import registry, spaces
from ac_jax.envs.adapters import gymnax_contract as contract
from ac_jax.envs.adapters.raw import RawTask
from ac_jax.envs.environment import Environment, Position, TimeLimit, Transition
from ac_jax.envs.params import NO_LIMIT, TIME_LIMIT_FIELD, limit_of, override, with_limit
from ac_jax.errors import ConfigError, unknown


class Gymnax(Environment):
    """An environment with gymnax's interface, and its params."""

    opaque = ("env",)

    _: KW_ONLY
    env: Any
    params: Any
    interface: Any

    @classmethod
    def create(cls, env: Any, params: Any, time_limit: TimeLimit | None, record: tuple[str, ...]) -> "Gymnax":
        """From an object with gymnax's interface."""
        params = env.default_params if params is None else params
        limit = limit_of(params)
        if isinstance(limit, float | np.generic | np.ndarray | Array) and not np.ndim(limit):
            params = override(params, {TIME_LIMIT_FIELD: limit})  # as an int, which is static
        interface = contract.interface_of(env, params)
        if not (interface.tells_endings_apart or interface.limit_in_params) and time_limit in (
            None,
            "bootstrap",
        ):
            raise ConfigError(
                "this environment's five-value step merges termination with the time limit, and gives no "
                "info['final_observation'] to bootstrap from: "
                "set time_limit='terminal', or 'none' if it never ends"
            )
        if record and not interface.scalars:
            raise ConfigError(f"record={record}: this environment's info has no scalars")
        for name in set(record) - set(interface.scalars):
            raise unknown("info entry", name, interface.scalars)
        time_limit = time_limit or registry.usual_time_limit(env)
        if time_limit == "bootstrap" and not (interface.final_fits or interface.limit_in_params):
            raise ConfigError(
                "info['final_observation'] lacks the observation's shape: a wrapper must change both"
            )
        if time_limit == "none" and limit is not None:
            params = with_limit(params, NO_LIMIT)
        limit = env.limit(params) if isinstance(env, RawTask) else limit_of(params)
        return cls(
            env=env,
            params=params,
            interface=interface,
            observations=interface.observations,
            actions=interface.actions,
            time_limit=time_limit,
            longest_episode=limit if isinstance(limit, int) and limit < NO_LIMIT else None,
            record=record,
        )

    @property
    def costly_start(self) -> bool:
        """Whether a reset is worth leaving out while no episode ends."""
        return isinstance(self.env, RawTask) and self.env.costly_start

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
        return contract.as_taken(self.env, self.params)

    def bounds(self, space: Literal["observations", "actions"]) -> tuple[Array, Array]:
        declared = self.env.action_space if space == "actions" else self.env.observation_space
        with contract.blaming(self.env, f"{space[:-1]}_space"):
            return spaces.bounds(declared(self.env_params), getattr(self, space))

    def unread_params(self) -> frozenset[str]:
        with contextlib.suppress(ConfigError):  # its spaces cannot be made from traced params
            return _unread_params(Form(self))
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
        if interface.doubtful_final or (bootstraps and not interface.tells_endings_apart):
            if bootstraps and interface.limit_in_params:
                successor = select(ended & _ended(later()), successor, split(later().observation))
            elif bootstraps:
                differs = [(a != b).any() for a, b in zip(successor, position.observation, strict=True)]
                wrong_successor = ~ended & jnp.stack(differs).any()
            successor = select(ended, successor, position.observation)
        if interface.never_resets:
            position = select(ended, self.reset(jax.random.fold_in(key, 2**31 - 1)), position)

        reward = jnp.asarray(outcome.reward, np.float32).reshape(())
        info = {name: jnp.asarray(outcome.info[name], np.float32).reshape(()) for name in self.record}
        return Transition(reward, successor, terminated, ended & ~terminated, wrong_successor, info), position


def _flag(value: Any) -> Array:
    return jnp.asarray(value, bool).reshape(())


def _ended(outcome: contract.Outcome) -> Array:
    return _flag(outcome.terminated) | _flag(outcome.truncated)


@functools.lru_cache(256)
def _unread_params(form: Form) -> frozenset[str]:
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
