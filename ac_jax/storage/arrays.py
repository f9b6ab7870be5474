"""A pytree's arrays by name, so that a stored one needs no pickled structure."""

import hashlib
from typing import Any

import jax
import numpy as np

from ac_jax.errors import StorageError

Arrays = dict[str, np.ndarray]


def named(tree: Any) -> Arrays:
    """Each leaf under its dotted path."""
    return {_name(path): np.asarray(leaf) for path, leaf in jax.tree.leaves_with_path(jax.device_get(tree))}


def rebuilt(template: Any, arrays: Arrays, leading: tuple[int, ...] = ()) -> Any:
    """The template's structure, filled with the stored arrays, which must all fit."""

    def fill(path: Any, expected: Any) -> np.ndarray:
        array = arrays.get(_name(path))
        if array is None or array.shape != leading + expected.shape or array.dtype != expected.dtype:
            raise StorageError(
                f"the stored {_name(path)} does not fit: is this the same environment and model?"
            )
        return array

    if len(arrays) != len(jax.tree.leaves(template)):
        raise StorageError("the stored arrays do not fit: is this the same environment, model and optimizer?")
    return jax.tree.map_with_path(fill, template)


def checksum(arrays: Arrays) -> str:
    """Changes with any name or any bit."""
    digest = hashlib.sha256()
    for name in sorted(arrays):
        digest.update(name.encode() + arrays[name].tobytes())
    return digest.hexdigest()


def _name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")
