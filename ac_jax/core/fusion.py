"""Keeping costly work out of XLA's fused loops on CPU.

XLA copies a computation into every loop that needs its result: one step of MountainCar would take the same
cosine ten times. And it vectorises only along the last axis, which may be two actions long.
"""

import collections
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend import core
from jax.extend.core import primitives
from jax.interpreters import ad, batching, mlir

_apart = core.Primitive("ac_jax_apart")
_SINES = {jax.lax.sin_p: jnp.sin, jax.lax.cos_p: jnp.cos}


def apart(function: Callable[[Array], Array], array: Array) -> Array:
    """`function(array)` for an elementwise function that keeps the type: once, in one flat loop."""
    return _apart.bind(array, function=function)


def without_repeats(computation: Callable[[], Any]) -> Any:
    """`computation()`, with its sines and its much-read flags set `apart`. It is for an environment's code.

    One such flag is the end of an episode, which picks each field of the next state.
    """
    traced, shapes = jax.make_jaxpr(computation, return_shape=True)()
    return jax.tree.unflatten(jax.tree.structure(shapes), core.jaxpr_as_fun(_rewritten(traced))())


def _rewritten(closed: core.ClosedJaxpr) -> core.ClosedJaxpr:
    """The same object if nothing changes, which keeps JAX's caches of it."""
    jaxpr = closed.jaxpr
    reads = [*(value for equation in jaxpr.eqns for value in equation.invars), *jaxpr.outvars]
    readers = collections.Counter(map(id, reads))
    equations = [new for equation in jaxpr.eqns for new in _replacements(equation, readers)]
    if equations == jaxpr.eqns:
        return closed
    return core.ClosedJaxpr(jaxpr.replace(eqns=equations), closed.consts)


def _replacements(equation: core.JaxprEqn, readers: dict[int, int]) -> list[core.JaxprEqn]:
    if equation.primitive in (primitives.jit_p, primitives.scan_p):
        inner = _rewritten(equation.params["jaxpr"])
        if inner is not equation.params["jaxpr"]:
            return [equation.replace(params=equation.params | {"jaxpr": inner})]
    if equation.primitive in _SINES:
        return [equation.replace(primitive=_apart, params={"function": _SINES[equation.primitive]})]
    outputs = equation.outvars
    if len(outputs) == 1 and _is_flag(outputs[0].aval) and readers[id(outputs[0])] > 2:
        raw: list[Any] = [core.Var(outputs[0].aval)]
        fence = equation.replace(primitive=_apart, params={"function": jnp.asarray}, effects=core.no_effects)
        return [equation.replace(outvars=raw), fence.replace(invars=raw)]
    return [equation]


def _is_flag(kind: Any) -> bool:
    return isinstance(kind, jax.core.ShapedArray) and kind.shape == () and kind.dtype == bool


def _fused(array: Array, function: Callable) -> Array:
    return function(array)


def _fenced(array: Array, function: Callable) -> Array:
    fence = jax.lax.optimization_barrier
    return fence(function(fence(array.ravel()))).reshape(array.shape)


def _change(tangent: Array, array: Array, function: Callable) -> Array:
    return jax.jvp(function, (array,), (tangent,))[1]


_apart.def_impl(_fused)
_apart.def_abstract_eval(lambda array, function: array)
mlir.register_lowering(_apart, mlir.lower_fun(_fused, multiple_results=False))
mlir.register_lowering(_apart, mlir.lower_fun(_fenced, multiple_results=False), platform="cpu")
batching.defvectorized(_apart)
ad.defjvp(_apart, _change)
