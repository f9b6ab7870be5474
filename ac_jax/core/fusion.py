"""Keeping costly work out of XLA's fused loops on CPU.

XLA copies a computation into every loop that needs its result: one step of MountainCar would take the same
cosine eight times. And it vectorises only along the last axis, which may be two actions long.
"""

import collections
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend import core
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
    return (
        closed if equations == jaxpr.eqns else core.ClosedJaxpr(jaxpr.replace(eqns=equations), closed.consts)
    )


def _replacements(equation: core.JaxprEqn, readers: dict[int, int]) -> Iterator[core.JaxprEqn]:
    inner, outputs = equation.params.get("jaxpr"), equation.outvars  # of a `jit` or a `scan`
    if isinstance(inner, core.ClosedJaxpr) and (rewritten := _rewritten(inner)) is not inner:
        yield equation.replace(params=equation.params | {"jaxpr": rewritten})
    elif equation.primitive in _SINES:
        yield equation.replace(primitive=_apart, params={"function": _SINES[equation.primitive]})
    elif len(outputs) == 1 and _is_flag(outputs[0].aval) and readers[id(outputs[0])] >= 3:
        flag = [core.Var(outputs[0].aval)]
        yield equation.replace(outvars=flag)
        yield equation.replace(
            primitive=_apart, params={"function": jnp.asarray}, invars=flag, effects=core.no_effects
        )
    else:
        yield equation


def _is_flag(type: Any) -> bool:
    return type.shape == () and type.dtype == bool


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
