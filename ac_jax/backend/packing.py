"""Many small arrays as one, so that a single kernel moves them all."""

import itertools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

_SMALL = 32  # entries


def packed(tree: Any) -> list[Array]:
    """One vector with the bits of the small leaves, and then the other leaves."""
    leaves = jax.tree.leaves(tree)
    words = [
        (leaf.astype(np.float32) if leaf.dtype == bool else leaf.view(np.float32)).ravel()
        for leaf in leaves
        if _is_small(leaf)
    ]
    return [jnp.concatenate(words), *itertools.filterfalse(_is_small, leaves)]


def unpacked(arrays: list[Array], like: Any) -> Any:
    """The inverse of `packed(like)`. The arrays may have gained leading axes."""
    (words, *others), start = arrays, 0

    def restored(leaf: Any) -> Array:
        nonlocal start
        if not _is_small(leaf):
            return others.pop(0)
        own = words[..., start : (start := start + math.prod(leaf.shape))]
        own = own.reshape(*words.shape[:-1], *leaf.shape)
        return own != 0 if leaf.dtype == bool else own.view(leaf.dtype)

    return jax.tree.map(restored, like)


def _is_small(leaf: Any) -> bool:
    return math.prod(leaf.shape) <= _SMALL and leaf.dtype in (np.float32, np.int32, np.uint32, bool)
