"""Cheap random keys and permutations for the inner loop.

On CPU, JAX's threefry compiles to a loop that fuses with nothing, and costs more than a small
simulation's step. These keys work with all of `jax.random` but `poisson`. They are not cryptographic.
"""

import math
from typing import Any

import jax
import jax.extend.random
import jax.numpy as jnp
import numpy as np
from jax import Array

from ac_jax.backend.hardware import PLAIN
from ac_jax.backend.tuning import fence
from ac_jax.errors import ConfigError

_FOR_KEYS, _FOR_BITS = np.uint32(0x9E3779B9), np.uint32(0x85EBCA6B)


def _mix(word: Array) -> Array:
    """A bijection in which each input bit flips each output bit half of the time.

    The constants are from Chris Wellons's hash-prospector.
    """
    word = (word ^ (word >> 16)) * np.uint32(0x21F0AAAD)
    word = (word ^ (word >> 15)) * np.uint32(0x735A2D97)
    return word ^ (word >> 15)


def _scramble(key: Array, counter: Array, purpose: np.uint32) -> tuple[Array, Array]:
    """Three Feistel rounds: for one key, distinct counters give distinct results."""
    left = key[0] ^ _mix(counter + purpose)
    right = key[1] + _mix(left)
    left = left + _mix(right ^ purpose)
    return left, right + _mix(left + purpose)


def _counters(shape: tuple[int, ...]) -> Array:
    return jnp.arange(math.prod(shape), dtype=np.uint32).reshape(shape)


def _fold_in(key: Array, data: Array) -> Array:
    derived = jnp.stack(_scramble(key, data.astype(np.uint32), _FOR_KEYS), axis=-1)
    # Left alone, XLA fuses a whole chain of derived keys, in time exponential in its length. A loop that
    # changes nothing stops that as well as a barrier does.
    return (
        jax.lax.fori_loop(0, 2, lambda _, key: ~key, derived)
        if PLAIN
        else jax.lax.optimization_barrier(derived)
    )


def _bits(key: Array, width: int, shape: tuple[int, ...]) -> Array:
    return _scramble(key, _counters(shape), _FOR_BITS)[0].astype(f"uint{width}")


_GENERATOR = jax.extend.random.define_prng_impl(
    key_shape=(2,),
    seed=lambda seed: _fold_in(jnp.zeros(2, np.uint32), seed),
    split=jax.jit(lambda key, shape: _fold_in(key, _counters(shape)), static_argnums=1),
    random_bits=jax.jit(_bits, static_argnums=(1, 2)),
    fold_in=jax.jit(_fold_in),
    name="ac_jax_feistel",
    tag="ac",
)


def is_key(leaf: Any) -> bool:
    """Whether this is a typed key, which NumPy cannot hold."""
    return hasattr(leaf, "dtype") and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def checked_key_data(key: Array) -> Array:
    """The raw data of one typed or raw key, or a clear error for anything else."""
    if is_key(key):
        if key.shape == ():
            return jax.random.key_data(key)
    elif getattr(key, "dtype", None) == np.uint32 and key.shape in ((2,), (4,)):
        return key
    given = f"an array of shape {key.shape}" if getattr(key, "shape", ()) else repr(key)
    raise ConfigError(f"key must be one JAX key, such as jax.random.key(0), not {given}")


def fast_key(key_data: Array, purpose: int = 0) -> Array:
    """A cheap key made from `checked_key_data`; each purpose gives an unrelated one."""
    key = jax.random.wrap_key_data(jnp.asarray(key_data[:2]), impl=_GENERATOR)
    for word in (*key_data[2:], 0, purpose):
        key = jax.random.fold_in(key, word)
    return key


def permutation(key: Array, size: int) -> Array:
    """A random order of range(size), from a keyed bijection: no sort.

    Lay the indices out as a near-square grid, then rotate every column and every row, three times.
    """
    rows = max(divisor for divisor in range(1, math.isqrt(size) + 1) if size % divisor == 0)
    columns = size // rows
    row, column = jnp.divmod(_counters((size,)), np.uint32(columns))
    for row_salt, column_salt in jax.random.bits(key, (3, 2)):
        row = (row + (_mix(column ^ row_salt) >> 1)) % np.uint32(rows)
        column = (column + (_mix(row ^ column_salt) >> 1)) % np.uint32(columns)
    # Fused into a reader that goes in another order, the arithmetic would not be vectorised.
    return fence((row * columns + column).astype(np.int32))
