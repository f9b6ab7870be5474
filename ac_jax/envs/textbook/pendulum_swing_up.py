"""The pendulum of the University of Alberta's course on function approximation."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from flax import struct
from gymnax.environments import spaces
from jax import Array

from ac_jax.envs.textbook.base import ContinuingEnvironment

TOP_SPEED = 2 * math.pi


class Params(struct.PyTreeNode):
    """ω changes by `time_step` (torque + `gravity` sin β) each step."""

    gravity: float = 4.9
    time_step: float = 0.05


class PendulumSwingUp(ContinuingEnvironment):
    """Swing up and balance, with a torque of −1, 0 or 1 that is too weak to lift the pendulum.

    State and observation are (β, ω), with β measured from upright. The reward is −|β|.
    """

    choices = 3

    @property
    def default_params(self) -> Params:
        """The course's values."""
        return Params()

    def reset_env(self, key: Array, params: Params) -> tuple[Array, Array]:
        """Hanging at rest."""
        resting = jnp.array([-math.pi, 0.0])
        return resting, resting

    def step_env(self, key: Array, state: Array, action: Array, params: Params) -> tuple[Any, ...]:
        """Spinning too fast puts the pendulum back at rest, as an ordinary transition."""
        angle, speed = state
        speed += params.time_step * (action - 1 + params.gravity * jnp.sin(angle))
        angle += params.time_step * speed
        angle -= 2 * math.pi * jnp.floor((angle + math.pi) / (2 * math.pi))
        state = jnp.where(
            jnp.abs(speed) > TOP_SPEED, self.reset_env(key, params)[1], jnp.stack([angle, speed])
        )
        return state, state, -jnp.abs(state[0]), jnp.asarray(False), {}

    def observation_space(self, params: Params) -> spaces.Box:
        """(β, ω)."""
        high = np.array([math.pi, TOP_SPEED], np.float32)
        return spaces.Box(-high, high, (2,))
