"""The distribution over actions in one state."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array


class Softmax(NamedTuple):
    """π(a) = exp h(a) / Σ exp h(b), over the last axis (Sutton & Barto, eq. 13.2).

    Preferences of shape (k, n) are k independent choices made at once.
    """

    preferences: Array

    @property
    def probabilities(self) -> Array:
        """π(a) for every action."""
        return jnp.exp(_log_softmax(self.preferences))

    def log_prob(self, action: Array) -> Array:
        """ln π(action)."""
        taken = jnp.arange(self.preferences.shape[-1]) == jnp.expand_dims(action, -1)
        return jnp.where(taken, _log_softmax(self.preferences), 0.0).sum()

    def entropy(self) -> Array:
        """−Σ π ln π, in nats."""
        logs = _log_softmax(self.preferences)
        return -(_apart(jnp.exp, logs) * logs).sum()

    def sample(self, key: Array) -> Array:
        """The action whose preference is largest after adding Gumbel noise."""
        noise = jax.lax.optimization_barrier(jax.random.gumbel(key, self.preferences.shape))
        return jnp.argmax(self.preferences + noise, axis=-1)

    def mode(self) -> Array:
        """The most likely action."""
        return jnp.argmax(self.preferences, axis=-1)


@jax.custom_jvp
def _log_softmax(preferences: Array) -> Array:
    shifted = preferences - _apart(lambda x: x.max(axis=-1), preferences)[..., None]
    return shifted - _apart(jnp.log, _apart(jnp.exp, shifted).sum(axis=-1))[..., None]


@_log_softmax.defjvp
def _log_softmax_change(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    """∇ln π(a) = ∇h(a) − Σ π(b) ∇h(b)."""
    logs = _log_softmax(*primals)
    return logs, tangents[0] - (_apart(jnp.exp, logs) * tangents[0]).sum(axis=-1, keepdims=True)


def _apart(function: Callable, array: Array) -> Array:
    """Fused into a loop over a few actions, a costly function would not be vectorised along the batch."""
    return jax.lax.optimization_barrier(function(jax.lax.optimization_barrier(array)))


class Gaussian(NamedTuple):
    """Independent normal distributions, one per action dimension (Sutton & Barto, eq. 13.19)."""

    mean: Array
    log_std: Array

    def log_prob(self, action: Array) -> Array:
        """ln π(action), a density."""
        standardized = (action - self.mean) * jnp.exp(-self.log_std)
        return (-0.5 * standardized**2 - self.log_std - 0.5 * math.log(2 * math.pi)).sum()

    def entropy(self) -> Array:
        """The differential entropy, in nats."""
        return (self.log_std + 0.5 * math.log(2 * math.pi * math.e)).sum()

    def sample(self, key: Array) -> Array:
        """An unclipped action."""
        return self.mean + jnp.exp(self.log_std) * jax.random.normal(key, jnp.shape(self.mean))

    def mode(self) -> Array:
        """The most likely action."""
        return self.mean


Policy = Softmax | Gaussian
