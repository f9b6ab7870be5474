"""What a function's outputs are made of, found by tracing it: nothing compiles, and nothing runs."""

from collections.abc import Callable, Iterable
from typing import Any

import jax
import numpy as np
from jax.extend import core

from ac_jax.backend.keys import is_key

Node = int
_CALLS = {"jit", "closed_call", "custom_jvp_call", "custom_vjp_call"}
_KEEP_A_FLAG = {"broadcast_in_dim", "convert_element_type", "copy", "reshape", "squeeze", "stop_gradient"}


class Graph:
    """Expressions, numbered so that two which are computed alike get the same number."""

    def __init__(self) -> None:
        self._numbers: dict[Any, Node] = {}
        self._operands: list[tuple[Node, ...]] = []
        self.false = self._constant(False)

    def inputs(self, tree: Any) -> Any:
        """The nodes of `outputs`' arguments."""
        leaves, structure = jax.tree.flatten(tree)
        return jax.tree.unflatten(structure, [self._node(("input", index)) for index in range(len(leaves))])

    def outputs(self, function: Callable, *arguments: Any, false: Iterable[Node] = ()) -> Any:
        """A node for each output, supposing that the flags in `false` are false."""
        traced, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
        nodes = self._follow(traced, jax.tree.leaves(self.inputs(arguments)), set(false))
        return jax.tree.unflatten(jax.tree.structure(shapes), nodes)

    def sources(self, tree: Any) -> set[Node]:
        """These nodes, and all that they are computed from."""
        found, pending = set(), jax.tree.leaves(tree)
        while pending:
            if (node := pending.pop()) not in found:
                found.add(node)
                pending += self._operands[node]
        return found

    def _follow(self, closed: Any, inputs: list[Node], false: set[Node]) -> list[Node]:
        nodes = dict(zip(closed.jaxpr.invars, inputs, strict=True))
        nodes |= dict(zip(closed.jaxpr.constvars, map(self._constant, closed.consts), strict=True))

        def read(atom: Any) -> Node:
            return self._constant(atom.val) if isinstance(atom, core.Literal) else nodes[atom]

        for equation in closed.jaxpr.eqns:
            results = self._apply(equation, [read(atom) for atom in equation.invars], false)
            results = [self.false if node in false else node for node in results]
            nodes |= dict(zip(equation.outvars, results, strict=True))
        return [read(atom) for atom in closed.jaxpr.outvars]

    def _apply(self, equation: core.JaxprEqn, operands: list[Node], false: set[Node]) -> list[Node]:
        name, params, unset = equation.primitive.name, equation.params, operands[:1] == [self.false]
        if name in _CALLS:
            return self._follow(params.get("jaxpr") or params["call_jaxpr"], operands, false)
        if name == "cond" and unset:
            return self._follow(params["branches"][0], operands[1:], false)
        if name == "select_n" and unset:
            return operands[1:2]
        if name == "or" and self.false in operands:
            return [operands[unset]]
        if (name in _KEEP_A_FLAG and unset) or (name == "and" and self.false in operands):
            return [self.false]
        if name in _KEEP_A_FLAG and _form(equation.invars[0].aval) == _form(equation.outvars[0].aval):
            return operands
        operands = sorted(operands) if name in ("and", "or") else operands
        return [self._node((name, str(params), index), *operands) for index in range(len(equation.outvars))]

    def _constant(self, value: Any) -> Node:
        if isinstance(value, jax.core.Tracer) or is_key(value):
            return self._node(("object", id(value)))
        return self._node((np.asarray(value).dtype.kind, np.shape(value), np.asarray(value).tobytes()))

    def _node(self, what: Any, *operands: Node) -> Node:
        if (what, operands) not in self._numbers:
            self._numbers[what, operands] = len(self._operands)
            self._operands.append(operands)
        return self._numbers[what, operands]


def _form(kind: Any) -> Any:
    return kind.shape, kind.dtype
