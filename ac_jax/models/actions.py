"""From a model's outputs to a policy, and from a policy's action to the environment's."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from ac_jax.backend.distributions import Gaussian, Softmax
from ac_jax.core import Policy
from ac_jax.envs.environment import Environment
from ac_jax.envs.spaces import UNBOUNDED, Space
from ac_jax.models.base import Head, Model

_REACH = 1.5  # of a scaled mean, where the bounds are ±1
_IMPOSSIBLE = -1e30  # a preference whose probability is 0, while 0 × its logarithm stays finite
_LOG_STD_RANGE = (-10.0, 5.0)  # keeps σ and 1/σ² far from overflow


class DiscreteActions(struct.PyTreeNode):
    """One softmax for each Discrete part of the action space."""

    space: Space = struct.field(pytree_node=False)

    @property
    def head(self) -> Head:
        """A preference for each action."""
        return Head(self.space.size)

    def policy(self, outputs: Array, model: Model) -> Policy:
        """Choices of unequal sizes are padded with impossible actions."""
        if model.initial_preferences is not None:
            outputs += jnp.asarray(model.initial_preferences)
        counts = np.array([part.categories for part in self.space.parts])
        if len(counts) == 1:
            return Softmax(outputs)
        rows = jnp.split(outputs, np.cumsum(counts)[:-1])
        padded = [jnp.pad(row, (0, max(counts) - len(row)), constant_values=_IMPOSSIBLE) for row in rows]
        return Softmax(jnp.stack(padded))

    def for_environment(self, action: Array) -> Any:
        """In the structure of the action space."""
        return self.space.join(list(jnp.atleast_1d(action)))

    def within(self, environment: Environment) -> "DiscreteActions":
        """In the task's own structure."""
        return self.replace(space=environment.actions)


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

    def policy(self, outputs: Array, model: Model) -> Policy:
        """A scaled mean stays near the bounds: far past them all samples clip alike, and learning stops."""
        mean, log_std = jnp.split(outputs, 2)
        mean = jnp.where(self.scaled, _REACH * jnp.tanh(mean / _REACH), mean)
        return Gaussian(mean, jnp.clip(log_std + jnp.log(model.initial_std), *_LOG_STD_RANGE))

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
        return DiscreteActions(space)
    low, high = environment.bounds("actions")
    bounded = (low > -UNBOUNDED) & (high < UNBOUNDED)
    centre = jnp.where(bounded, low / 2 + high / 2, jnp.clip(0.0, low, high))
    scaled = bounded & model.neural
    return BoxActions(space, low, high, centre, jnp.where(scaled, high / 2 - low / 2, 1.0), scaled)
