"""From a model's outputs to a policy, and from a policy's action to the environment's."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from ac_jax.backend.distributions import Gaussian, Softmax
from ac_jax.core import Deterministic, Policy, Squashed
from ac_jax.core.policies import IMPOSSIBLE
from ac_jax.envs.environment import Environment
from ac_jax.envs.spaces import MASK, UNBOUNDED, Space
from ac_jax.errors import ConfigError
from ac_jax.models.base import Head, Model

_REACH = 1.5  # of a scaled mean, where the bounds are ±1
_LOG_STD_RANGE = (-10.0, 5.0)  # keeps σ and 1/σ² far from overflow
_SQUASHED_LOG_STD_RANGE = (-20.0, 2.0)


class DiscreteActions(struct.PyTreeNode):
    """One softmax for each Discrete part of the action space; or under a joint mask, one for them all."""

    space: Space = struct.field(pytree_node=False)
    mask: tuple[int, ...] = struct.field(pytree_node=False, default=())  # its parts of the observation
    joint: bool = struct.field(pytree_node=False, default=False)

    @classmethod
    def under(cls, space: Space, observations: Space) -> "DiscreteActions":
        """With the observations' mask, if they have one."""
        counts, parts = cls(space).counts, [observations.parts[index] for index in observations.mask]
        shapes, size = [part.shape for part in parts], sum(math.prod(part.shape) for part in parts)
        joint = len(counts) > 1 and shapes == [tuple(counts)]
        if parts and not joint and size not in (sum(counts), len(counts) * max(counts)):
            wanted = f"{tuple(counts)}" + (f" or {(len(counts), max(counts))}" if len(counts) > 1 else "")
            raise ConfigError(f"{MASK} needs a flag for each action, in the shape {wanted}, not {shapes[0]}")
        return cls(space, observations.mask, joint)

    @property
    def counts(self) -> list[int]:
        """How many actions each part has."""
        return [part.categories or 1 for part in self.space.parts]

    @property
    def head(self) -> Head:
        """A preference for each action."""
        return Head(math.prod(self.counts) if self.joint else self.space.size)

    def policy(self, outputs: Array, model: Model, observation: list[Array]) -> Policy:
        """Where a mask allows nothing, it counts as allowing everything."""
        if model.initial_preferences is not None:
            outputs += jnp.asarray(model.initial_preferences)
        preferences = self.rows(outputs, IMPOSSIBLE)
        if not self.mask:
            return Softmax(preferences)
        flags = jnp.concatenate([jnp.where(observation[index] != 0, 1.0, 0.0).ravel() for index in self.mask])
        legal = flags.reshape(preferences.shape) if flags.size == preferences.size else self.rows(flags, 0.0)
        legal *= self.rows(jnp.ones(outputs.size), 0.0)
        return Softmax(jnp.where(legal == legal.max(axis=-1, keepdims=True), preferences, IMPOSSIBLE))

    def for_environment(self, action: Array) -> Any:
        """In the structure of the action space."""
        if not self.joint:
            return self.space.join(list(jnp.atleast_1d(action)))
        strides = [math.prod(self.counts[index + 1 :]) for index in range(len(self.counts))]
        return self.space.join(
            [action // stride % count for stride, count in zip(strides, self.counts, strict=True)]
        )

    def within(self, environment: Environment) -> "DiscreteActions":
        """In the task's own structure."""
        return self.replace(space=environment.actions)

    def rows(self, each: Array, padding: float) -> Array:
        """A row for each softmax, if there are several. The shorter are padded."""
        if self.joint or len(counts := self.counts) == 1:
            return each
        rows = jnp.split(each, np.cumsum(counts)[:-1])
        return jnp.stack([jnp.pad(row, (0, max(counts) - len(row)), constant_values=padding) for row in rows])


class BoxActions(struct.PyTreeNode):
    """A Gaussian around the middle of the bounds. Only the environment sees the clipped action."""

    space: Space = struct.field(pytree_node=False)
    low: Array
    high: Array
    centre: Array
    unit: Array
    scaled: Array  # the dimensions whose unit is half their range

    @property
    def head(self) -> Head:
        """A mean and a log σ for each dimension."""
        return Head(2 * self.space.size, spreads=self.space.size)

    def policy(self, outputs: Array, model: Model, observation: list[Array]) -> Policy:
        """A scaled mean stays near the bounds: far past them all samples clip alike, and learning stops."""
        mean, log_std = jnp.split(outputs, 2)
        mean = jnp.where(self.scaled, _REACH * jnp.tanh(mean / _REACH), mean)
        return Gaussian(mean, jnp.clip(log_std + jnp.log(model.initial_std), *_LOG_STD_RANGE))

    def squashed_policy(self, outputs: Array, model: Model) -> Policy:
        """With one output for each dimension it is deterministic; with two, the second half is log σ."""
        if len(outputs) == self.space.size:
            return Deterministic(jnp.tanh(outputs))
        mean, log_std = jnp.split(outputs, 2)
        log_std = jnp.clip(log_std + jnp.log(model.initial_std), *_SQUASHED_LOG_STD_RANGE)
        return Squashed(Gaussian(mean, log_std))

    def for_environment(self, action: Array) -> Any:
        """In the environment's units, within its bounds."""
        return jnp.clip(self.centre + self.unit * action, self.low, self.high).reshape(
            self.space.parts[0].shape
        )

    def within(self, environment: Environment) -> "BoxActions":
        """The same actions, clipped to the bounds of a task that may not be the one they were learned on."""
        low, high = environment.bounds("actions")
        return self.replace(
            space=environment.actions,
            low=jnp.clip(self.low, low, high),
            high=jnp.clip(self.high, low, high),
        )


def actions_for(environment: Environment, model: Model) -> DiscreteActions | BoxActions:
    """Neural models act in units of half the range; linear ones in the environment's, as in the book."""
    space = environment.actions
    if space.discrete:
        return DiscreteActions.under(space, environment.observations)
    low, high = environment.bounds("actions")
    bounded = (low > -UNBOUNDED) & (high < UNBOUNDED)
    centre = jnp.where(bounded, low / 2 + high / 2, jnp.clip(0.0, low, high))
    scaled = bounded & model.of("actor").neural
    return BoxActions(space, low, high, centre, jnp.where(scaled, high / 2 - low / 2, 1.0), scaled)
