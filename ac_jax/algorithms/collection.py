"""How much experience a method collects for one update, and what the run's clock then counts."""

import dataclasses
from typing import Any, ClassVar

from jax import Array


@dataclasses.dataclass(frozen=True)
class Steps:
    """So many steps from each environment. The clock counts updates."""

    length: int

    is_last: ClassVar[Any] = None  # or a test of an `Experience`: the steps after that one are padding

    def clock_steps(self, num_envs: int) -> int:
        """The steps in one count of the clock."""
        return num_envs * self.length

    def elapsed(self, steps: Array) -> Array | int:
        """How far an update that took so many steps moves the clock."""
        return 1


@dataclasses.dataclass(frozen=True)
class Episodes(Steps):
    """One whole episode from each environment, padded to `length`. The clock counts the real steps."""

    is_last = staticmethod(lambda step: step.ended)

    def clock_steps(self, num_envs: int) -> int:
        return 1

    def elapsed(self, steps: Array) -> Array | int:
        return steps.astype(int)
