"""Ranges to draw from: for a search, and for params that each episode draws anew."""

import math
from dataclasses import KW_ONLY
from typing import Any

from ac_jax.errors import ConfigError
from ac_jax.settings import Positive, Real, Settings, validated


class Uniform(Settings):
    """A range in which every value is equally likely. With `integer`, it has whole numbers, and both ends."""

    low: Real
    high: Real
    _: KW_ONLY
    integer: bool = False

    def check(self) -> None:
        """The range must not be empty."""
        if isinstance(self.low, float) and isinstance(self.high, float):
            if self.low >= self.high:
                raise ConfigError(f"{self} is empty: low must be less than high")
            if self.integer and math.ceil(self.low) > self.high:
                raise ConfigError(f"{self} is empty: no whole number lies in it")

    def at(self, quantile: Any) -> Any:
        """The value that this share of the draws falls below."""
        if not self.integer:
            return self._between(self.low, self.high, quantile)
        low, high = math.ceil(self.low), math.floor(self.high)
        return min(math.floor(self._between(low, high + 1, quantile)), high)

    @staticmethod
    def _between(low: Any, high: Any, quantile: Any) -> Any:
        return low + quantile * (high - low)


class LogUniform(Uniform):
    """A range in which every factor of ten is equally likely."""

    def check(self) -> None:
        validated("low", Positive, self.low)
        super().check()

    @staticmethod
    def _between(low: Any, high: Any, quantile: Any) -> Any:
        return low * (high / low) ** quantile
