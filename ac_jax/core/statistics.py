"""Running statistics that do not depend on units: there is no absolute ε, and no square overflows."""

from typing import Any, NamedTuple, Self

import jax.numpy as jnp
from jax import Array

# Past this many batches the average turns exponential; a smaller rate would vanish in float32.
LONGEST_MEMORY = 2.0**18
CLIP = 5.0
_SAFE = 2.0**30  # numbers within this factor of 1 can be squared and summed
_GAIN_STEP = 2.0**40  # a power of two, so that changing the gain rounds nothing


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
    variance: Array  # of `gain` × x
    gain: Any = 1.0  # 1, unless the data are so tiny or so huge that their squares would leave float32
    mean_residual: Any = 0.0  # what rounding has taken from the mean

    @classmethod
    def around(cls, guess: Array) -> Self:
        """No data yet. A guess near the data keeps a large offset from swamping the variance."""
        return cls(jnp.zeros(()), guess, jnp.zeros_like(guess), jnp.ones_like(guess), jnp.zeros_like(guess))

    def deviations(self, sample: Array) -> tuple[Array, Array]:
        """What one sample contributes: x − mean, and the square of `gain` times that."""
        return sample - self.mean, (self.gain * (sample - self.mean)) ** 2

    def update(self, deviation: Array, squared_deviation: Array) -> "RunningMoments":
        """Take in one batch, given as the means of its `deviations`."""
        factor = self._gain_factor(deviation, squared_deviation)
        gain, old = self.gain * factor, self.variance * factor**2
        # Where the squares were out of range, the mean deviation stands in for them, once.
        least = jnp.minimum(gain * jnp.abs(deviation), _SAFE**2) ** 2
        square = jnp.maximum(
            jnp.where(jnp.isinf(squared_deviation), 0.0, squared_deviation * factor**2), least
        )

        batches = jnp.minimum(self.batches + 1, LONGEST_MEMORY)
        rate = 1 / batches
        mean, residual = compensated_sum(
            self.mean, self.mean_residual, rate * (deviation - self.mean_residual)
        )
        variance = old + rate * (square - old) - rate**2 * least
        return RunningMoments(batches, mean, jnp.maximum(variance, 0.0), gain, residual)

    def standardize(self, sample: Array) -> Array:
        """(x − mean) / σ within ±5, and 0 for a component that has never varied."""
        scale = jnp.where(self.variance > 0, self.gain * self.variance**-0.5, 0.0)
        return jnp.clip((sample - self.mean) * scale, -CLIP, CLIP)

    def scale(self, sample: Array) -> Array:
        """x / √E[x²] within ±5. Unlike `standardize`, it keeps 0 at 0 and a constant feature constant."""
        return jnp.clip(sample * (1 / self.root_mean_square()), -CLIP, CLIP)

    def root_mean_square(self) -> Array:
        """√E[x²], or 1 while every sample has been 0."""
        mean_square = self.variance + jnp.minimum(self.gain * jnp.abs(self.mean), _SAFE**2) ** 2
        return jnp.where(mean_square == 0, 1.0, jnp.sqrt(mean_square) / self.gain)

    def at_least(self, size: Array) -> "RunningMoments":
        """With the variance raised, if need be, until √E[x²] is this large."""
        size, mean = (jnp.minimum(self.gain * jnp.abs(x), _SAFE**2) for x in (size, self.mean))
        return self._replace(variance=jnp.maximum(self.variance, size**2 - mean**2))

    def times(self, factor: Array) -> "RunningMoments":
        """The moments of the same data, multiplied by a positive factor."""
        mean, residual = self.mean * factor, self.mean_residual * factor
        return self._replace(mean=mean, mean_residual=residual, gain=self.gain / factor)

    def _gain_factor(self, deviation: Array, squared_deviation: Array) -> Array:
        size = self.gain * jnp.maximum(jnp.abs(deviation), jnp.abs(self.mean))
        square = jnp.maximum(self.variance, squared_deviation)
        huge = ((size > _SAFE) | (square > _SAFE**2)) & (self.gain > _GAIN_STEP**-2.5)
        tiny = (size > 0) & (size < 1 / _SAFE) & (square < _SAFE**-2) & (self.gain < _GAIN_STEP**2.5)
        return jnp.where(huge, 1 / _GAIN_STEP, jnp.where(tiny, _GAIN_STEP, 1.0))


class TypicalSize(NamedTuple):
    """The geometric mean of |x|, where x is not 0. Unlike a mean square, outliers barely move it."""

    batches: Array
    mean_log: Array
    least: Array  # a floor for `ceiling`, which only rises
    largest: Array

    @staticmethod
    def terms(sample: Array) -> tuple[Array, Array]:
        """What one sample contributes: ln |x|, and whether it counts."""
        return jnp.log(jnp.where(sample == 0, 1.0, jnp.abs(sample))), jnp.where(sample == 0, 0.0, 1.0)

    def update(self, logs: Array, count: Array, least: Array, largest: Array) -> "TypicalSize":
        """Take in one batch, given as the sums of its `terms`."""
        batches = jnp.minimum(self.batches + (count > 0), LONGEST_MEMORY)
        change = jnp.where(count > 0, (logs / count - self.mean_log) / batches, 0.0)
        extremes = jnp.maximum(self.least, least), jnp.maximum(self.largest, largest)
        return TypicalSize(batches, self.mean_log + change, *extremes)

    def ceiling(self) -> Array:
        """The size of a sum of 60 typical samples; infinite while every sample has been 0."""
        return jnp.where(self.batches > 0, jnp.maximum(60 * jnp.exp(self.mean_log), self.least), jnp.inf)

    def times(self, factor: Array) -> "TypicalSize":
        """That of the same data, multiplied by a positive factor."""
        return TypicalSize(
            self.batches, self.mean_log + jnp.log(factor), self.least * factor, self.largest * factor
        )
