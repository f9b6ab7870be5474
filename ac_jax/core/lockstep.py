"""Loop bounds that every lane of a `vmap` shares."""

import jax
from jax import Array


@jax.custom_batching.custom_vmap
def largest(count: Array) -> Array:
    """The maximum of a scalar over all enclosing `vmap`s.

    A loop whose condition differs between lanes copies its whole carry on every turn. Where extra
    turns are harmless, bounding it with this avoids that.
    """
    return count


@largest.def_vmap
def _largest_over_lanes(lanes: int, batched: list[bool], count: Array) -> tuple[Array, bool]:
    return largest(count.max()), False
