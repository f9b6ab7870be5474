"""Craftax. Its `done` merges death with the time limit, and making a world costs many steps."""

from collections.abc import Iterable
from typing import Any

import jax
from jax import Array

from ac_jax.envs.adapters.raw import Moved, RawTask
from ac_jax.envs.params import NO_LIMIT


class Task(RawTask):
    """Its params are Craftax's own, with the limit in `max_timesteps`."""

    clock = "timestep"

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self.default_params = env.default_params
        self._reset, self._step = jax.jit(env.reset_env), jax.jit(env.step_env)  # traced once

    @staticmethod
    def ids() -> Iterable[str]:
        return [f"Craftax{game}-{view}-v1" for game in ("", "-Classic") for view in ("Symbolic", "Pixels")]

    @staticmethod
    def make(name: str, **options: Any) -> Any:
        from craftax.craftax_env import make_craftax_env_from_name

        env = make_craftax_env_from_name(name, auto_reset=False)
        return type(env)(env.static_env_params.replace(**options)) if options else env

    def start(self, key: Array, params: Any) -> tuple[Any, Any]:
        return self._reset(key, params)

    def move(self, key: Array, state: Any, action: Any, params: Any) -> Moved:
        observation, state, reward, _, info = self._step(key, state, action, params)
        died = self.env.is_terminal(state, params.replace(max_timesteps=NO_LIMIT))
        return Moved(observation, state, reward, died, info=info)

    def limit(self, params: Any) -> Any:
        return params.max_timesteps

    def observation_space(self, params: Any) -> Any:
        return self.env.observation_space(params)

    def action_space(self, params: Any) -> Any:
        return self.env.action_space(params)
