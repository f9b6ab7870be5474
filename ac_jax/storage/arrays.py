"""A pytree's arrays by name, so that a stored one needs no pickled structure."""

import hashlib
import io
import zipfile
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from ac_jax.backend.keys import is_key
from ac_jax.errors import StorageError

Arrays = dict[str, np.ndarray]
# Rearranges a tree into dicts whose keys are the stored names, so that those outlive the classes.
Naming = Callable[[Any], Any]
DAMAGE = (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile)  # what reading a damaged file raises


def named(tree: Any) -> Arrays:
    """Each leaf under its path, such as "weights/actor". A typed key is stored as its raw data."""
    raw = jax.tree.map(lambda leaf: jax.random.key_data(leaf) if is_key(leaf) else leaf, tree)
    return {name: np.asarray(leaf) for name, leaf in _by_name(jax.device_get(raw)).items()}


def rebuilt(template: Any, naming: Naming, arrays: Arrays, leading: tuple[int, ...] = ()) -> Any:
    """The inverse of `named(naming(tree))`, for a tree of the template's form. The arrays must all fit."""
    leaves, structure = jax.tree.flatten(template)
    places = _by_name(naming(jax.tree.unflatten(structure, range(len(leaves)))))
    for name in sorted(places.keys() ^ arrays.keys()):
        raise Misfit(f"{name} is {'not stored' if name in places else 'stored, and has no place'}")
    for name, place in places.items():
        leaves[place] = _fitted(name, arrays[name], leaves[place], leading)
    return jax.tree.unflatten(structure, leaves)


class Misfit(StorageError):
    """What is stored is sound, but was written for another environment, model or optimiser."""

    def __str__(self) -> str:
        return f"the stored arrays do not fit: {self.args[0]}"


def _fitted(name: str, array: np.ndarray, expected: Any, leading: tuple[int, ...]) -> Any:
    if is_key(expected):
        raw = _fitted(name, array, jax.eval_shape(jax.random.key_data, expected), leading)
        return jax.random.wrap_key_data(raw, dtype=expected.dtype)
    if array.dtype.kind == "V" and array.itemsize == expected.dtype.itemsize:  # NumPy's name for bfloat16
        array = array.view(expected.dtype)
    if array.shape != leading + expected.shape or array.dtype != expected.dtype:
        wanted = f"{expected.dtype} of shape {leading + expected.shape}"
        raise Misfit(f"{name} is {array.dtype} of shape {array.shape}, not {wanted}")
    return array


def _by_name(tree: Any) -> dict[str, Any]:
    pairs = jax.tree.leaves_with_path(tree)
    leaves = {
        jax.tree_util.keystr(path, simple=True, separator="/").replace(".", "/"): x for path, x in pairs
    }
    if len(leaves) != len(pairs):
        raise StorageError(
            "two arrays would be stored under one name: keep '.' and '/' out of a state's keys"
        )
    return leaves


def as_npz(arrays: Arrays) -> bytes:
    """What `numpy.load` reads."""
    content = io.BytesIO()
    np.savez(content, allow_pickle=False, **arrays)
    return content.getvalue()


def from_npz(content: bytes) -> Arrays:
    """The inverse of `as_npz`."""
    with np.load(io.BytesIO(content), allow_pickle=False) as archive:
        return dict(archive)


def checksum(arrays: Arrays) -> str:
    """Changes with any name or any bit."""
    digest = hashlib.sha256()
    for name in sorted(arrays):
        digest.update(name.encode() + arrays[name].tobytes())
    return digest.hexdigest()
