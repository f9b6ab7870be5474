"""From what a user names as `env` to an `Environment`. Each suite has a file here."""

from typing import Any

from ac_jax.envs.adapters.gymnax import Gymnax
from ac_jax.envs.adapters.gymnax_contract import checked_environment
from ac_jax.envs.environment import Environment, TimeLimit
from ac_jax.errors import ConfigError


def adapted(env: Any, params: Any = None, time_limit: TimeLimit | None = None) -> Environment:
    """From an id or an object, with its params and the meaning of its time limit."""
    if not isinstance(env, Environment):
        return Gymnax.create(env, params, time_limit)
    if params is not None or time_limit not in (None, env.time_limit):
        raise ConfigError(f"{type(env).__name__} has fields of its own in place of env_params and time_limit")
    return env


def default_params(env: Any) -> Any:
    """Of an id or an object."""
    return None if isinstance(env, Environment) else checked_environment(env).default_params
