"""What the loop and an algorithm hand each other."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from jax import Array

from ac_jax.models.agent import Agent, Pair


class Experience(NamedTuple):
    """One step of one environment. A rollout has the leading axes (environments, steps)."""

    observation: list[Array]
    action: Array  # as sampled, before any clipping
    reward: Array  # divided by the agent's reward scale
    next_observation: list[Array]  # the true successor, from before any reset
    terminated: Array
    truncated: Array
    time: Array  # steps since the episode began
    log_prob: Array  # of the action, when it was taken
    memory: Pair  # before this step
    next_memory: Pair
    next_action: Array | None  # A′, for an action-value critic
    valid: Array  # False for padding, which is all zeros

    @property
    def ended(self) -> Array:
        """Whether this was an episode's last step, for either reason."""
        return self.terminated | self.truncated


class Learner(NamedTuple):
    """What an algorithm carries from one update to the next."""

    agent: Agent
    optimizer: Pair
    squared_error: Array  # the last update's mean δ², for the metrics
    traces: Any = None  # has one entry per environment along its first axis


class Batch(Protocol):
    """Means over all environments, however they are cut into chunks and spread over devices."""

    @property
    def keys(self) -> Array:
        """A random key for each environment, at this update."""

    def remaining(self, part: Array | int = 0, parts: int = 1) -> Array:
        """Falls from 1 at the run's first gradient step to 0 at its last, with `parts` of them an update."""

    def map(self, function: Callable, samples: Any) -> Any:
        """`jax.vmap(function)(samples)`."""

    def mean(self, per_environment: Any, weights: Array | None = None) -> Any:
        """Each leaf's mean over the environments, its first axis, with each times its weight."""

    def mean_gradient(
        self, objective: Callable, params: Any, samples: Any, live: Array | None = None
    ) -> tuple[Any, Any]:
        """The means of the gradient and of the extras, where `objective(params, sample)` gives both.

        The samples must include their `Experience`. Those after the first `live` must give zeros.
        """
