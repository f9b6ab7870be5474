"""Adding a few rows to a large table without passing over the rest.

The gradient of a few rows is a scatter into zeros. That can go straight into the table, but only if
nothing multiplies it on the way. So the multiplications move from the scatter's result to its rows.
"""

from collections.abc import Callable
from typing import Any

import jax
from jax.extend import core

from ac_jax.backend.internals.rewriting import rewritten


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
