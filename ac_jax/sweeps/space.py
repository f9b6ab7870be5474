"""The settings that a search may try. A point has one number from 0 to 1 for each field."""

import dataclasses
import itertools
import math
from typing import Any

import numpy as np

from ac_jax.envs.ranges import Uniform
from ac_jax.errors import ConfigError
from ac_jax.sweeps import grid
from ac_jax.sweeps.grid import Setting
from ac_jax.sweeps.labels import labels
from ac_jax.training.config import Config

_NOT_THE_LEARNER = ("env", "env_params", "env_options", "time_limit", "total_steps", "log_points")


@dataclasses.dataclass(frozen=True)
class Space:
    """A range or a list for each of some fields."""

    fields: dict[str, Any]

    @classmethod
    def of(cls, fields: Any, config: Config) -> "Space":
        """Checked: each choice, and each end of a range, must give a valid config."""
        space = cls(grid.checked(fields, "space"))
        if not space.fields:
            raise ConfigError("space is empty: give a range or a list for at least one field")
        for path in space.fields:
            if path.partition(".")[0] in _NOT_THE_LEARNER:
                raise ConfigError(f"a search ranks runs of one task and length, so it cannot vary {path}")
        for quantile in np.linspace(0, 1, max(space._longest_list, 2)):
            grid.configured(config, space.at(np.full(len(space.fields), quantile)))
        return space

    @property
    def fewest_settings(self) -> int:
        """Below this, a search would leave choices untried, or hardly see a range."""
        return int(min(max(2 * len(self.fields) + 2, self._longest_list), self._size))

    @property
    def largest(self) -> Setting:
        """The largest value of each field that has whole numbers."""
        ends = {path: [x.at(1.0)] if isinstance(x, Uniform) else x for path, x in self.fields.items()}
        return {path: max(values) for path, values in ends.items() if all(type(x) is int for x in values)}

    def at(self, point: np.ndarray) -> Setting:
        """The setting at a point."""
        return {
            path: values.at(q)
            if isinstance(values, Uniform)
            else values[min(int(q * len(values)), len(values) - 1)]
            for (path, values), q in zip(self.fields.items(), point.tolist(), strict=True)
        }

    def points(self, count: int, generator: np.random.Generator) -> np.ndarray:
        """A Latin hypercube: each field has one value in each of `count` equal parts of its range."""
        parts = generator.permuted(np.tile(np.arange(count), (len(self.fields), 1)), axis=1).T
        return (parts + generator.random(parts.shape)) / count

    def settings(self, count: int, generator: np.random.Generator) -> list[Setting]:
        """Up to so many, all different."""
        if self._size <= count:
            choices = (_whole_numbers(x) if isinstance(x, Uniform) else x for x in self.fields.values())
            return [dict(zip(self.fields, each, strict=True)) for each in itertools.product(*choices)]
        return list({repr(each): each for each in map(self.at, self.points(count, generator))}.values())

    def described(self) -> list[list[str]]:
        """For a manifest. The order of the fields counts, since the draws depend on it."""
        return [
            [path, *([repr(values)] if isinstance(values, Uniform) else labels(values))]
            for path, values in self.fields.items()
        ]

    @property
    def _longest_list(self) -> int:
        return max(0 if isinstance(values, Uniform) else len(values) for values in self.fields.values())

    @property
    def _size(self) -> float:
        return math.prod(
            (len(_whole_numbers(x)) if x.integer else math.inf) if isinstance(x, Uniform) else len(x)
            for x in self.fields.values()
        )


def _whole_numbers(values: Uniform) -> range:
    return range(math.ceil(values.low), math.floor(values.high) + 1)
