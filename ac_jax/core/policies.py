"""The distribution over actions in one state."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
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

    def uniform(self) -> "Softmax":
        """Equal chances for all the actions that are not ruled out."""
        return self._replace(preferences=jnp.where(self.preferences > IMPOSSIBLE, 0.0, IMPOSSIBLE))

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


class Squashed(NamedTuple):
    """A = tanh(U), where U is Gaussian (Haarnoja et al. 2018, appendix C). Actions lie within ±1."""

    gaussian: Gaussian

    def drawn(self, noise: Array) -> tuple[Array, Array]:
        """The action for some standard normal noise, and its ln π. Gradients flow through both."""
        mean, log_std = self.gaussian
        unsquashed = mean + jnp.exp(log_std) * noise
        density = -0.5 * noise**2 - log_std - 0.5 * math.log(2 * math.pi)
        # ln(1 − tanh² u), in a form that cannot overflow
        slope = 2 * (math.log(2) - unsquashed - jax.nn.softplus(-2 * unsquashed))
        return jnp.tanh(unsquashed), (density - slope).sum()

    def log_prob(self, action: Array) -> Array:
        """ln π(action). Near ±1 an action no longer tells its U, so learning uses `drawn`."""
        unsquashed = jnp.arctanh(jnp.clip(action, -1 + 1e-7, 1 - 1e-7))
        return self.gaussian.log_prob(unsquashed) + 2 * jnp.log(jnp.cosh(unsquashed)).sum()

    def entropy(self) -> Array:
        """The differential entropy, by Gauss–Hermite quadrature."""
        points, weights = np.polynomial.hermite_e.hermegauss(8)
        return -jnp.average(jax.vmap(self.drawn)(jnp.asarray(points))[1], weights=weights)

    def log_barrier(self) -> Array:
        """0, as for a Gaussian."""
        return jnp.zeros(())

    def sample(self, key: Array) -> Array:
        """An action."""
        return jnp.tanh(self.gaussian.sample(key))

    def mode(self) -> Array:
        """The action of the most likely U."""
        return jnp.tanh(self.gaussian.mode())


class Deterministic(NamedTuple):
    """One action for certain, so its ln π and the entropy are 0."""

    action: Array

    def log_prob(self, action: Array) -> Array:
        """0, or NaN if the policy's own action is."""
        return 0 * self.action.sum()

    def entropy(self) -> Array:
        """0."""
        return jnp.zeros(())

    def log_barrier(self) -> Array:
        """0."""
        return jnp.zeros(())

    def sample(self, key: Array) -> Array:
        """The action."""
        return self.action

    def mode(self) -> Array:
        """The action."""
        return self.action


Policy = Softmax | Gaussian | Squashed | Deterministic
