"""Running a function with some equations of its jaxpr replaced."""

import functools
from collections.abc import Callable
from typing import Any

import jax
from jax.extend import core
from jax.extend.core import primitives

from ac_jax.backend.hardware import on_cpu

type Rule = Callable[[core.Jaxpr], list[core.JaxprEqn]]


def rewritten(function: Callable, rule: Rule) -> Callable:
    """On CPU, `function` with the equations that `rule` gives for it and for each `jit` and scan inside."""

    def run(*arguments: Any) -> Any:
        if not on_cpu():
            return function(*arguments)
        traced, shapes = jax.make_jaxpr(lambda: function(*arguments), return_shape=True)()
        return jax.tree.unflatten(jax.tree.structure(shapes), core.jaxpr_as_fun(applied(traced, rule))())

    return run


def applied(closed: core.ClosedJaxpr, rule: Rule, everywhere: bool = False) -> core.ClosedJaxpr:
    """The same object if nothing changes, which keeps JAX's caches of it."""
    equations = [_inside(equation, rule, everywhere) for equation in rule(closed.jaxpr)]
    if equations == closed.jaxpr.eqns:
        return closed
    return core.ClosedJaxpr(closed.jaxpr.replace(eqns=equations), closed.consts)


def calling(function: Callable, like: core.JaxprEqn) -> core.JaxprEqn:
    """An equation with the same inputs and outputs as another, which calls a function."""
    kinds: list[Any] = [value.aval for value in like.invars]
    shapes = (jax.ShapeDtypeStruct(kind.shape, kind.dtype) for kind in kinds)
    (call,) = jax.make_jaxpr(jax.jit(function))(*shapes).eqns
    return call.replace(invars=like.invars, outvars=like.outvars)


_applied_inside = functools.lru_cache(256)(applied)  # inner jaxprs hold no tracers, and come again


def _inside(equation: core.JaxprEqn, rule: Rule, everywhere: bool) -> core.JaxprEqn:
    def changed(value: Any) -> Any:
        if type(value) is tuple and value and isinstance(value[0], core.ClosedJaxpr):
            return tuple(map(changed, value))
        return _applied_inside(value, rule, everywhere) if isinstance(value, core.ClosedJaxpr) else value

    if not everywhere and equation.primitive not in (primitives.jit_p, primitives.scan_p):
        return equation
    params = {name: changed(value) for name, value in equation.params.items()}
    same = all(params[name] is value for name, value in equation.params.items())
    return equation if same else equation.replace(params=params)
