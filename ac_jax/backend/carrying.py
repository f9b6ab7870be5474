"""A user's state in the form that a compiled loop carries safely."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class _Empty:
    """In place of an array with no entries, on which XLA crashes when a loop is spread over devices."""

    shape: tuple[int, ...]
    dtype: Any


def without_weak_types(tree: Any) -> Any:
    """A jitted function that is fed its own output would otherwise compile twice."""
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.result_type(leaf)), tree)


def carried(state: Any) -> Any:
    """Without weak types or empty arrays."""
    arrays = without_weak_types(state)
    return jax.tree.map(lambda array: array if array.size else _Empty(array.shape, array.dtype), arrays)


def as_given(state: Any) -> Any:
    """The inverse of `carried`."""

    def is_empty(leaf: Any) -> bool:
        return isinstance(leaf, _Empty)

    return jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype) if is_empty(x) else x, state, is_leaf=is_empty)
