"""Brax. Its tasks have no time limit, and `done` is termination alone."""

import warnings
from collections.abc import Iterable
from typing import Any

import jax
from gymnasium import spaces
from jax import Array

from ac_jax.envs.adapters.raw import Limit, Moved, RawTask


class Task(RawTask):
    """Cut off after 1,000 steps, as Brax's own training is."""

    default_params = Limit(1000)

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        # Traced once. And `step` writes into the dicts of the state that it gets, of which this makes copies.
        self._reset, self._step = jax.jit(env.reset), jax.jit(env.step)

    @staticmethod
    def ids() -> Iterable[str]:
        from brax import envs

        return envs._envs

    @staticmethod
    def make(name: str, **options: Any) -> Any:
        from brax import envs

        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*not actively being maintained")  # the docs say so, once
            return envs.get_environment(name, **options)

    def start(self, key: Array, params: Any) -> tuple[Any, Any]:
        state = self._reset(key)
        return state.obs, state

    def move(self, key: Array, state: Any, action: Any, params: Any) -> Moved:
        state = self._step(state, action)
        return Moved(state.obs, state, state.reward, state.done, info=state.info | state.metrics)

    def action_space(self, params: Any) -> Any:
        return spaces.Box(-1.0, 1.0, (self.env.action_size,))  # a task with other ranges rescales to them
