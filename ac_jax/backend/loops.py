"""Loops that stay cheap under `vmap`."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from ac_jax.backend.hardware import PLAIN, on_cpu
from ac_jax.backend.memory import bytes_of

_GROUP_BYTES = 2**15  # a CPU gains nothing from making more at once, and pays for the rows that are spare


def largest(count: Any) -> Array:
    """A loop's bound, raised to its maximum over all enclosing `vmap`s. Extra turns must be harmless.

    A loop whose condition differs along a `vmap` copies its whole carry on every turn.
    """
    return count if PLAIN else _largest(count)


@jax.custom_batching.custom_vmap
def _largest(count: Array) -> Array:
    return count


@_largest.def_vmap
def _largest_along(size: int, batched: list[bool], count: Array) -> tuple[Array, bool]:
    return _largest(count.max()), False


def select(condition: Array, if_true: Any, if_false: Any) -> Any:
    """`jnp.where` for two trees."""
    return jax.tree.map(lambda a, b: a if a is b else jnp.where(condition, a, b), if_true, if_false)


def computed_where(needed: Array, function: Callable, samples: Any, otherwise: Array) -> Array:
    """`jnp.where(needed, jax.vmap(function)(samples), otherwise)`, for few that are needed."""
    if PLAIN:
        return jnp.where(needed, jax.vmap(function)(samples), otherwise)

    def fill_earliest(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        values, pending = carry
        index = jnp.argmax(pending)
        here = pending & (jnp.arange(len(needed)) == index)
        return jnp.where(here, function(jax.tree.map(lambda x: x[index], samples)), values), pending & ~here

    return jax.lax.while_loop(lambda carry: largest(carry[1].any()), fill_earliest, (otherwise, needed))[0]


def seldom(needed: Array, function: Callable, inputs: tuple, otherwise: Any, worth_it: bool = True) -> Any:
    """`select(needed, function(*inputs), otherwise)`, where under `vmap` only the rows that need it pay.

    The function's outputs take the types of `otherwise`. It must not close over traced values.
    """

    def typed(*inputs: Any) -> Any:
        return jax.tree.map(
            lambda new, old: new if new.dtype == old else new.astype(old), function(*inputs), types
        )

    types = jax.tree.map(lambda array: array.dtype, otherwise)
    if PLAIN or not worth_it:
        return select(needed, typed(*inputs), otherwise)

    most = _GROUP_BYTES // max(bytes_of(otherwise), 1) if on_cpu() else sys.maxsize

    @jax.custom_batching.custom_vmap
    def for_rows(needed: Array, inputs: Any, outputs: Any) -> Any:
        def fill_some(carry: Any) -> Any:
            (rows,) = jnp.nonzero(carry[0], size=max(min(len(needed) // 32, most), 1), fill_value=len(needed))
            new = jax.vmap(typed)(*jax.tree.map(lambda x: x.at[rows].get(mode="clip"), inputs))
            return jax.tree.map(lambda x, y: x.at[rows].set(y, mode="drop"), carry, (False, new))

        return jax.lax.while_loop(lambda carry: carry[0].any(), fill_some, (needed, outputs))[1]

    @for_rows.def_vmap
    def for_more_rows(size: int, batched: Any, *arguments: Any) -> Any:
        def as_rows(array: Array, has: bool) -> Array:
            array = array if has else jnp.broadcast_to(array, (size, *array.shape))
            return array.reshape(size * array.shape[1], *array.shape[2:])

        outputs = for_rows(*jax.tree.map(as_rows, arguments, tuple(batched)))
        outputs = jax.tree.map(lambda x: x.reshape(size, len(x) // size, *x.shape[1:]), outputs)
        return outputs, jax.tree.map(lambda _: True, outputs)

    one_row = jax.tree.map(lambda x: jnp.asarray(x)[None], (needed, inputs, otherwise))
    return jax.tree.map(lambda x: x[0], for_rows(*one_row))


def recorded(
    step: Callable, carry: Any, key: Array, length: int, is_last: Callable | None
) -> tuple[Any, Any]:
    """Like `lax.scan` of `step(carry, key)`, whose records under `vmap` would all need transposing.

    After a record that `is_last`, the carry stands still and the records are zeros.
    """
    if length == 1:  # with no loop in between, XLA shares this work with what follows
        carry, record = step(carry, key)
        return carry, jax.tree.map(lambda array: array[None], record)
    step = jax.jit(step)  # traced once, for its shapes and for the loop
    records = jax.tree.map(
        lambda x: jnp.zeros((length, *x.shape), x.dtype), jax.eval_shape(step, carry, key)[1]
    )

    def advance(state: Any) -> Any:
        index, running, carry, records = state
        moved, record = step(carry, jax.random.fold_in(key, index))
        if is_last:
            moved, record = select(running, (moved, record), (carry, jax.tree.map(jnp.zeros_like, record)))
            running &= ~is_last(record)
        return index + 1, running, moved, _writer(0)(records, record, index)

    start = jnp.int32(0), jnp.asarray(True), carry, records
    if is_last is None:
        return jax.lax.fori_loop(0, length, lambda _, state: advance(state), start)[2:]
    return jax.lax.while_loop(lambda state: (state[0] < length) & largest(state[1]), advance, start)[2:]


def _writer(axis: int) -> Callable:
    """Puts a record at an index along `axis`. JAX's own `vmap` rule would make a slower scatter of it."""

    def write(records: Any, record: Any, index: Array) -> Any:
        update = functools.partial(jax.lax.dynamic_update_index_in_dim, allow_negative_indices=False)
        return jax.tree.map(lambda all, one: update(all, one, index, axis), records, record)

    def write_along(size: int, batched: Any, records: Any, record: Any, index: Array) -> Any:
        assert not batched[2], "the index is the same along the vmap"
        records, record = jax.tree.map(
            lambda x, has: x if has else jax.lax.broadcast(x, (size,)), (records, record), tuple(batched[:2])
        )
        return _writer(axis + 1)(records, record, index), jax.tree.map(lambda _: True, records)

    with_rule = jax.custom_batching.custom_vmap(write)
    with_rule.def_vmap(write_along)
    return write if PLAIN else with_rule
