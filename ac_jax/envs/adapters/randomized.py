"""An environment some of whose params each episode draws anew."""

import copy
from dataclasses import KW_ONLY
from typing import Any, Literal

import jax
from jax import Array

from ac_jax.backend.loops import seldom
from ac_jax.envs.environment import Environment, Position, Transition
from ac_jax.envs.params import with_values


class Randomized(Environment):
    """The state holds the episode's draws. Spaces and bounds are those of the ranges' middles."""

    _: KW_ONLY
    inner: Any
    ranges: Any  # by dotted name

    @classmethod
    def around(cls, inner: Environment, ranges: dict[str, Any]) -> "Randomized":
        """With all else as the inner environment has it."""
        return cls(
            inner=inner, ranges=ranges, **{name: getattr(inner, name) for name in Environment.field_types()}
        )

    @property
    def source(self) -> Any:
        return self.inner.source

    @property
    def always_terminates(self) -> bool:
        return self.inner.always_terminates

    def bounds(self, space: Literal["observations", "actions"]) -> tuple[Array, Array]:
        return self.inner.bounds(space)

    def unread_params(self) -> frozenset[str]:
        return self.inner.unread_params()

    def reset(self, key: Array) -> Position:
        reset_key, draw_key = jax.random.split(key)
        quantiles = jax.random.uniform(draw_key, (len(self.ranges),))
        drawn = {name: self.ranges[name].at(quantiles[i]) for i, name in enumerate(sorted(self.ranges))}
        return _holding(drawn, self._under(drawn).reset(reset_key))

    def step(self, key: Array, state: Any, action: Any) -> tuple[Transition, Position]:
        step_key, reset_key = jax.random.split(key)
        transition, position = self._under(state["drawn"]).step(step_key, state["task"], action)
        going_on = _holding(state["drawn"], position)
        return transition, seldom(
            transition.ended, Randomized.reset, (self, reset_key), going_on, self.inner.costly_start
        )

    def _under(self, drawn: dict[str, Array]) -> Any:
        inner = copy.copy(self.inner)
        vars(inner)["params"] = with_values(inner.params, drawn)
        return inner


def _holding(drawn: dict[str, Array], position: Position) -> Position:
    return position._replace(state={"drawn": drawn, "task": position.state})
