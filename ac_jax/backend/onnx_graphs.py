"""A JAX function as an ONNX model, one primitive at a time. What does not depend on the inputs is folded."""

import contextlib
import string
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
import onnx
from jax.extend import core
from onnx import helper, numpy_helper

OPSET, _IR_VERSION = 17, 8
_CALLS = ("jaxpr", "call_jaxpr", "call")
_UNCHANGED = {"copy", "copy_p", "stop_gradient", "optimization_barrier"}
_ALIKE = {
    "add_any": "Add",
    "logistic": "Sigmoid",
    "eq": "Equal",
    "lt": "Less",
    "le": "LessOrEqual",
    "gt": "Greater",
    "ge": "GreaterOrEqual",
    "ac_jax_matmul": "MatMul",
}
_SAME_NAME = "add sub mul div max min neg abs sign exp log sqrt pow tanh erf sin cos floor ceil and or not"
_ALIKE |= {name: name.capitalize() for name in _SAME_NAME.split()}
# In terms of the primitives above.
_REWRITTEN: dict[str, Callable] = {
    "ne": lambda a, b: ~(a == b),
    "rsqrt": lambda x, **_: 1 / jax.lax.sqrt(x),
    "square": lambda x: x * x,
    "integer_pow": lambda x, y: jax.lax.pow(x, np.float32(y)),
    "log1p": lambda x, **_: jax.lax.log(1 + x),
    "expm1": lambda x, **_: jax.lax.exp(x) - 1,
    "erfc": lambda x: 1 - jax.lax.erf(x),
    "clamp": lambda low, x, high: jax.numpy.minimum(jax.numpy.maximum(x, low), high),
    "reduce_or": lambda x, axes: x.astype(np.int32).max(axes) > 0,
    "reduce_and": lambda x, axes: x.astype(np.int32).min(axes) > 0,
    "stack": lambda *xs, axis: jax.lax.concatenate([jax.lax.expand_dims(x, [axis]) for x in xs], axis),
    "unstack": lambda x, axis: [jax.lax.index_in_dim(x, i, axis, False) for i in range(x.shape[axis])],
    "ac_jax_kernel": lambda x, function: function(x),
}


class Untranslatable(Exception):
    """The function uses a primitive that has no translation here."""


def translated(function: Callable, inputs: dict[str, Any], outputs: Sequence[str]) -> bytes:
    """`jax.vmap(function)` over a first axis of any length, given each input's name and one row's shape."""
    (batch,) = jax.export.symbolic_shape("batch")
    shapes = [jax.ShapeDtypeStruct((batch, *row.shape), row.dtype) for row in inputs.values()]
    traced, graph = jax.make_jaxpr(jax.vmap(function))(*shapes), _Graph(batch, next(iter(inputs)))
    for name, value in zip(outputs, graph.follow(traced, list(inputs)), strict=True):
        graph.nodes.append(helper.make_node("Identity", [graph.name(value)], [name]))

    def declared(names: Any, forms: Any) -> list[Any]:
        pairs = zip(names, forms, strict=True)
        return [
            helper.make_tensor_value_info(name, _type(x.dtype), ["batch", *x.shape[1:]]) for name, x in pairs
        ]

    ends = declared(inputs, shapes), declared(outputs, traced.out_avals)
    model = helper.make_model(
        helper.make_graph(graph.needed_for(outputs), "ac_jax", *ends),
        producer_name="ac_jax",
        ir_version=_IR_VERSION,
        opset_imports=[helper.make_opsetid("", OPSET)],
    )
    onnx.checker.check_model(model, full_check=True)
    return model.SerializeToString()


def _type(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def _integers(values: Any) -> np.ndarray:
    return np.array(values, np.int64)


class _Graph:
    """A value is the name of a node's output, or a constant array. Each `of_` method is a primitive's."""

    def __init__(self, batch: Any, first_input: str) -> None:
        self.nodes: list[Any] = []
        self._batch, self._length = batch, self.node("Shape", first_input, end=1)

    def node(self, kind: str, /, *inputs: Any, **attributes: Any) -> str:
        names = [self.name(value) for value in inputs]
        self.nodes.append(helper.make_node(kind, names, [f"node/{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def name(self, value: Any) -> str:
        is_name = isinstance(value, str)
        return value if is_name else self.node("Constant", value=numpy_helper.from_array(np.asarray(value)))

    def needed_for(self, outputs: Sequence[str]) -> list[Any]:
        wanted, kept = set(outputs), []
        for node in reversed(self.nodes):
            if node.output[0] in wanted:
                wanted.update(node.input)
                kept.append(node)
        return kept[::-1]

    def follow(self, closed: Any, inputs: list[Any]) -> list[Any]:
        jaxpr = closed.jaxpr
        values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*closed.consts, *inputs], strict=True))

        def read(atom: Any) -> Any:
            dtype = atom.aval.dtype
            return np.asarray(atom.val, dtype) if isinstance(atom, core.Literal) else values[atom]

        for equation in jaxpr.eqns:
            results = self._apply(equation, [read(atom) for atom in equation.invars])
            values |= zip(equation.outvars, results if isinstance(results, list) else [results], strict=True)
        return [read(atom) for atom in jaxpr.outvars]

    def _apply(self, equation: Any, operands: list[Any]) -> Any:
        name, params, output = equation.primitive.name, equation.params, equation.outvars[0].aval
        forms = [atom.aval for atom in equation.invars]
        if inner := next((params[key] for key in _CALLS if key in params and name != "scan"), None):
            return self.follow(inner, operands)
        if name in _UNCHANGED:
            return operands
        if not any(isinstance(x, str) for x in operands) and all(isinstance(n, int) for n in output.shape):
            return equation.primitive.bind(*operands, **params)
        if name in _REWRITTEN:
            return self.follow(jax.make_jaxpr(lambda *x: _REWRITTEN[name](*x, **params))(*forms), operands)
        if name in _ALIKE and (name not in ("and", "or", "not") or output.dtype == bool):
            return self.node(_ALIKE[name], *operands)
        with contextlib.suppress(NotImplementedError):
            if rule := getattr(self, f"of_{name}", None):
                return rule(*operands, forms=forms, output=output, **params)
        raise Untranslatable(name)

    def _shape(self, shape: Sequence[Any]) -> str:
        """A size that is not fixed is a multiple of the batch's."""
        sizes = [
            _integers([n])
            if isinstance(n, int)
            else self.node("Mul", self._length, _integers([n // self._batch]))
            for n in shape
        ]
        return self.node("Concat", *sizes, axis=0) if sizes else self.name(_integers([]))

    def of_reshape(self, x: Any, *, output: Any, **params: Any) -> str:
        if params.get("dimensions") and "new_sizes" in params:
            x = self.node("Transpose", x, perm=params["dimensions"])
        return self.node("Reshape", x, self._shape(output.shape), allowzero=1)

    of_squeeze = of_reshape

    def of_broadcast_in_dim(
        self, x: Any, *, forms: Any, shape: Any, broadcast_dimensions: Any, **_: Any
    ) -> str:
        sizes = dict(zip(broadcast_dimensions, forms[0].shape, strict=True))
        x = self.node(
            "Reshape", x, self._shape([sizes.get(axis, 1) for axis in range(len(shape))]), allowzero=1
        )
        return self.node("Expand", x, self._shape(shape))

    def of_convert_element_type(self, x: Any, *, new_dtype: Any, **_: Any) -> str:
        return self.node("Cast", x, to=_type(new_dtype))

    def of_select_n(self, which: Any, *cases: Any, forms: Any, output: Any, **_: Any) -> str:
        if forms[0].dtype != bool:
            raise NotImplementedError
        if output.dtype != bool:
            return self.node("Where", which, cases[1], cases[0])
        otherwise = self.node("And", self.node("Not", which), cases[0])
        return self.node("Or", self.node("And", which, cases[1]), otherwise)

    def of_rem(self, x: Any, y: Any, **_: Any) -> str:
        return self.node("Mod", x, y, fmod=1)

    def of_transpose(self, x: Any, *, permutation: Any, **_: Any) -> str:
        return self.node("Transpose", x, perm=permutation)

    def of_concatenate(self, *xs: Any, dimension: int, **_: Any) -> str:
        return self.node("Concat", *xs, axis=dimension)

    def of_slice(self, x: Any, *, start_indices: Any, limit_indices: Any, strides: Any, **_: Any) -> str:
        steps = _integers(strides or [1] * len(start_indices))
        ends = map(self._shape, (start_indices, limit_indices))
        return self.node("Slice", x, *ends, _integers(range(len(steps))), steps)

    def of_split(self, x: Any, *, sizes: Any, axis: int, **_: Any) -> list[str]:
        edges = np.cumsum([0, *sizes])[:, None]
        return [self.node("Slice", x, *edges[i : i + 2], _integers([axis])) for i in range(len(sizes))]

    def of_pad(self, x: Any, fill: Any, *, padding_config: Any, output: Any, **_: Any) -> str:
        before, after, between = zip(*padding_config, strict=True)
        if any(between):
            raise NotImplementedError
        return self.node("Pad", x, _integers([*before, *after]), fill)

    def of_iota(self, *, output: Any, dimension: int, **_: Any) -> str:
        if not isinstance(count := output.shape[dimension], int):
            raise NotImplementedError
        steps = np.arange(count, dtype=output.dtype).reshape(-1, *[1] * (output.ndim - 1 - dimension))
        return self.node("Expand", steps, self._shape(output.shape))

    def of_reduce_sum(self, x: Any, *, axes: Any, **_: Any) -> str:
        return self.node("ReduceSum", x, _integers(axes), keepdims=0, noop_with_empty_axes=1)

    def of_reduce_max(self, x: Any, *, axes: Any, **_: Any) -> Any:
        return self.node("ReduceMax", x, axes=axes, keepdims=0) if axes else x

    def of_reduce_min(self, x: Any, *, axes: Any, **_: Any) -> Any:
        return self.node("ReduceMin", x, axes=axes, keepdims=0) if axes else x

    def of_argmax(self, x: Any, *, axes: Any, index_dtype: Any, **_: Any) -> str:
        return self.node("Cast", self.node("ArgMax", x, axis=axes[0], keepdims=0), to=_type(index_dtype))

    def of_dot_general(self, a: Any, b: Any, *, forms: Any, dimension_numbers: Any, **_: Any) -> str:
        (summed_a, summed_b), (batch_a, batch_b) = dimension_numbers
        left, right = (
            list(string.ascii_lowercase[: forms[0].ndim]),
            list(string.ascii_lowercase[-forms[1].ndim :]),
        )
        for axis_a, axis_b in zip((*summed_a, *batch_a), (*summed_b, *batch_b), strict=True):
            right[axis_b] = left[axis_a]
        kept = [left[axis] for axis in batch_a] + [x for x in left + right if (x in left) != (x in right)]
        return self.node("Einsum", a, b, equation="{},{}->{}".format(*map("".join, (left, right, kept))))

    def of_gather(
        self, table: Any, rows: Any, *, forms: Any, output: Any, slice_sizes: Any, **params: Any
    ) -> str:
        """Only whole rows of a table."""
        numbers, shape = params["dimension_numbers"], forms[0].shape
        last_axes = tuple(range(output.ndim - len(numbers.offset_dims), output.ndim))
        if (numbers.start_index_map, numbers.offset_dims, slice_sizes) != ((0,), last_axes, (1, *shape[1:])):
            raise NotImplementedError
        rows = self.node(
            "Clip", self.node("Cast", rows, to=_type(np.int64)), _integers(0), _integers(shape[0] - 1)
        )
        return self.of_reshape(self.node("Gather", table, rows), output=output)

    def of_conv_general_dilated(self, x: Any, kernel: Any, *, dimension_numbers: Any, **params: Any) -> str:
        if set(params["lhs_dilation"]) != {1} or params["batch_group_count"] != 1:
            raise NotImplementedError
        of_inputs, of_kernel, of_outputs = dimension_numbers
        convolved = self.node(
            "Conv",
            self.node("Transpose", x, perm=of_inputs),
            self.node("Transpose", kernel, perm=of_kernel),
            strides=params["window_strides"],
            pads=np.ravel(params["padding"], "F").tolist(),
            dilations=params["rhs_dilation"],
            group=params["feature_group_count"],
        )
        return self.node("Transpose", convolved, perm=np.argsort(of_outputs).tolist())
