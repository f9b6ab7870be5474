"""Many runs at once: grouped by what must compile apart, vmapped, and spread over every device."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils

from ac_jax.backend import hardware
from ac_jax.backend.options import Kernels
from ac_jax.backend.programs import Program
from ac_jax.backend.shards import mesh, specs


@dataclasses.dataclass
class Stack:
    """Runs that go side by side. Each is a row of two numbers, of which the first picks its settings."""

    runs: np.ndarray
    padded: np.ndarray  # with repeats, so that every device is full and functions compile once
    per_device: int
    settings: Any  # a tree whose arrays have one entry for each padded run, where they vary
    varying: tuple[bool, ...]
    kernels: Kernels

    def map(
        self, function: Callable, each: Any, *shared: Any, runs_once: bool = False, donated: Any = False
    ) -> Any:
        """`function(settings, each, *shared)` for every padded run. The outputs stay on the devices."""
        arrays, structure = jax.tree.flatten((self.settings, each, *shared))
        batched = self.varying + (True,) * len(jax.tree.leaves(each))
        batched += (False,) * (len(arrays) - len(batched))
        if jax.process_count() > 1:
            arrays = list(map(distributed, batched, arrays))
        static = (
            ("function", function),
            ("structure", structure),
            ("batched", batched),
            ("devices", hardware.devices()),
        )
        kernels = self.kernels._replace(runs_once=runs_once)
        flags = jax.tree.leaves(jax.tree.broadcast((False, donated, False), (self.settings, each, shared)))
        return Program(_each_run, static, kernels, len(hardware.devices()), donated=tuple(flags))(*arrays)

    def fetch(self, outputs: Any) -> Any:
        """What `map` gave for the real runs, in every process."""
        if jax.process_count() > 1:
            outputs = multihost_utils.process_allgather(outputs, tiled=True)
        return rows_of(jax.device_get(outputs), slice(len(self.runs)))

    def only(self, rows: np.ndarray, **fields: Any) -> "Stack":
        """These of the padded runs."""
        leaves, structure = jax.tree.flatten(self.settings)
        leaves = [leaf[rows] if varies else leaf for leaf, varies in zip(leaves, self.varying, strict=True)]
        fields = {"runs": self.padded[rows], "padded": self.padded[rows]} | fields
        return dataclasses.replace(self, settings=jax.tree.unflatten(structure, leaves), **fields)


def cut(
    settings: Mapping[int, Any],
    runs: np.ndarray,
    most: int,
    kernels: Callable[[int], Kernels],
    take_turns: bool = False,
    suiting: Sequence[int] = (),
) -> Iterator[Stack]:
    """Runs whose settings differ only in their arrays, in stacks that put up to `most` on each device.

    To `take_turns`, runs too few to reach every device join the stack before them. Calls that are
    `suiting` the same numbers of runs get stacks of one size, so they round alike and compile once.
    """
    # Padding costs a CPU its full time, and an accelerator next to none.
    devices, count = len(hardware.devices()), (min if hardware.on_cpu() else max)(suiting or [len(runs)])
    per_device = math.ceil(count / (math.ceil(count / (most * devices)) * devices))
    size, numbers = devices * per_device, np.array(list(settings))
    columns = [np.stack(column) for column in zip(*map(jax.tree.leaves, settings.values()), strict=True)]
    columns = [column.astype(jax.dtypes.canonicalize_dtype(column.dtype)) for column in columns]
    varying = tuple(not np.array_equal(column[1:], column[:-1]) for column in columns)
    leaves = (column if varies else column[0] for column, varies in zip(columns, varying, strict=True))
    stacked = jax.tree.unflatten(jax.tree.structure(settings[int(numbers[0])]), leaves)
    every = Stack(numbers, numbers, per_device, stacked, varying, kernels(per_device))
    for own in np.split(runs, range(size, len(runs) - (size - per_device if take_turns else 0), size)):
        padded = np.resize(own, (max(size, len(own) + -len(own) % per_device), 2))
        yield every.only(np.searchsorted(numbers, padded[:, 0]), runs=own, padded=padded)


def wide_runs_per_device() -> int:
    """For runs that each fill a CPU's chunk on their own."""
    return 1 if hardware.on_cpu() else 256


def spread_under_vmap(function: Callable, devices: int) -> Callable:
    """The same function, whose runs go to so many devices if a user's `vmap` is around it."""
    wrapped = jax.custom_batching.custom_vmap(function)

    @wrapped.def_vmap
    def spread(runs: int, batched: Any, *arguments: Any) -> Any:
        (arrays, structure), flags = jax.tree.flatten(arguments), jax.tree.leaves(batched)
        padding = functools.partial(jnp.take, indices=jnp.arange(runs + -runs % devices) % runs, axis=0)
        padded = (padding(array) if flag else array for array, flag in zip(arrays, flags, strict=True))
        outputs = _each_run(
            *padded, function=function, structure=structure, batched=flags, devices=hardware.local_devices()
        )
        return rows_of(outputs, slice(runs)), jax.tree.map(lambda _: True, outputs)

    return wrapped if devices > 1 else function


def rows_of(tree: Any, rows: slice | int | np.ndarray) -> Any:
    """These rows of every array."""
    return jax.tree.map(lambda array: array[rows], tree)


def distributed(split: bool, array: Any) -> jax.Array:
    """An array that every process holds whole, on the devices of all."""
    if isinstance(array, jax.Array):  # an earlier output
        return array
    sharding = jax.NamedSharding(mesh(hardware.devices()), specs(split))
    return jax.make_array_from_callback(array.shape, sharding, np.asarray(array).__getitem__)


def agreed(value: Any) -> Any:
    """The first process's value: processes that share one computation must make the same calls."""
    return multihost_utils.broadcast_one_to_all(value) if jax.process_count() > 1 else value


def _each_run(
    *arrays: Any, function: Callable, structure: Any, batched: Sequence[bool], devices: Sequence[Any]
) -> Any:
    """`vmap` over those of the arrays that are batched, with an equal share on each device."""

    def one_run(*arrays: Any) -> Any:
        return function(*jax.tree.unflatten(structure, arrays))

    def one_device(*arrays: Any) -> Any:
        if len(arrays[list(batched).index(True)]) > 1:
            return jax.vmap(one_run, [0 if flag else None for flag in batched])(*arrays)
        alone = (array[0] if flag else array for array, flag in zip(arrays, batched, strict=True))
        return jax.tree.map(lambda output: output[None], one_run(*alone))

    inputs = specs(tuple(batched))
    return jax.shard_map(
        one_device, mesh=mesh(devices), in_specs=inputs, out_specs=specs(True), check_vma=False
    )(*arrays)
