"""A replay buffer: one environment's latest steps, in a ring. Its state is that, and a count of steps."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array


def stored(ring: Any, added: Array | int, step: Any, axis: int = 0) -> Any:
    """The ring with one more step, in place of the oldest. `added` counts those before it.

    >>> stored(jnp.array([0, 1, 2]), 3, jnp.array(7)).tolist()
    [7, 1, 2]
    """

    def written(slots: Array, new: Array) -> Array:
        return jax.lax.dynamic_update_index_in_dim(slots, new, added % slots.shape[axis], axis)

    return jax.tree.map(written, ring, step)


def window(key: Array, slots: int, added: Array | int, length: int) -> tuple[Array, Array]:
    """The slots of `length` steps in a row, from one drawn uniformly; and which of them exist yet."""
    age = jax.random.randint(key, (), 0, jnp.minimum(added, slots))
    offsets = jnp.arange(length)
    return (added - 1 - age + offsets) % slots, offsets <= age


def same_episode(first: Array, exist: Array) -> Array:
    """Which steps of a window count: those before the next episode's `first` step, or the ring's head.

    >>> same_episode(jnp.array([True, False, True, False]), jnp.ones(4, bool)).tolist()
    [True, True, False, False]
    """
    offsets = jnp.arange(len(first))
    return exist & (offsets < jnp.where(first & (offsets > 0), offsets, len(first)).min())
