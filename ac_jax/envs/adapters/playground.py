"""MuJoCo Playground, whose tasks step as Brax's do."""

from collections.abc import Iterable
from typing import Any

from ac_jax.envs.adapters import brax
from ac_jax.envs.adapters.raw import Limit


class Task(brax.Task):
    """Cut off at the `episode_length` of its config, which its own `step` ignores."""

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self.default_params = Limit(env.unwrapped._config.get("episode_length", 1000))

    @staticmethod
    def ids() -> Iterable[str]:
        from mujoco_playground import registry

        return registry.ALL_ENVS

    @staticmethod
    def make(name: str, **options: Any) -> Any:
        from mujoco_playground import registry

        # The default, "warp", is far slower on a CPU, and keeps state that has no axis under vmap.
        return registry.load(name, config_overrides={"impl": "jax"} | options)
