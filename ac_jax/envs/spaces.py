"""The shapes of observations and actions, read from gymnax's or Gymnasium's spaces by their attributes.

Not by their classes: other libraries bring their own.
"""

import collections
import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ac_jax.errors import ConfigError

UNBOUNDED = 1e30  # gymnax writes "no bound" as the largest float32
MASK = "action_mask"  # the field of an observation that says which actions are legal


@dataclasses.dataclass(frozen=True)
class Part:
    """One array of a space. It is a Box if `categories` is None, and otherwise Discrete."""

    shape: tuple[int, ...]
    categories: int | None = None
    start: int = 0  # the environment's name for category 0
    given_as: str | None = dataclasses.field(default=None, compare=False)  # the environment's own dtype

    @property
    def flat_shape(self) -> tuple[int, ...]:
        """Parts travel flattened: XLA does not vectorise over a short last axis, such as channels."""
        return (math.prod(self.shape),) if self.shape else ()

    @property
    def dtype(self) -> type:
        """The type that it travels in."""
        return np.int32 if self.categories else np.float32

    def outside(self, array: Any) -> Any:
        """Which entries of a split array are no category of this part."""
        return (array < 0) | (array >= self.categories) if self.categories else np.False_


@dataclasses.dataclass(frozen=True)
class Space:
    """A pytree of parts, in hashable form."""

    structure: Any
    parts: tuple[Part, ...]
    stacked: tuple[int, ...] | None = None  # the parts are the entries of one array of this shape
    shape_unknown: bool = False  # of its one Box only the size is known, so any shape of that size will do

    @property
    def discrete(self) -> bool:
        """Whether every part is Discrete."""
        return all(part.categories is not None for part in self.parts)

    @property
    def size(self) -> int:
        """How many numbers one element has, with Discrete parts one-hot."""
        return sum(math.prod(part.shape) * (part.categories or 1) for part in self.parts)

    @functools.cached_property
    def layout(self) -> Any:
        """The structure as plain values, with each part's number in its place."""
        return _layout(self.structure.unflatten(range(self.structure.num_leaves)))

    @functools.cached_property
    def mask(self) -> tuple[int, ...]:
        """The numbers of the parts in the field "action_mask"."""
        pairs = next(iter(self.layout.values())) if isinstance(self.layout, dict) else ()
        return tuple(jax.tree.leaves(_example(dict(pairs).get(MASK), None, dict)))

    @functools.cached_property
    def unmasked(self) -> "Space":
        """The other parts, in a row."""
        parts = tuple(self.without_mask(self.parts))
        return Space(jax.tree.structure((0,) * len(parts)), parts) if parts != self.parts else self

    def without_mask(self, parts: Sequence[Any]) -> list[Any]:
        """Of one thing for each part, those for `unmasked`. A mask that is all there is stays."""
        return [part for index, part in enumerate(parts) if index not in self.mask] or list(parts)

    def matches(self, other: "Space") -> bool:
        """Whether both take the same elements, whichever classes hold them."""
        if self.shape_unknown or other.shape_unknown:
            return (self.layout, self.size, self.discrete) == (other.layout, other.size, other.discrete)
        return (self.layout, self.parts, self.stacked) == (other.layout, other.parts, other.stacked)

    def zeros(self) -> list[Array]:
        """The parts of one element."""
        return [jnp.zeros(part.flat_shape, part.dtype) for part in self.parts]

    def split(self, element: Any) -> list[Array]:
        """The parts of an element, or of a batch of them along leading axes. Any other shape is an error."""
        try:
            given = _leaves(self.layout, element)
            arrays = [jnp.asarray(x, part.dtype) for part, x in zip(self.parts, given, strict=True)]
        except (TypeError, ValueError) as error:
            raise ConfigError(f"this is not an observation of the right form: {error}") from None
        if self.shape_unknown:
            arrays = [_reshaped(arrays[0], self.parts[0].shape)]
        leading = arrays[0].shape[: max(arrays[0].ndim - len(self.parts[0].shape), 0)]
        for index, (part, array) in enumerate(zip(self.parts, arrays, strict=True)):
            if array.shape != leading + part.shape:
                raise ConfigError(
                    f"expected an observation of shape {part.shape}, or a batch of them along "
                    f"leading axes, but got shape {array.shape}"
                )
            arrays[index] = (array - part.start if part.start else array).reshape(leading + part.flat_shape)
        return arrays

    def join(self, arrays: list[Array]) -> Any:
        """The one element that has these parts, as the environment knows it."""
        pairs = zip(self.parts, arrays, strict=True)
        arrays = [array + part.start if part.start else array for part, array in pairs]
        return self.shaped(arrays) if self.stacked is None else jnp.stack(arrays).reshape(self.stacked)

    def shaped(self, arrays: list[Array]) -> Any:
        """The parts, which may be one-hot, in the shapes and the structure of an element."""
        pairs = zip(self.parts, arrays, strict=True)
        return self.structure.unflatten(
            x.reshape(part.shape + x.shape[len(part.flat_shape) :]) for part, x in pairs
        )

    def exportable(self, arrays: list[Any]) -> Any:
        """An element of dicts and tuples alone, which needs none of the environment's classes."""
        return _example(self.layout, arrays, dict)

    def one_hot(self, arrays: list[Array]) -> list[Array]:
        """The parts as floats."""
        return [
            jax.nn.one_hot(array, part.categories) if part.categories else array
            for part, array in zip(self.parts, arrays, strict=True)
        ]

    def vector(self, arrays: list[Array]) -> Array:
        """The parts as one vector of length `size`."""
        return jnp.concatenate([array.ravel() for array in self.one_hot(arrays)])


def _reshaped(array: Array, shape: tuple[int, ...]) -> Array:
    """With this shape in place of the last axes, if they hold as many numbers."""
    axes = (axis for axis in reversed(range(array.ndim)) if math.prod(array.shape[axis:]) == math.prod(shape))
    return array if (axis := next(axes, None)) is None else array.reshape(array.shape[:axis] + shape)


def _children(node: Any) -> dict[Any, Any]:
    """By key, field name or position."""
    pairs, _ = jax.tree_util.flatten_one_level_with_keys(dict(node) if isinstance(node, Mapping) else node)
    return {
        getattr(key, "name", getattr(key, "key", index)): child for index, (key, child) in enumerate(pairs)
    }


def _layout(node: Any) -> Any:
    if node is None or isinstance(node, int):
        return node
    children = [[name, _layout(child)] for name, child in _children(node).items()]
    named = children and all(isinstance(name, str) for name, _ in children)
    return {"dict" if isinstance(node, Mapping) else "fields" if named else "tuple": children}


def structure_of(layout: Any) -> Any:
    """The inverse of `Space.layout`. A named tuple stands in for a class of the environment's."""
    return jax.tree.structure(_example(layout, None, _record))


def _example(layout: Any, parts: list[Any] | None, record: Callable) -> Any:
    if not isinstance(layout, dict):
        return layout if parts is None or layout is None else parts[layout]
    ((kind, pairs),) = layout.items()
    children = {name: _example(child, parts, record) for name, child in pairs}
    return tuple(children.values()) if kind == "tuple" else children if kind == "dict" else record(children)


def _record(fields: dict[str, Any]) -> Any:
    return _named_tuple(tuple(fields))(**fields)


@functools.cache
def _named_tuple(names: tuple[str, ...]) -> Any:
    return collections.namedtuple("Observation", names)


def _leaves(layout: Any, element: Any) -> Iterator[Any]:
    if isinstance(layout, int):
        yield element
    elif layout is not None:
        ((kind, pairs),) = layout.items()
        children = (
            dict(enumerate(element)) if kind == "tuple" and isinstance(element, tuple) else _children(element)
        )
        if children.keys() != dict(pairs).keys():
            raise ValueError(f"expected the parts {list(dict(pairs))}, but got {list(children)}")
        for name, child in pairs:
            yield from _leaves(child, children[name])


def plain_dicts(tree: Any) -> Any:
    """The tree with every mapping as a dict, so that the order of keys does not matter."""
    return {key: plain_dicts(value) for key, value in tree.items()} if isinstance(tree, Mapping) else tree


def observation_space(declared: Any, example: Any) -> Space:
    """Shapes come from a real observation, since some environments declare them wrongly."""
    arrays, structure = jax.tree.flatten(plain_dicts(example))
    members = _members_in_order(declared, structure)
    if len(members) != len(arrays):
        raise ConfigError(f"reset gives {len(arrays)} arrays, but the observation space has {len(members)}")

    def part(member: Any, array: Any) -> Part:
        shape, dtype = jnp.shape(array), jnp.result_type(array).name
        if (choices := _choices(member)) is not None:
            counts, starts = choices
            return Part(shape, int((counts + starts).max() - starts.min()), int(starts.min()), dtype)
        if not hasattr(member, "low"):
            raise _unsupported("observation", member, "Box, Discrete, or a Dict or Tuple of them")
        return Part(shape, given_as=dtype)

    return Space(structure, tuple(map(part, members, arrays)))


def action_space(declared: Any) -> Space:
    """One Box, or any number of Discrete choices."""
    members, structure = jax.tree.flatten(_members(declared))
    choices = [found for member in members if (found := _choices(member)) is not None]
    if members and len(choices) == len(members):
        pairs = (pair for counts, starts in choices for pair in zip(counts.flat, starts.flat, strict=True))
        parts = tuple(Part((), int(count), int(start)) for count, start in pairs)
        if not any(counts.ndim for counts, _ in choices):
            return Space(structure, parts)
        if members == [declared]:
            return Space(structure, parts, stacked=choices[0][0].shape)
    if hasattr(declared, "low") and jnp.issubdtype(getattr(declared, "dtype", np.float32), np.floating):
        return Space(structure, (Part(np.empty(declared.shape).shape),))
    supported = "a float Box, Discrete, MultiDiscrete, MultiBinary, or a Dict or Tuple of Discrete"
    raise _unsupported("action", declared, supported)


def bounds(declared: Any, space: Space) -> tuple[Array, Array]:
    """The lowest and highest value of each number in a space of Boxes, but for a mask, as two vectors."""
    pairs = space.without_mask(
        list(zip(_members_in_order(declared, space.structure), space.parts, strict=True))
    )

    def vector(side: str) -> Array:
        sides = [jnp.full(part.shape, getattr(member, side), np.float32) for member, part in pairs]
        return space.unmasked.vector(sides)

    return vector("low"), vector("high")


def _members_in_order(declared: Any, structure: Any) -> list[Any]:
    """One for each leaf of an element. A Dict space may describe a dataclass, whose order differs."""

    def by_name(tree: Any) -> dict[str, Any]:
        leaves = jax.tree.leaves_with_path(tree)
        return {jax.tree_util.keystr(path, simple=True, separator="."): leaf for path, leaf in leaves}

    members, names = by_name(_members(declared)), by_name(structure.unflatten(range(structure.num_leaves)))
    return [members[name] for name in (names if names.keys() == members.keys() else members)]


def _members(space: Any) -> Any:
    inner = getattr(space, "spaces", None)
    if isinstance(inner, Mapping):
        return {name: _members(member) for name, member in inner.items()}
    if type(space).__name__ == "OneOf":  # it has `spaces`, but an element is only one of them
        return space
    return space if inner is None else tuple(_members(member) for member in inner)


def _choices(space: Any) -> tuple[np.ndarray, np.ndarray] | None:
    """For each entry of a discrete space, how many values it has and the first of them."""
    if any(kind.__name__ == "MultiBinary" for kind in type(space).__mro__):  # its `n` is its shape
        counts = np.full(space.shape, 2)
    elif (given := getattr(space, "nvec", getattr(space, "n", None))) is not None:
        counts = np.asarray(given)
    else:
        return None
    if counts.size == 0 or counts.min() < 1:
        raise ConfigError(f"the space {space} is empty")
    return counts, np.broadcast_to(getattr(space, "start", 0), counts.shape)


def _unsupported(role: str, space: Any, supported: str) -> ConfigError:
    return ConfigError(f"the {role} space {type(space).__name__} is not supported; use {supported}")
