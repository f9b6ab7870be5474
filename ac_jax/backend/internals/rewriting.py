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
        return jax.tree.unflatten(jax.tree.structure(shapes), core.jaxpr_as_fun(_applied(traced, rule))())

    return run


def _applied(closed: core.ClosedJaxpr, rule: Rule) -> core.ClosedJaxpr:
    """The same object if nothing changes, which keeps JAX's caches of it."""
    equations = [_inside(equation, rule) for equation in rule(closed.jaxpr)]
    if equations == closed.jaxpr.eqns:
        return closed
    return core.ClosedJaxpr(closed.jaxpr.replace(eqns=equations), closed.consts)


_applied_inside = functools.lru_cache(256)(_applied)  # inner jaxprs hold no tracers, and come again


def _inside(equation: core.JaxprEqn, rule: Rule) -> core.JaxprEqn:
    if equation.primitive in (primitives.jit_p, primitives.scan_p):
        inner = _applied_inside(equation.params["jaxpr"], rule)
        if inner is not equation.params["jaxpr"]:
            return equation.replace(params=equation.params | {"jaxpr": inner})
    return equation
