"""The distribution over actions in one state."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from ac_jax.core.fusion import apart


class Softmax(NamedTuple):
    """π(a) = exp h(a) / Σ exp h(b), over the last axis (Sutton & Barto, eq. 13.2).

    Preferences of shape (k, n) are k independent choices made at once. One of −∞ rules its action out.
    """

    preferences: Array

    @property
    def probabilities(self) -> Array:
        """π(a) for every action."""
        return _softmax(self.preferences)[0]

    def log_prob(self, action: Array) -> Array:
        """ln π(action)."""
        taken = jnp.arange(self.preferences.shape[-1]) == jnp.expand_dims(action, -1)
        return jnp.where(taken, _softmax(self.preferences)[1], 0.0).sum()

    def entropy(self) -> Array:
        """−Σ π ln π, in nats."""
        probabilities, logs = _softmax(self.preferences)
        return -(probabilities * jnp.where(logs == -jnp.inf, 0.0, logs)).sum()

    def sample(self, key: Array) -> Array:
        """The action whose preference is largest after adding Gumbel noise."""
        uniform = jax.random.uniform(key, self.preferences.shape, minval=jnp.finfo(float).tiny)
        return jnp.argmax(self.preferences + apart(_gumbel, uniform), axis=-1)

    def mode(self) -> Array:
        """The most likely action."""
        return jnp.argmax(self.preferences, axis=-1)


@jax.custom_jvp
def _softmax(preferences: Array) -> tuple[Array, Array]:
    """π and ln π."""
    preferences = jax.lax.optimization_barrier(preferences)  # a maximum is slow when fused with a bias
    shifted = preferences - preferences.max(axis=-1, keepdims=True)
    weights = apart(jnp.exp, shifted)
    total = weights.sum(axis=-1, keepdims=True)
    return weights / total, shifted - apart(jnp.log, total)


@_softmax.defjvp
def _softmax_change(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Any, Any]:
    """∇ln π(a) = ∇h(a) − Σ π(b) ∇h(b), and ∇π = π ∇ln π."""
    probabilities, logs = _softmax(*primals)
    change = tangents[0] - (probabilities * tangents[0]).sum(axis=-1, keepdims=True)
    return (probabilities, logs), (probabilities * change, change)


def _gumbel(uniform: Array) -> Array:
    return -jnp.log(-jnp.log(uniform))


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
        return jnp.broadcast_to(self.log_std + 0.5 * math.log(2 * math.pi * math.e), self._shape).sum()

    def sample(self, key: Array) -> Array:
        """An unclipped action."""
        noise = jax.lax.optimization_barrier(jax.random.normal(key, self._shape))  # drawn once
        return self.mean + jnp.exp(self.log_std) * noise

    def mode(self) -> Array:
        """The most likely action."""
        return jnp.broadcast_to(self.mean, self._shape)

    @property
    def _shape(self) -> tuple[int, ...]:
        """The dimensions may share one σ, or one mean."""
        return jnp.broadcast_shapes(jnp.shape(self.mean), jnp.shape(self.log_std))


Policy = Softmax | Gaussian
