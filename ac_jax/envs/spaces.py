"""The shapes of observations and actions, read from gymnax-style spaces by their attributes.

Not by their classes: other libraries bring their own.
"""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ac_jax.errors import ConfigError

UNBOUNDED = 1e30  # gymnax writes "no bound" as the largest float32


@dataclasses.dataclass(frozen=True)
class Part:
    """One array of a space. It is a Box if `categories` is None, and otherwise Discrete."""

    shape: tuple[int, ...]
    categories: int | None = None

    @property
    def flat_shape(self) -> tuple[int, ...]:
        """Parts travel flattened: XLA does not vectorise over a short last axis, such as channels."""
        return (math.prod(self.shape),) if self.shape else ()

    @property
    def dtype(self) -> type:
        """The type that it travels in."""
        return np.int32 if self.categories else np.float32


@dataclasses.dataclass(frozen=True)
class Space:
    """A pytree of parts, in hashable form."""

    structure: Any
    parts: tuple[Part, ...]

    @property
    def discrete(self) -> bool:
        """Whether every part is Discrete."""
        return all(part.categories is not None for part in self.parts)

    @property
    def size(self) -> int:
        """How many numbers one element has, with Discrete parts one-hot."""
        return sum(math.prod(part.shape) * (part.categories or 1) for part in self.parts)

    def zeros(self) -> list[Array]:
        """The parts of one element."""
        return [jnp.zeros(part.flat_shape, part.dtype) for part in self.parts]

    def split(self, element: Any) -> list[Array]:
        """The parts of an element, or of a batch of them along leading axes. Any other shape is an error."""
        try:
            given = self.structure.flatten_up_to(plain_dicts(element))
            arrays = [jnp.asarray(x, part.dtype) for part, x in zip(self.parts, given, strict=True)]
        except (TypeError, ValueError) as error:
            raise ConfigError(f"this is not an observation of the right form: {error}") from None
        leading = arrays[0].shape[: max(arrays[0].ndim - len(self.parts[0].shape), 0)]
        for index, (part, array) in enumerate(zip(self.parts, arrays, strict=True)):
            if array.shape != leading + part.shape:
                raise ConfigError(
                    f"expected an observation of shape {part.shape}, or a batch of them along "
                    f"leading axes, but got shape {array.shape}"
                )
            arrays[index] = array.reshape(leading + part.flat_shape)
        return arrays

    def join(self, arrays: list[Array]) -> Any:
        """The one element that has these parts, which may be one-hot."""
        pairs = zip(self.parts, arrays, strict=True)
        arrays = [x.reshape(part.shape + x.shape[len(part.flat_shape) :]) for part, x in pairs]
        return jnp.stack(arrays) if self.structure is None else self.structure.unflatten(arrays)

    def one_hot(self, arrays: list[Array]) -> list[Array]:
        """The parts as floats."""
        return [
            jax.nn.one_hot(array, part.categories) if part.categories else array
            for part, array in zip(self.parts, arrays, strict=True)
        ]

    def vector(self, arrays: list[Array]) -> Array:
        """The parts as one vector of length `size`."""
        return jnp.concatenate([array.ravel() for array in self.one_hot(arrays)])


def plain_dicts(tree: Any) -> Any:
    """The tree with every mapping as a dict, so that the order of keys does not matter."""
    return {key: plain_dicts(value) for key, value in tree.items()} if isinstance(tree, Mapping) else tree


def observation_space(declared: Any, example: Any) -> Space:
    """Shapes come from a real observation, since some environments declare them wrongly."""
    arrays, structure = jax.tree.flatten(plain_dicts(example))
    members = _members_in_order(declared, structure)
    if len(members) != len(arrays):
        raise ConfigError(f"reset gives {len(arrays)} arrays, but the observation space has {len(members)}")
    for member in members:
        if not (hasattr(member, "n") or hasattr(member, "low")):
            raise _unsupported("observation", member, "Box, Discrete, or a Dict or Tuple of them")
    pairs = zip(members, arrays, strict=True)
    return Space(structure, tuple(Part(array.shape, _categories(member)) for member, array in pairs))


def action_space(declared: Any) -> Space:
    """One Box, or any number of Discrete choices."""
    if hasattr(declared, "nvec"):  # a MultiDiscrete: one array in place of a tuple
        return Space(None, tuple(Part((), int(count)) for count in declared.nvec))
    members, structure = jax.tree.flatten(_members(declared))
    if members and all(_categories(member) for member in members):
        return Space(structure, tuple(Part((), _categories(member)) for member in members))
    if hasattr(declared, "low") and jnp.issubdtype(getattr(declared, "dtype", np.float32), np.floating):
        return Space(structure, (Part(np.empty(declared.shape).shape),))
    raise _unsupported("action", declared, "a float Box, Discrete, or a Dict or Tuple of Discrete")


def bounds(declared: Any, space: Space) -> tuple[Array, Array]:
    """The lowest and highest value of each number in a space of Boxes, as two vectors."""
    pairs = list(zip(_members_in_order(declared, space.structure), space.parts, strict=True))

    def vector(side: str) -> Array:
        sides = [jnp.full(part.shape, getattr(member, side), np.float32) for member, part in pairs]
        return space.vector(sides)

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
    return space if inner is None else tuple(_members(member) for member in inner)


def _categories(space: Any) -> int | None:
    return int(space.n) if hasattr(space, "n") else None


def _unsupported(role: str, space: Any, supported: str) -> ConfigError:
    return ConfigError(f"the {role} space {type(space).__name__} is not supported; use {supported}")
