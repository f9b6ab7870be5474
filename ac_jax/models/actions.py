"""From a model's outputs to a policy, and from a policy's action to the environment's."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from ac_jax.core import Gaussian, Policy, Softmax
from ac_jax.envs.spaces import UNBOUNDED, Space
from ac_jax.envs.task import Task
from ac_jax.models.base import Model

_IMPOSSIBLE = -1e30  # a preference whose probability is 0, while 0 × its logarithm stays finite
_LOG_STD_RANGE = (-10.0, 5.0)  # keeps σ and 1/σ² far from overflow


class DiscreteActions(struct.PyTreeNode):
    """One softmax for each Discrete part of the action space."""

    space: Space = struct.field(pytree_node=False)

    @property
    def outputs(self) -> int:
        """How many numbers describe a policy."""
        return self.space.size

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


class BoxActions(struct.PyTreeNode):
    """A Gaussian around the middle of the bounds. Only the environment sees the clipped action."""

    space: Space = struct.field(pytree_node=False)
    low: Array
    high: Array
    centre: Array
    unit: Array

    @property
    def outputs(self) -> int:
        """A mean and a log σ for each dimension."""
        return 2 * math.prod(self.space.parts[0].shape)

    def policy(self, outputs: Array, model: Model) -> Policy:
        """σ depends on the state, as the mean does."""
        mean, log_std = jnp.split(outputs, 2)
        return Gaussian(mean, jnp.clip(log_std + jnp.log(model.initial_std), *_LOG_STD_RANGE))

    def for_environment(self, action: Array) -> Any:
        """In the environment's units, within its bounds."""
        return jnp.clip(self.centre + self.unit * action, self.low, self.high).reshape(
            self.space.parts[0].shape
        )


def actions_for(task: Task, model: Model) -> DiscreteActions | BoxActions:
    """Neural models act in units of half the range; linear ones in the environment's, as in the book."""
    space = task.interface.actions
    if space.discrete:
        return DiscreteActions(space)
    low, high = task.action_bounds()
    bounded = (low > -UNBOUNDED) & (high < UNBOUNDED)
    centre = jnp.where(bounded, low / 2 + high / 2, jnp.clip(0.0, low, high))
    return BoxActions(space, low, high, centre, jnp.where(bounded & model.neural, high / 2 - low / 2, 1.0))
