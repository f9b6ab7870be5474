"""The short corridor with switched actions: Sutton & Barto, example 13.1."""

from typing import Any

import jax.numpy as jnp
from flax import struct
from gymnax.environments import spaces
from jax import Array

from ac_jax.envs.textbook.base import TextbookEnvironment

SWITCHED_CELL, GOAL = 1, 3


class Params(struct.PyTreeNode):
    """The cap keeps a nearly deterministic policy from running for ever."""

    max_steps_in_episode: int = 1000


class State(struct.PyTreeNode):
    """The cell, which the agent cannot see."""

    cell: Array
    time: Array


class ShortCorridor(TextbookEnvironment):
    """Go left (0) or right (1) through three cells that look alike; the second swaps the actions.

    Each step costs 1. The best policy goes right with probability 2 − √2, and is worth −11.657.
    """

    choices = 2

    @property
    def default_params(self) -> Params:
        """A cap of 1,000 steps."""
        return Params()

    def reset_env(self, key: Array, params: Params) -> tuple[Array, State]:
        """In the first cell."""
        return jnp.int32(0), State(cell=jnp.int32(0), time=jnp.int32(0))

    def step_env(self, key: Array, state: State, action: Array, params: Params) -> tuple[Any, ...]:
        """Going left in the first cell does nothing."""
        move = jnp.where((action == 1) != (state.cell == SWITCHED_CELL), 1, -1)
        state = State(cell=jnp.maximum(state.cell + move, 0), time=state.time + 1)
        return jnp.int32(0), state, jnp.float32(-1), state.cell == GOAL, {}

    def observation_space(self, params: Params) -> spaces.Discrete:
        """A single observation."""
        return spaces.Discrete(1)
