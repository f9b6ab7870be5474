"""The access-control queuing task: Sutton & Barto, example 10.2."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from gymnax.environments import spaces
from jax import Array

from ac_jax.envs.textbook.base import ContinuingEnvironment

SERVERS = 10
PRIORITIES = 4


class Params(struct.PyTreeNode):
    """Each busy server frees with probability `release` on each step."""

    release: float = 0.06


class AccessControl(ContinuingEnvironment):
    """Reject (0) or accept (1) a customer who pays 1, 2, 4 or 8 for a server, if one is free.

    State and observation are one integer: 4 × free servers + log₂ of the customer's payment.
    """

    choices = 2

    @property
    def default_params(self) -> Params:
        """The book's values."""
        return Params()

    def reset_env(self, key: Array, params: Params) -> tuple[Array, Array]:
        """All servers are free."""
        state = _next_customer(key, SERVERS)
        return state, state

    def step_env(self, key: Array, state: Array, action: Array, params: Params) -> tuple[Any, ...]:
        """The server just taken may free at once."""
        release_key, customer_key = jax.random.split(key)
        free, priority = jnp.divmod(state, PRIORITIES)
        accepted = (action == 1) & (free > 0)
        free -= accepted
        busy = jnp.arange(SERVERS) >= free
        free += (busy & jax.random.bernoulli(release_key, params.release, (SERVERS,))).sum()
        state = _next_customer(customer_key, free)
        return state, state, jnp.where(accepted, 1 << priority, 0.0), jnp.asarray(False), {}

    def observation_space(self, params: Params) -> spaces.Discrete:
        """The 44 states."""
        return spaces.Discrete((SERVERS + 1) * PRIORITIES)


def _next_customer(key: Array, free: Array | int) -> Array:
    return free * PRIORITIES + (jax.random.bits(key) % PRIORITIES).astype(int)
