"""Keeping costly work out of XLA's fused loops on CPU.

XLA copies a computation into every loop that needs its result: one step of MountainCar would take the same
cosine ten times. And it vectorises only along the last axis, which may be two entries long.
"""

import collections
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend import core
from jax.interpreters import ad, batching, mlir

from ac_jax.backend.internals.rewriting import rewritten

_kernel = core.Primitive("ac_jax_kernel")
_SINES = {jax.lax.sin_p: jnp.sin, jax.lax.cos_p: jnp.cos}
_EXPONENTIALS = {jax.lax.exp_p: jnp.exp, jax.lax.log_p: jnp.log}


def in_one_kernel(function: Callable) -> Callable:
    """An elementwise function that keeps the type, worked out once, in one flat loop."""
    return functools.partial(_kernel.bind, function=function)


def exponentials_once(function: Callable) -> Callable:
    """`function`, with a kernel for each of its exponentials and logarithms."""
    return rewritten(function, _exponentials)


def sines_and_flags_once(function: Callable) -> Callable:
    """`function`, with a kernel for each of its sines, and for each flag that is read in many places."""
    return rewritten(function, _sines_and_flags)


def _as_kernel(equation: core.JaxprEqn, functions: dict[Any, Callable]) -> core.JaxprEqn:
    if equation.primitive not in functions:
        return equation
    return equation.replace(primitive=_kernel, params={"function": functions[equation.primitive]})


def _exponentials(jaxpr: core.Jaxpr) -> list[core.JaxprEqn]:
    return [_as_kernel(equation, _EXPONENTIALS) for equation in jaxpr.eqns]


def _sines_and_flags(jaxpr: core.Jaxpr) -> list[core.JaxprEqn]:
    reads = [*(value for equation in jaxpr.eqns for value in equation.invars), *jaxpr.outvars]
    readers, equations = collections.Counter(map(id, reads)), []
    for equation in jaxpr.eqns:
        outputs = equation.outvars
        if len(outputs) == 1 and _is_flag(outputs[0].aval) and readers[id(outputs[0])] > 2:
            raw: list[Any] = [core.Var(outputs[0].aval)]
            copy = equation.replace(primitive=_kernel, params={"function": jnp.copy}, effects=core.no_effects)
            equations += [equation.replace(outvars=raw), copy.replace(invars=raw)]
        else:
            equations.append(_as_kernel(equation, _SINES))
    return equations


def _is_flag(kind: Any) -> bool:
    return isinstance(kind, jax.core.ShapedArray) and kind.shape == () and kind.dtype == bool


def _fused(array: Array, function: Callable) -> Array:
    return function(array)


def _fenced(array: Array, function: Callable) -> Array:
    fence = jax.lax.optimization_barrier
    return fence(function(fence(array.ravel()))).reshape(array.shape)


def _change(tangent: Array, array: Array, function: Callable) -> Array:
    return jax.jvp(function, (array,), (tangent,))[1]


_kernel.def_impl(_fused)
_kernel.def_abstract_eval(lambda array, function: array)
mlir.register_lowering(_kernel, mlir.lower_fun(_fused, multiple_results=False))
mlir.register_lowering(_kernel, mlir.lower_fun(_fenced, multiple_results=False), platform="cpu")
batching.defvectorized(_kernel)
ad.defjvp(_kernel, _change)
