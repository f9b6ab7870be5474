"""A transposition that XLA really does in memory, in one kernel that does nothing else.

Left alone, XLA folds it into the next product, copies twice, or draws other work into its scalar loop.
"""

from typing import Any

import jax
import jax.extend.core
import jax.numpy as jnp
from jax import Array
from jax.experimental.layout import Layout, with_layout_constraint
from jax.interpreters import ad, batching, mlir

_transpose = jax.extend.core.Primitive("ac_jax_transpose")


def transposed(matrix: Array) -> Array:
    """`matrix.mT`."""
    return _transpose.bind(matrix)


def _in_memory(matrix: Array) -> Array:
    fence = jax.lax.optimization_barrier
    return fence(with_layout_constraint(fence(matrix).mT, Layout(tuple(range(matrix.ndim)))))


def _lower(context: Any, matrix: Any) -> Any:
    exporting = context.module_context.lowering_parameters.for_export  # which refuses layout constraints
    function = jnp.matrix_transpose if exporting else _in_memory
    return mlir.lower_fun(function, multiple_results=False)(context, matrix)


def _batched(matrices: tuple[Array], axes: tuple[int]) -> tuple[Array, int]:
    return transposed(jnp.moveaxis(matrices[0], axes[0], 0)), 0


_transpose.def_impl(jnp.matrix_transpose)
_transpose.def_abstract_eval(lambda matrix: matrix.update(shape=(*matrix.shape[:-2], *matrix.shape[:-3:-1])))
mlir.register_lowering(_transpose, _lower)
batching.primitive_batchers[_transpose] = _batched
ad.deflinear(_transpose, lambda cotangent: [transposed(cotangent)])
