"""The distribution over actions in one state."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

IMPOSSIBLE = -1e30  # a preference whose probability is 0, while 0 × its logarithm stays finite


class Softmax(NamedTuple):
    """π(a) = exp h(a) / Σ exp h(b), over the last axis (Sutton & Barto, eq. 13.2).

    Preferences of shape (k, n) are k independent choices made at once. One of −∞ rules its action out.
    """

    preferences: Array

    @property
    def probabilities(self) -> Array:
        """π(a) for every action."""
        return self._normalized(self.preferences)[0]

    def log_prob(self, action: Array) -> Array:
        """ln π(action)."""
        taken = jnp.arange(self.preferences.shape[-1]) == jnp.expand_dims(action, -1)
        return jnp.where(taken, self._normalized(self.preferences)[1], 0.0).sum()

    def entropy(self) -> Array:
        """−Σ π ln π, in nats."""
        probabilities, logs = self._normalized(self.preferences)
        return -(probabilities * jnp.where(logs == -jnp.inf, 0.0, logs)).sum()

    def log_barrier(self) -> Array:
        """The mean of ln π over the actions that are not ruled out (Agarwal et al. 2021).

        Its pull on an action does not fade as that becomes unlikely, where the entropy's does.
        """
        logs, possible = self._normalized(self.preferences)[1], self.preferences > IMPOSSIBLE
        return (jnp.where(possible, logs, 0.0) / possible.sum(axis=-1, keepdims=True)).sum()

    def sample(self, key: Array) -> Array:
        """The action whose preference is largest after adding Gumbel noise."""
        uniform = jax.random.uniform(key, self.preferences.shape, minval=jnp.finfo(float).tiny)
        return jnp.argmax(self.preferences + self._gumbel(uniform), axis=-1)

    def mode(self) -> Array:
        """The most likely action."""
        return jnp.argmax(self.preferences, axis=-1)

    @staticmethod
    def _normalized(preferences: Array) -> tuple[Array, Array]:
        """π and ln π. Subtracting the largest preference changes neither, and keeps exp from overflowing."""
        shifted = preferences - jax.lax.stop_gradient(preferences.max(axis=-1, keepdims=True))
        weights = jnp.exp(shifted)
        total = weights.sum(axis=-1, keepdims=True)
        return weights / total, shifted - jnp.log(total)

    @staticmethod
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

    def log_barrier(self) -> Array:
        """0: the entropy of a Gaussian is already one."""
        return jnp.zeros(())

    def sample(self, key: Array) -> Array:
        """An unclipped action."""
        return self.mean + jnp.exp(self.log_std) * self._noise(key)

    def mode(self) -> Array:
        """The most likely action."""
        return jnp.broadcast_to(self.mean, self._shape)

    def _noise(self, key: Array) -> Array:
        return jax.random.normal(key, self._shape)

    @property
    def _shape(self) -> tuple[int, ...]:
        """The dimensions may share one σ, or one mean."""
        return jnp.broadcast_shapes(jnp.shape(self.mean), jnp.shape(self.log_std))


Policy = Softmax | Gaussian
