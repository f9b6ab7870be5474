"""Jumanji. Most of its tasks report their time limit as termination."""

import copy
from collections.abc import Iterable
from typing import Any

import numpy as np
from gymnasium import spaces
from jax import Array

from ac_jax.envs.adapters.raw import Limit, Moved, RawTask
from ac_jax.envs.params import NO_LIMIT
from ac_jax.errors import ConfigError


class Task(RawTask):
    """An ending counts as termination only if it would also have come under a later limit."""

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        if env.reward_spec.shape:
            raise ConfigError(
                f"{type(env).__name__} has several agents, each with its own reward, and ac_jax trains one"
            )
        self.default_params = Limit(int(getattr(env, "time_limit", NO_LIMIT)))
        self._actions = _space(env.action_spec)

    @staticmethod
    def ids() -> Iterable[str]:
        import jumanji

        return sorted(jumanji.registered_environments())

    @staticmethod
    def make(name: str, **options: Any) -> Any:
        import jumanji

        return jumanji.make(name, **options)

    def start(self, key: Array, params: Any) -> tuple[Any, Any]:
        state, first = _limited(self.env, self.limit(params)).reset(key)
        return first.observation, state

    def move(self, key: Array, state: Any, action: Any, params: Any) -> Moved:
        action, limit = action.astype(self.env.action_spec.dtype), self.limit(params)
        later, now = _limited(self.env, limit).step(copy.copy(state), action)
        timed = hasattr(self.env, "time_limit") and limit < NO_LIMIT
        untimed = _limited(self.env, limit + 1).step(copy.copy(state), action)[1] if timed else now
        terminated = now.last() & untimed.last() & (untimed.discount == 0)
        return Moved(now.observation, later, now.reward, terminated, now.last(), now.extras or {})

    def action_space(self, params: Any) -> Any:
        return self._actions


def _space(spec: Any) -> Any:
    low, high = (np.broadcast_to(side, spec.shape) for side in (spec.minimum, spec.maximum))
    if np.issubdtype(spec.dtype, np.floating):
        return spaces.Box(low, high)
    start, count = low.astype(int), high.astype(int) - low + 1
    return (
        spaces.MultiDiscrete(count, start=start)
        if spec.shape
        else spaces.Discrete(int(count), start=int(start))
    )


def _limited(env: Any, limit: int) -> Any:
    """A copy with another limit, under any wrappers too."""
    copied = object.__new__(type(env))
    vars(copied).update(vars(env))
    if "_env" in vars(env):
        copied._env = _limited(env._env, limit)
    elif "time_limit" in vars(env):
        copied.time_limit = limit
    return copied
