"""Ranges to draw from: for a random search, and for params that each episode draws anew."""

from typing import Any

from ac_jax.errors import ConfigError
from ac_jax.settings import Positive, Real, Settings, validated


class Uniform(Settings):
    """A range in which every value is equally likely."""

    low: Real
    high: Real

    def check(self) -> None:
        """The range must not be empty."""
        if isinstance(self.low, float) and isinstance(self.high, float) and self.low >= self.high:
            raise ConfigError(f"{self} is empty: low must be less than high")

    def at(self, quantile: Any) -> Any:
        """The value that this share of the draws falls below."""
        return self.low + quantile * (self.high - self.low)


class LogUniform(Uniform):
    """A range in which every factor of ten is equally likely."""

    def check(self) -> None:
        validated("low", Positive, self.low)
        super().check()

    def at(self, quantile: Any) -> Any:
        return self.low * (self.high / self.low) ** quantile
