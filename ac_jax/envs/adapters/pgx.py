"""pgx's games for one player."""

from collections.abc import Iterable
from typing import Any

import jax
from gymnasium import spaces
from jax import Array

from ac_jax.envs.adapters.raw import Moved, RawTask
from ac_jax.envs.spaces import MASK
from ac_jax.errors import ConfigError


class Task(RawTask):
    """An observation is a dict of the board and the legal actions."""

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        if env.num_players > 1:
            raise ConfigError(f"{env.id} has {env.num_players} players, and ac_jax trains one agent")

    @staticmethod
    def ids() -> Iterable[str]:
        import pgx

        return pgx.available_envs()

    @staticmethod
    def make(name: str, **options: Any) -> Any:
        import pgx

        return type(pgx.make(name))(**options) if options else pgx.make(name)

    def start(self, key: Array, params: Any) -> tuple[Any, Any]:
        state = self.env.init(key)
        return _observation(state), state

    def move(self, key: Array, state: Any, action: Any, params: Any) -> Moved:
        state = self.env.step(state, action, key)
        return Moved(_observation(state), state, state.rewards[0], state.terminated, state.truncated)

    def action_space(self, params: Any) -> Any:
        return spaces.Discrete(jax.eval_shape(self.env.init, jax.random.PRNGKey(0)).legal_action_mask.size)


def _observation(state: Any) -> dict[str, Array]:
    return {"observation": state.observation, MASK: state.legal_action_mask}
