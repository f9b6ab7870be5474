"""navix. Left to itself, it would spend the step after an ending on the reset."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from gymnasium import spaces
from jax import Array

from ac_jax.envs.adapters.raw import Limit, Moved, RawTask


class Task(RawTask):
    """Category codes reach the model one-hot, and pixels as numbers."""

    clock = "t"

    def __init__(self, env: Any) -> None:
        super().__init__(env.replace(disable_autoreset=True))
        self.default_params = Limit(env.max_steps)
        self._codes = int(np.max(env.observation_space.maximum)) + 1
        self._actions = int(env.action_space.n)

    @staticmethod
    def ids() -> Iterable[str]:
        import navix

        return navix.registry()

    @staticmethod
    def make(name: str, **options: Any) -> Any:
        import navix

        return navix.make(name, **options)

    def start(self, key: Array, params: Any) -> tuple[Any, Any]:
        first = self.env.reset(key)
        return first.observation, first

    def move(self, key: Array, state: Any, action: Any, params: Any) -> Moved:
        now = self.env.replace(max_steps=self.limit(params))._step(state, action)
        return Moved(now.observation, now, now.reward, now.is_termination(), info=now.info)

    def observation_space(self, params: Any) -> Any:
        coded = hasattr(type(self.env.observation_space), "n") and self._codes < 256
        return spaces.Discrete(self._codes) if coded else super().observation_space(params)

    def action_space(self, params: Any) -> Any:
        return spaces.Discrete(self._actions)
