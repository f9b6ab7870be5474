"""The interface of a function approximator."""

from dataclasses import KW_ONLY
from typing import Any, ClassVar, NamedTuple, Self

import jax
from jax import Array

from ac_jax.backend.chunks import Arithmetic
from ac_jax.core.updates import Params
from ac_jax.envs.environment import Environment
from ac_jax.envs.spaces import Space
from ac_jax.settings import Positive, Real, Settings

Memory = Any


class Head(NamedTuple):
    """What a model's outputs are for."""

    outputs: int
    spreads: int = 0  # how many of the last outputs are a Gaussian's log σ
    per_action: bool = False  # whether they are action values
    squashed: bool = False  # whether they go through tanh, to give a continuous action
    reads: int = 0  # the size of the continuous action that the network takes beside the observation


class Model(Settings):
    """Maps one observation to a vector. The actor and the critic each get their own weights.

    Attributes:
        initial_preferences: Added to a softmax policy's preferences, one for each action.
        initial_std: A Gaussian policy's σ at the start. For neural models, 1 is half the action range.
    """

    _: KW_ONLY
    initial_preferences: tuple[Real, ...] | None = None
    initial_std: Positive = 1.0

    neural: ClassVar[bool] = False  # standardises observations and scales actions by default
    sparse: ClassVar[bool] = False  # reads indices from raw observations
    recurrent: ClassVar[bool] = False
    reads_mask: ClassVar[bool] = True  # or else it gets an observation without its action mask
    arithmetic: ClassVar[Arithmetic] = "linear"

    def of(self, network: str) -> "Model":
        """The model of one network, such as "actor"."""
        return self

    @property
    def shares_body(self) -> bool:
        """Whether the other networks are only heads on the actor's body."""
        return False

    def inputs(self, space: Space) -> Space:
        """What it reads of a space of observations."""
        return space if self.reads_mask else space.unmasked

    def check_environment(self, environment: Environment) -> None:
        """Raise `ConfigError` if this model cannot read the task's observations."""

    def adapted_to(self, environment: Environment) -> Self:
        """This model, with whatever it takes from the task filled in."""
        return self

    def active_weights(self, space: Space) -> int:
        """In a linear model, how many weights make up one output. Default step sizes are divided by it."""
        return 1

    def initial_memory(self) -> Memory:
        """The memory at the start of an episode."""
        return None

    def init(self, key: Array, space: Space, head: Head) -> Params:
        """Fresh weights."""
        raise NotImplementedError

    def apply(
        self, params: Params, space: Space, observation: list[Array], memory: Memory
    ) -> tuple[Array, Memory]:
        """The outputs for one observation, and the memory after it."""
        raise NotImplementedError

    def apply_along(
        self, params: Params, space: Space, observations: list[Array], memory: Memory, ended: Array
    ) -> Array:
        """The outputs for each step of a trajectory, from the memory before its first."""
        return jax.vmap(lambda observation: self.apply(params, space, observation, memory)[0])(observations)
