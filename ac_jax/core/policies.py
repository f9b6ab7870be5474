"""The distribution over actions in one state."""

import functools
import math
from collections.abc import Iterable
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
        return jnp.exp(jnp.concatenate(self._log_probabilities(), axis=-1))

    def log_prob(self, action: Array) -> Array:
        """ln π(action)."""
        pairs = zip(self._actions(), self._log_probabilities(), strict=True)
        return _total(
            jnp.where(actions == jnp.expand_dims(action, -1), log, 0.0) for actions, log in pairs
        ).sum()

    def entropy(self) -> Array:
        """−Σ π ln π, in nats."""
        return -_total(jnp.exp(log) * log for log in self._log_probabilities()).sum()

    def sample(self, key: Array) -> Array:
        """The action whose preference is largest after adding Gumbel noise."""
        noisy = _columns(self.preferences + jax.random.gumbel(key, self.preferences.shape))
        best = _largest(noisy)
        return _largest((x == best) * actions for x, actions in zip(noisy, self._actions(), strict=True))[
            ..., 0
        ]

    def mode(self) -> Array:
        """The most likely action."""
        return jnp.argmax(self.preferences, axis=-1)

    def _actions(self) -> list[Array]:
        return _columns(jnp.arange(self.preferences.shape[-1]))

    def _log_probabilities(self) -> list[Array]:
        # The barrier keeps XLA from fusing the arithmetic back into a loop over the short axis.
        columns = jax.lax.optimization_barrier(_columns(self.preferences))
        largest = jax.lax.stop_gradient(_largest(columns))
        log_total = jnp.log(_total(jnp.exp(column - largest) for column in columns))
        return [column - largest - log_total for column in columns]


def _columns(array: Array) -> list[Array]:
    """A few actions become separate arrays, so that under `vmap` the arithmetic runs along the batch."""
    return jnp.split(array, array.shape[-1], axis=-1) if array.shape[-1] <= 8 else [array]


def _total(columns: Iterable[Array]) -> Array:
    return functools.reduce(jnp.add, (column.sum(axis=-1, keepdims=True) for column in columns))


def _largest(columns: Iterable[Array]) -> Array:
    return functools.reduce(jnp.maximum, (column.max(axis=-1, keepdims=True) for column in columns))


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
