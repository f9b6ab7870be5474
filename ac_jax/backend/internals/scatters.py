"""Adding a few rows to a large table without passing over the rest.

The gradient of a few rows is a scatter into zeros. That can go straight into the table, but only if
nothing multiplies it on the way. So the multiplications move from the scatter's result to its rows.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend import core

from ac_jax.backend.internals.rewriting import calling, rewritten


def sparse_additions(function: Callable) -> Callable:
    """`function`, in which a sparse gradient is scaled while it is still a few rows."""
    return rewritten(function, _scaled_first)


def _scaled_first(jaxpr: core.Jaxpr) -> list[core.JaxprEqn]:
    zeros, scatters, equations = set(), dict[int, core.JaxprEqn](), []
    for equation in jaxpr.eqns:
        inputs, primitive = equation.invars, equation.primitive
        sparse = [scatters[id(value)] for value in inputs if id(value) in scatters]
        dense = [value for value in inputs if id(value) not in scatters]
        if primitive in (jax.lax.mul_p, jax.lax.neg_p) and len(sparse) == 1 and all(map(_is_scalar, dense)):
            table, indices, rows = sparse[0].invars
            scaled: Any = core.Var(rows.aval)
            factors = [rows if id(value) in scatters else value for value in inputs]
            equations.append(equation.replace(invars=factors, outvars=[scaled]))
            equation = sparse[0].replace(invars=[table, indices, scaled], outvars=equation.outvars)
        elif primitive is jax.lax.add_p and len(sparse) == 1 and dense[0].aval == equation.outvars[0].aval:
            equation = sparse[0].replace(invars=[*dense, *sparse[0].invars[1:]], outvars=equation.outvars)
        if (
            primitive is jax.lax.broadcast_in_dim_p
            and isinstance(inputs[0], core.Literal)
            and not inputs[0].val
        ):
            zeros.add(id(equation.outvars[0]))
        if equation.primitive is jax.lax.scatter_add_p and id(equation.invars[0]) in zeros:
            scatters[id(equation.outvars[0])] = equation
        equations.append(equation)
    return equations


def _is_scalar(value: Any) -> bool:
    return value.aval.shape == ()


def as_loops(jaxpr: core.Jaxpr) -> list[core.JaxprEqn]:
    """A rule that makes each scatter a loop over its windows."""
    return [
        calling(
            functools.partial(_scatter, adds=each.primitive is jax.lax.scatter_add_p, **each.params), each
        )
        if each.primitive in (jax.lax.scatter_p, jax.lax.scatter_add_p)
        else each
        for each in jaxpr.eqns
    ]


def _scatter(
    table: Array, indices: Array, updates: Array, adds: bool, dimension_numbers: Any, mode: Any, **_: Any
) -> Array:
    axes, places = dimension_numbers, indices.shape[:-1]
    inside = axes.update_window_dims
    updates = jnp.moveaxis(updates, inside, range(len(places), updates.ndim))
    windows = jnp.expand_dims(
        updates.reshape(math.prod(places), *updates.shape[len(places) :]),
        [1 + axis for axis in (*axes.inserted_window_dims, *axes.operand_batching_dims)],
    )
    starts = dict(zip(axes.scatter_dims_to_operand_dims, jnp.unstack(indices, axis=-1), strict=True))
    for axis, along in zip(axes.operand_batching_dims, axes.scatter_indices_batching_dims, strict=True):
        starts[axis] = jax.lax.broadcasted_iota(np.int32, places, along)

    def write(number: Array, table: Array) -> Array:
        start = [
            jnp.int32(starts[axis].ravel()[number] if axis in starts else 0) for axis in range(table.ndim)
        ]
        old = jax.lax.dynamic_slice(table, start, windows.shape[1:], allow_negative_indices=False)
        new = old + windows[number] if adds else windows[number]
        if mode == jax.lax.GatherScatterMode.FILL_OR_DROP:
            for axis in starts:
                fits = (start[axis] >= 0) & (start[axis] <= table.shape[axis] - old.shape[axis])
                new = jnp.where(fits, new, old)
        return jax.lax.dynamic_update_slice(table, new, start, allow_negative_indices=False)

    return jax.lax.fori_loop(0, len(windows), write, table) if windows.size else table
