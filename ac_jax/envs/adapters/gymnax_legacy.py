"""Environments written for gymnax 0.0.x. They inherit today's `step`, which misreads them."""

import copy
import dataclasses
import inspect
from typing import Any

import jax.numpy as jnp
from gymnax.environments.environment import Environment, EnvParams
from jax import Array

from ac_jax.envs.adapters import gymnax_contract as contract
from ac_jax.envs.adapters.raw import Moved, RawTask
from ac_jax.envs.params import NO_LIMIT, TIME_LIMIT_FIELD, fields_of
from ac_jax.errors import ConfigError

_LIMIT_FIELDS = (TIME_LIMIT_FIELD, "max_steps", "max_episode_steps", "max_timesteps", "episode_length")


class Task(RawTask):
    """Made of `reset_env` and `step_env`. An ending that a later limit would put off is no termination."""

    costly_start = False

    def __init__(self, env: Any) -> None:
        super().__init__(copy.copy(env))
        if type(env).is_terminal is not Environment.is_terminal:  # the inherited `discount` asks the new name
            self.env.is_terminated = self.env.is_terminal
        with contract.blaming(env, "default_params"):
            self.default_params = env.default_params() if callable(env.default_params) else env.default_params

    def start(self, key: Array, params: Any) -> tuple[Any, Any]:
        return self.env.reset_env(key, params)

    def move(self, key: Array, state: Any, action: Any, params: Any) -> Moved:
        observation, later, reward, done, info = self.env.step_env(key, state, action, params)
        terminated, name = jnp.asarray(done, bool), _limit_field(params)
        if name and (limit := self.limit(params)) < NO_LIMIT:
            untimed = type(params)(**(fields_of(params) or {}) | {name: limit + 1})
            terminated &= jnp.asarray(self.env.step_env(key, state, action, untimed)[3], bool)
        return Moved(observation, later, reward, terminated, done, info)

    def limit(self, params: Any) -> Any:
        name = _limit_field(params)
        return name and (fields_of(params) or {})[name]

    def observation_space(self, params: Any) -> Any:
        return self.env.observation_space(params)

    def action_space(self, params: Any) -> Any:
        return self.env.action_space(params)


def is_legacy(env: Any) -> bool:
    """Whether the inherited `step` would fail on this environment, or cut it off after every step."""
    if (
        not isinstance(env, Environment)
        or inspect.getattr_static(env, "step") is not vars(Environment)["step"]
    ):
        return False
    if callable(env.default_params):
        return True
    if _inherits_limit(env.default_params) and type(env).is_truncated is Environment.is_truncated:
        return True
    try:
        contract.interface_of(env, env.default_params)
    except ConfigError as error:
        cause = error.__cause__
        missing = isinstance(cause, AttributeError) and cause.name in ("time", TIME_LIMIT_FIELD)
        return missing or isinstance(cause, NotImplementedError)
    return False


def _inherits_limit(params: Any) -> bool:
    """gymnax's base params give a limit of 1, which a subclass that never names it did not ask for."""
    if not isinstance(params, EnvParams) or type(params) is EnvParams:
        return False
    own, base = (
        next(field for field in dataclasses.fields(kind) if field.name == TIME_LIMIT_FIELD)
        for kind in (params, EnvParams)
    )
    return own is base and params.max_steps_in_episode == base.default


def _limit_field(params: Any) -> str | None:
    fields = fields_of(params) or {}
    names = (name for name in _LIMIT_FIELDS[_inherits_limit(params) :] if isinstance(fields.get(name), int))
    return next(names, None)
