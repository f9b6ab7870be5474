"""Many runs at once: grouped by what must compile apart, vmapped, and spread over every device."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import PartitionSpec

from ac_jax.backend.programs import Kernels, Program
from ac_jax.core.hardware import lone_device, on_cpu
from ac_jax.training import placement
from ac_jax.training.plan import Plan

_CPU_ENVIRONMENTS = 128  # on each device: enough to hide the cost of launching each operation
_CPU_BYTES = 16 * 2**20  # on each device: about its share of the last cache
_ACCELERATOR_BYTES = 4 * 2**30


def groups(plans: Sequence[Plan]) -> list[list[int]]:
    """The plans' indices, gathered so that within a group only floats differ."""
    found: dict[Any, list[int]] = {}
    for index, plan in enumerate(plans):
        leaves, structure = jax.tree.flatten(plan)
        found.setdefault((structure, tuple(map(np.shape, leaves)), plan.window_ends.tobytes()), []).append(
            index
        )
    return list(found.values())


def training_lanes(plan: Plan) -> int:
    """How many runs one device trains side by side, at most."""
    copies = 4 + (3 * plan.num_envs if plan.traced else 0)
    run_bytes = copies * plan.weight_bytes() + 2 * plan.rollout_bytes() + 64 * len(plan.window_ends)
    if on_cpu():
        # A lone device has no turns to take, and its threads share large kernels best.
        work = plan.num_envs * (1 if lone_device() else placement.network_size(plan))
        return max(int(placement.cache_factor() * min(_CPU_ENVIRONMENTS / work, _CPU_BYTES / run_bytes)), 1)
    return max(_ACCELERATOR_BYTES // (run_bytes + 4096 * plan.update_steps), 1)


@dataclasses.dataclass
class RunBatch:
    """Runs of one group that go side by side. Each is a (setting, seed) row."""

    runs: np.ndarray
    padded: np.ndarray  # with repeats, so that every device has all its lanes and functions compile once
    lanes: int  # the runs that one device holds
    plan: Plan  # whose floats have one entry for each padded run, where they vary
    varying: tuple[bool, ...]
    kernels: Kernels

    def map(self, function: Callable, each: Any, *shared: Any, runs_once: bool = False) -> Any:
        """`function(plan, each, *shared)` for every padded run. The outputs stay on the devices."""
        arrays, structure = jax.tree.flatten((self.plan, each, *shared))
        batched = self.varying + (True,) * len(jax.tree.leaves(each))
        batched += (False,) * (len(arrays) - len(batched))
        if jax.process_count() > 1:
            arrays = list(map(_distributed, placement.run_specs(batched), arrays))
        static = ("function", function), ("structure", structure), ("batched", batched)
        return Program(_each_run, static, self.kernels._replace(runs_once=runs_once), jax.device_count())(
            *arrays
        )

    def fetch(self, outputs: Any) -> Any:
        """What `map` gave, in every process."""
        if jax.process_count() > 1:
            outputs = multihost_utils.process_allgather(outputs, tiled=True)
        return jax.device_get(outputs)

    def put(self, each: Any) -> Any:
        """Undo `fetch`."""
        return jax.tree.map(functools.partial(_distributed, PartitionSpec(placement.AXIS)), each)

    def at_turn(self, turn: int) -> "RunBatch":
        """The runs on the devices at this turn, going round and round the batch."""
        held = jax.device_count() * self.lanes
        rows = (turn * held + np.arange(held)) % len(self.padded)
        runs = self.padded[rows]
        return dataclasses.replace(self, runs=runs, padded=runs, plan=_rows(self.plan, self.varying, rows))


def _rows(plan: Plan, varying: tuple[bool, ...], rows: np.ndarray) -> Plan:
    leaves, structure = jax.tree.flatten(plan)
    leaves = [leaf[rows] if varies else leaf for leaf, varies in zip(leaves, varying, strict=True)]
    return jax.tree.unflatten(structure, leaves)


def cut(
    plans: dict[int, Plan], runs: np.ndarray, most_lanes: int, take_turns: bool = False
) -> Iterator[RunBatch]:
    """One group's runs, in batches that fill the devices. `plans` has the group's plans by setting.

    To `take_turns`, runs too few to reach every device join the batch before them.
    """
    devices = jax.device_count()
    lanes = math.ceil(len(runs) / (math.ceil(len(runs) / (most_lanes * devices)) * devices))
    size = devices * lanes
    starts = range(size, len(runs) - (size - lanes if take_turns else 0), size)
    first = next(iter(plans.values()))
    settings, kernels = np.array(list(plans)), placement.kernels(first, lanes)
    columns = [np.stack(column) for column in zip(*map(jax.tree.leaves, plans.values()), strict=True)]
    columns = [column.astype(jax.dtypes.canonicalize_dtype(column.dtype)) for column in columns]
    varying = tuple(not np.array_equal(column[1:], column[:-1]) for column in columns)
    leaves = (column if varies else column[0] for column, varies in zip(columns, varying, strict=True))
    stacked = jax.tree.unflatten(jax.tree.structure(first), leaves)
    for own in np.split(runs, starts):
        padded = np.resize(own, (max(size, len(own) + -len(own) % lanes), 2))
        rows = np.searchsorted(settings, padded[:, 0])
        yield RunBatch(own, padded, lanes, _rows(stacked, varying, rows), varying, kernels)


def _each_run(*arrays: Any, function: Callable, structure: Any, batched: tuple[bool, ...]) -> Any:
    mesh = placement.mesh(jax.devices())
    return placement.over_runs(lambda *arrays: function(*structure.unflatten(arrays)), batched, mesh)(*arrays)


def _distributed(spec: PartitionSpec, array: Any) -> jax.Array:
    if isinstance(array, jax.Array):  # an earlier output
        return array
    sharding = jax.NamedSharding(placement.mesh(jax.devices()), spec)
    return jax.make_array_from_callback(array.shape, sharding, np.asarray(array).__getitem__)
