"""All that the rest of the package knows about an environment."""

import contextlib
from typing import Any, ClassVar, Literal, NamedTuple

from jax import Array

from ac_jax.envs.spaces import Space
from ac_jax.settings import Settings

TimeLimit = Literal["bootstrap", "terminal", "none"]


class Position(NamedTuple):
    """Where an environment stands. The observation is a list of its space's parts."""

    observation: list[Array]
    state: Any


class Transition(NamedTuple):
    """What an action led to. At most one of the two flags is set."""

    reward: Array
    next_observation: list[Array]  # the true successor, from before any reset
    terminated: Array
    truncated: Array
    wrong_successor: Array | None = None  # where an adapter can tell that the suite's own is not the true one
    info: dict[str, Array] | None = None  # a number for each name in the environment's `record`

    @property
    def ended(self) -> Array:
        """Whether this was an episode's last step, for either reason."""
        return self.terminated | self.truncated


class Environment(Settings):
    """The protocol that each adapter fills in. It is a pytree, so its floats can be swept.

    Attributes:
        observations: The space of observations.
        actions: The space of actions.
        time_limit: What the time limit means, as in `Config`.
        longest_episode: The time limit, if there is one.
        record: The names of the scalars that each step reports, as in `Config`.
    """

    observations: Any
    actions: Any
    time_limit: TimeLimit = "bootstrap"
    longest_episode: int | None = None
    record: tuple[str, ...] = ()

    keywords_only = True
    # Its true state is outside JAX: it steps one batch at a time, in one run, and no checkpoint holds it.
    on_host: ClassVar[bool] = False

    def running(self, count: int) -> contextlib.AbstractContextManager:
        """Holds what so many environments need on the host, while they are reset and stepped."""
        return contextlib.nullcontext()

    def reset(self, key: Array) -> Position:
        """Start an episode."""
        raise NotImplementedError

    def step(self, key: Array, state: Any, action: Any) -> tuple[Transition, Position]:
        """Take an action. After an ending, the position belongs to the next episode."""
        raise NotImplementedError

    def bounds(self, space: Literal["observations", "actions"]) -> tuple[Array, Array]:
        """The lowest and the highest value of each number in a space of Boxes, as two vectors."""
        raise NotImplementedError

    def unread_params(self) -> frozenset[str]:
        """The dotted names of the float params that are known to change nothing."""
        return frozenset()

    @property
    def spaces(self) -> tuple[Space, Space]:
        """Both."""
        return self.observations, self.actions

    @property
    def source(self) -> Any:
        """The object that it adapts."""
        return self

    @property
    def always_terminates(self) -> bool:
        """Whether every episode is known to end in termination."""
        return self.time_limit == "terminal"
