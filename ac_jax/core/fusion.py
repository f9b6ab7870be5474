"""Keeping costly elementwise functions out of XLA's fused loops on CPU.

XLA copies such a function into every loop that needs its result, so that one step of MountainCar takes
the same cosine eight times. And it vectorises only along the last axis, which may be two actions long.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend import core
from jax.interpreters import ad, batching, mlir

_apart = core.Primitive("ac_jax_apart")
_COPIED = {jax.lax.sin_p: jnp.sin, jax.lax.cos_p: jnp.cos}


def apart(function: Callable[[Array], Array], array: Array) -> Array:
    """`function(array)` for an elementwise function of floats: once, in one flat loop under any `vmap`."""
    return _apart.bind(array, function=function)


def with_sines_apart(computation: Callable[[], Any]) -> Any:
    """`computation()`, with every sine and cosine in it taken `apart`. It is for code that we did not write."""
    traced, shapes = jax.make_jaxpr(computation, return_shape=True)()
    outputs = jax.core.eval_jaxpr(_rewritten(traced.jaxpr), traced.consts)
    return jax.tree.unflatten(jax.tree.structure(shapes), outputs)


def _rewritten(jaxpr: core.Jaxpr) -> core.Jaxpr:
    """The same object if nothing changes, which keeps JAX's caches of it."""
    equations = list(map(_rewritten_equation, jaxpr.eqns))
    return jaxpr if equations == list(jaxpr.eqns) else jaxpr.replace(eqns=equations)


def _rewritten_equation(equation: core.JaxprEqn) -> core.JaxprEqn:
    if equation.primitive in _COPIED:
        return equation.replace(primitive=_apart, params={"function": _COPIED[equation.primitive]})
    inner = equation.params.get("jaxpr")  # of a `jit` or a `scan`
    if isinstance(inner, core.ClosedJaxpr) and (new := _rewritten(inner.jaxpr)) is not inner.jaxpr:
        return equation.replace(params=equation.params | {"jaxpr": core.ClosedJaxpr(new, inner.consts)})
    return equation


def _fused(array: Array, function: Callable) -> Array:
    return function(array)


def _fenced(array: Array, function: Callable) -> Array:
    fence = jax.lax.optimization_barrier
    return fence(function(fence(array.ravel()))).reshape(array.shape)


def _change(tangent: Array, array: Array, function: Callable) -> Any:
    return jax.jvp(function, (array,), (tangent,))[1]


_apart.def_impl(_fused)
_apart.def_abstract_eval(lambda array, function: array)
mlir.register_lowering(_apart, mlir.lower_fun(_fused, multiple_results=False))
mlir.register_lowering(_apart, mlir.lower_fun(_fenced, multiple_results=False), platform="cpu")
batching.defvectorized(_apart)
ad.defjvp(_apart, _change)
