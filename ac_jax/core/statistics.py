"""Running statistics that do not depend on units: there is no absolute ε."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

# Past this many batches the average turns exponential; a smaller rate would vanish in float32.
LONGEST_MEMORY = 2.0**18
CLIP = 5.0


class RunningMoments(NamedTuple):
    """Mean and variance per component, over batches that count equally."""

    batches: Array
    mean: Array
    variance: Array

    @classmethod
    def around(cls, guess: Array) -> "RunningMoments":
        """No data yet. A guess near the data keeps a large offset from swamping the variance."""
        return cls(jnp.zeros(()), guess, jnp.zeros_like(guess))

    def deviations(self, sample: Array) -> tuple[Array, Array]:
        """What one sample contributes: x − mean, and its square."""
        return sample - self.mean, (sample - self.mean) ** 2

    def update(self, deviation: Array, squared_deviation: Array) -> "RunningMoments":
        """Take in one batch, given as the means of its `deviations`."""
        batches = jnp.minimum(self.batches + 1, LONGEST_MEMORY)
        shift = deviation / batches
        variance = self.variance + (squared_deviation - self.variance) / batches - shift**2
        return RunningMoments(batches, self.mean + shift, jnp.maximum(variance, 0.0))

    def standardize(self, sample: Array) -> Array:
        """(x − mean) / σ within ±5, and 0 for a component that has never varied."""
        scale = jnp.where(self.variance > 0, self.variance**-0.5, 0.0)
        return jnp.clip((sample - self.mean) * scale, -CLIP, CLIP)

    def root_mean_square(self) -> Array:
        """√E[x²], or 1 while every sample has been 0."""
        mean_square = self.variance + self.mean**2
        return jnp.where(mean_square == 0, 1.0, jnp.sqrt(mean_square))
