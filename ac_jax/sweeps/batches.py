"""Many runs at once: grouped by what must compile apart, vmapped, and spread over every device."""

import functools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import PartitionSpec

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
    if placement.on_cpu():
        return max(
            int(placement.cache_factor() * min(_CPU_ENVIRONMENTS / plan.num_envs, _CPU_BYTES / run_bytes)), 1
        )
    return max(_ACCELERATOR_BYTES // (run_bytes + 4096 * plan.update_steps), 1)


def map_runs(
    function: Callable,
    plans: dict[int, Plan],
    runs: np.ndarray,
    inputs: Callable[[np.ndarray], Any],
    most_lanes: int,
) -> Iterator[tuple[np.ndarray, Any]]:
    """Each batch of runs, with `function(plan, input)` stacked over it.

    `plans` is one group, by setting. `runs` has one (setting, seed) row per run, and `inputs(runs)`
    stacks what else they need. Batches have equal sizes, so the function compiles once.
    """
    devices = jax.device_count()
    lanes = math.ceil(len(runs) / (math.ceil(len(runs) / (most_lanes * devices)) * devices))
    settings, first = np.array(list(plans)), next(iter(plans.values()))
    columns = [np.stack(column) for column in zip(*map(jax.tree.leaves, plans.values()), strict=True)]
    columns = [column.astype(jax.dtypes.canonicalize_dtype(column.dtype)) for column in columns]
    varying = tuple(not np.array_equal(column[1:], column[:-1]) for column in columns)
    for start in range(0, len(runs), lanes * devices):
        batch = runs[start : start + lanes * devices]
        padded = np.resize(batch, (lanes * devices, 2))
        rows = np.searchsorted(settings, padded[:, 0])
        leaves = [
            column[rows] if varies else column[0] for column, varies in zip(columns, varying, strict=True)
        ]
        arrays, structure = jax.tree.flatten((jax.tree.structure(first).unflatten(leaves), inputs(padded)))
        batched = varying + (True,) * (len(arrays) - len(varying))
        outputs = _spread(function, structure, batched, first.model.sparse)(arrays)
        yield batch, jax.tree.map(operator.itemgetter(slice(len(batch))), outputs)


@functools.cache
def _spread(function: Callable, structure: Any, batched: tuple[bool, ...], sparse: bool) -> Callable:
    mesh = placement.mesh(jax.devices())
    mapped = placement.over_runs(lambda *arrays: function(*structure.unflatten(arrays)), batched, mesh)
    compiled = placement.compiled(mapped, mesh.size, sparse)

    def distribute(spec: PartitionSpec, array: np.ndarray) -> jax.Array:
        return jax.make_array_from_callback(array.shape, jax.NamedSharding(mesh, spec), array.__getitem__)

    def call(arrays: list[np.ndarray]) -> Any:
        if jax.process_count() == 1:
            return jax.device_get(compiled(*arrays))
        outputs = compiled(*map(distribute, placement.run_specs(batched), arrays))
        return multihost_utils.process_allgather(outputs, tiled=True)

    return call
