"""Working through a batch a chunk at a time on CPU, so that a network's activations stay in cache."""

import math
from collections.abc import Callable
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax import Array

from ac_jax.backend.hardware import cache_factor, tuned_for_cpu
from ac_jax.backend.loops import largest

# What a model's work consists of, and for how many inputs its activations fit in a core's cache.
type Arithmetic = Literal["sparse", "linear", "dense", "convolution", "recurrent"]
CHUNK: dict[Arithmetic, int] = {
    "sparse": 1024,
    "linear": 1024,
    "dense": 1024,
    "convolution": 128,
    "recurrent": 1024,
}


def heavier(*kinds: Arithmetic) -> Arithmetic:
    """The one that takes the most work."""
    return max(kinds, key=list(CHUNK).index)


def chunked_map(function: Callable, samples: Any, arithmetic: Arithmetic, inputs_each: int = 1) -> Any:
    """`jax.vmap(function)(samples)`."""
    count, chunks, size = _cut(samples, arithmetic, inputs_each)
    if chunks == 1:
        return jax.vmap(function)(samples)

    def joined(array: Array) -> Array:
        rows, last = array.reshape(chunks * size, *array.shape[2:]), (chunks - 1) * size
        return rows if len(rows) == count else jnp.concatenate([rows[:last], rows[last - count :]])

    return jax.tree.map(
        joined, jax.lax.map(lambda i: jax.vmap(function)(_chunk(samples, i, size)[0]), jnp.arange(chunks))
    )


def chunked_sum(
    function: Callable, samples: Any, arithmetic: Arithmetic, inputs_each: int, counted: Array | None
) -> Any:
    """`function(samples, counted)`, a sum over the samples that are counted. None counts all."""
    count, chunks, size = _cut(samples, arithmetic, inputs_each)
    if chunks == 1:
        return function(samples, True if counted is None else counted)

    @jax.jit  # traced once, for its shapes and for the loop
    def of_chunk(index: Array) -> Any:
        (chunk, wanted), new = _chunk((samples, counted), index, size)
        return function(chunk, new if wanted is None else new & wanted)

    def add_chunk(index: Array, sums: Any) -> Any:
        return jax.tree.map(jnp.add, sums, of_chunk(jnp.int32(index)))

    needed = (
        chunks if counted is None else largest(jnp.where(counted, jnp.arange(count), 0).max() // size + 1)
    )
    return jax.lax.fori_loop(
        0, needed, add_chunk, jax.tree.map(jnp.zeros_like, jax.eval_shape(of_chunk, jnp.int32(0)))
    )


def take_rows(samples: Any, indices: Array) -> Any:
    """Each `array[indices]`. Flattened first, or XLA would copy it all to be rid of an axis of length 1."""

    def take(array: Array) -> Array:
        rows = array.reshape(len(array), -1).at[indices].get(mode="promise_in_bounds")
        return rows.reshape(len(indices), *array.shape[1:])

    return jax.tree.map(take, samples)


def masked(keep: Array | bool, samples: Any) -> Any:
    """With zeros for the samples that are not kept."""
    return jax.tree.map(
        lambda x: jnp.where(jnp.reshape(keep, (-1,) + (1,) * (x.ndim - 1)), x, jnp.zeros_like(x)), samples
    )


def _chunk(samples: Any, index: Array, size: int) -> tuple[Any, Array | bool]:
    """One chunk's samples, and which of them are new: the last chunk may overlap the one before."""
    count = len(jax.tree.leaves(samples)[0])
    start = jnp.minimum(index * size, count - size)
    chunk = jax.tree.map(lambda array: jax.lax.dynamic_slice_in_dim(array, start, size), samples)
    return chunk, count % size == 0 or start + jnp.arange(size) >= index * size


def _cut(samples: Any, arithmetic: Arithmetic, inputs_each: int) -> tuple[int, int, int]:
    """The number of samples, the number of chunks, and the samples in a chunk."""
    count = len(jax.tree.leaves(samples)[0])
    # A recurrent model's matrix products take one input of each sample at a time.
    most = cache_factor() * CHUNK[arithmetic] // (8 if arithmetic == "recurrent" else inputs_each)
    # Two chunks gain less from the cache than the loop over them costs.
    chunks = math.ceil(count / max(most, 1)) if tuned_for_cpu() and count > 2 * most else 1
    return count, chunks, math.ceil(count / chunks)
