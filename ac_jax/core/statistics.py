"""Running statistics that do not depend on units: there is no absolute ε, and no square overflows."""

from typing import Any, NamedTuple, Self

import jax.numpy as jnp
from jax import Array

# Past this many batches the average turns exponential; a smaller rate would vanish in float32.
LONGEST_MEMORY = 2.0**18
CLIP = 5.0
_USUAL_SIZE = 2.0**30  # deviations within this factor of the unit square safely
_UNIT_STEP = 2.0**40  # a power of two, so that changing the unit rounds nothing


def compensated_sum(total: Array, lost: Array, term: Array) -> tuple[Array, Array]:
    """Kahan's summation: the new total, and what rounding has taken from it so far.

    A plain float32 sum stops growing after 2²⁴ terms, and is 1% off after a million.
    """
    term = term + lost
    new_total = total + term
    return new_total, term - (new_total - total)


class RunningMoments(NamedTuple):
    """Mean and variance per component, over batches that count equally."""

    batches: Array
    mean: Array
    variance: Array  # in `unit`²
    unit: Any = 1.0  # 1, unless the data are so tiny or so huge that their squares leave float32
    mean_residual: Any = 0.0  # what rounding has taken from the mean

    @classmethod
    def around(cls, guess: Array) -> Self:
        """No data yet. A guess near the data keeps a large offset from swamping the variance."""
        return cls(jnp.zeros(()), guess, jnp.zeros_like(guess), jnp.ones_like(guess), jnp.zeros_like(guess))

    def deviations(self, sample: Array) -> tuple[Array, Array]:
        """What one sample contributes: x − mean, and its square in `unit`²."""
        return sample - self.mean, ((sample - self.mean) * (1 / self.unit)) ** 2

    def update(self, deviation: Array, squared_deviation: Array) -> "RunningMoments":
        """Take in one batch, given as the means of its `deviations`."""
        spread = jnp.sqrt(jnp.maximum(self.variance, squared_deviation))
        size = jnp.maximum(spread, jnp.abs(deviation) / self.unit)
        tiny = (size > 0) & (size < 1 / _USUAL_SIZE) & (self.unit > _UNIT_STEP**-2.5)
        huge = (size > _USUAL_SIZE) & (self.unit < _UNIT_STEP**2.5)
        factor = jnp.where(huge, _UNIT_STEP, jnp.where(tiny, 1 / _UNIT_STEP, 1.0))
        unit, old = self.unit * factor, self.variance / factor**2
        # Where the squares were out of range, the mean deviation stands in for them, once.
        at_least = jnp.minimum(jnp.abs(deviation) / unit, _USUAL_SIZE**2) ** 2
        square = jnp.maximum(
            jnp.where(jnp.isinf(squared_deviation), 0.0, squared_deviation / factor**2), at_least
        )

        batches = jnp.minimum(self.batches + 1, LONGEST_MEMORY)
        mean, residual = compensated_sum(
            self.mean, self.mean_residual, (deviation - self.mean_residual) / batches
        )
        variance = old + (square - old) / batches - at_least / batches**2
        return RunningMoments(batches, mean, jnp.maximum(variance, 0.0), unit, residual)

    def standardize(self, sample: Array) -> Array:
        """(x − mean) / σ within ±5, and 0 for a component that has never varied."""
        scale = jnp.where(self.variance > 0, self.variance**-0.5 / self.unit, 0.0)
        return jnp.clip((sample - self.mean) * scale, -CLIP, CLIP)

    def scale(self, sample: Array) -> Array:
        """x / √E[x²] within ±5. Unlike `standardize`, it keeps 0 at 0 and a constant feature constant."""
        return jnp.clip(sample * (1 / self.root_mean_square()), -CLIP, CLIP)

    def root_mean_square(self) -> Array:
        """√E[x²], or 1 while every sample has been 0."""
        size = jnp.hypot(self.mean, self.unit * jnp.sqrt(self.variance))
        return jnp.where(size == 0, 1.0, size)

    def at_least(self, size: Array) -> "RunningMoments":
        """With the variance raised, if need be, until √E[x²] is this large."""
        needed = jnp.minimum(size / self.unit, _USUAL_SIZE**2) ** 2 - (self.mean / self.unit) ** 2
        return self._replace(variance=jnp.maximum(self.variance, needed))

    def times(self, factor: Array) -> "RunningMoments":
        """The moments of the same data, multiplied by a positive factor."""
        mean, residual, unit = self.mean * factor, self.mean_residual * factor, self.unit * factor
        return self._replace(mean=mean, mean_residual=residual, unit=unit)
