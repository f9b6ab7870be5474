"""The distribution over actions in one state."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array


class Softmax(NamedTuple):
    """π(a) = exp h(a) / Σ exp h(b), over the last axis (Sutton & Barto, eq. 13.2).

    Preferences of shape (k, n) are k independent choices made at once.
    """

    preferences: Array

    @property
    def probabilities(self) -> Array:
        """π(a) for every action."""
        return jnp.exp(self._log_probabilities())

    def log_prob(self, action: Array) -> Array:
        """ln π(action)."""
        taken = jax.nn.one_hot(action, self.preferences.shape[-1], dtype=bool)
        return jnp.where(taken, self._log_probabilities(), 0.0).sum()

    def entropy(self) -> Array:
        """−Σ π ln π, in nats."""
        return -(self.probabilities * self._log_probabilities()).sum()

    def sample(self, key: Array) -> Array:
        """Inverts the cumulative distribution, which takes one random number per choice."""
        cumulative = jnp.cumsum(self.probabilities, axis=-1)
        # Scaling by the rounded total keeps actions of probability 0 out of reach.
        point = jax.random.uniform(key, (*cumulative.shape[:-1], 1)) * cumulative[..., -1:]
        return (point >= cumulative[..., :-1]).sum(axis=-1, dtype=np.int32)

    def mode(self) -> Array:
        """The most likely action."""
        return jnp.argmax(self.preferences, axis=-1)

    def _log_probabilities(self) -> Array:
        return jax.nn.log_softmax(self.preferences)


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
