"""Which devices do what, and how XLA compiles for them. All of it follows from shapes, never from timing."""

import contextlib
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import Mesh, PartitionSpec

from ac_jax.backend.programs import Kernels
from ac_jax.core.hardware import lone_device, on_cpu
from ac_jax.errors import ConfigError
from ac_jax.training.plan import MOST_TICKS, Plan

AXIS = "devices"
_LEAST_ACCELERATOR_SHARE = 16_384
_PASSES_PER_CALL = 8192  # of a network over one chunk; each leaves up to 40 kB queued


def cache_factor() -> int:
    """A lone CPU device spreads each kernel over the cores, which pays only for large pieces of work."""
    return 8 if lone_device() else 1


def kernels(plan: Plan, lanes: int = 1) -> Kernels:
    """For so many runs side by side."""
    steps = lanes * plan.algorithm.steps_per_gradient(plan.task, plan.model, plan.num_envs)
    return Kernels(
        plan.model.sparse, lone_device() and plan.model.neural and steps * network_size(plan) >= 1024
    )


def free_devices() -> list[Any]:
    """This process's devices; or just one, inside a `shard_map` or `pmap` of the user's."""
    return jax.local_devices()[: None if jax.sharding.get_abstract_mesh().empty else 1]


def mesh(devices: Sequence[Any]) -> Mesh:
    """The devices along one axis."""
    return Mesh(list(devices), (AXIS,))


def network_size(plan: Plan) -> float:
    """How many times the work of the default network one step takes, and at least 1."""
    return max(plan.weight_bytes() / 40_000, 1) if plan.model.neural else 1


def shard_count(plan: Plan) -> int:
    """Over how many devices one run's environments are spread."""
    most = min(len(free_devices()), plan.num_envs)
    if most == 1 or not vars(type(plan.algorithm)).get("splits_over_devices"):
        return 1
    # With fewer steps on each device between two exchanges, the exchange costs more than it saves.
    least: float = _LEAST_ACCELERATOR_SHARE
    if on_cpu():
        least = min(plan.model.chunk_steps // 4, 24 + 256 / network_size(plan))
    for shards in range(most, 1, -1):
        with contextlib.suppress(ConfigError):  # such as minibatches that do not divide one share
            share = math.ceil(plan.num_envs / shards)
            if plan.algorithm.steps_per_gradient(plan.task, plan.model, share) >= least:
                return shards
    return 1


def ticks_per_call(plan: Plan) -> int:
    """How long one compiled call may keep several CPU devices busy.

    Each matrix product queues a task for XLA's threads. While all of those are running devices, none clears
    the queue, and it grows until the call ends.
    """
    if not on_cpu() or plan.model.sparse:
        return MOST_TICKS
    passes = plan.rollout_length * math.ceil(plan.num_envs / plan.model.chunk_steps)
    return max(_PASSES_PER_CALL // (passes * (8 if plan.model.recurrent else 1)), 1) * plan.update_ticks


def may_spread_uncut(plan: Plan) -> bool:
    """A transformed run cannot be cut into calls. Past a few calls' worth, it must keep to one device."""
    return int(plan.window_ends[-1]) <= 6 * ticks_per_call(plan)


def run_specs(batched: Sequence[bool]) -> tuple[PartitionSpec, ...]:
    """Arrays with one entry per run are split over the devices, and the others copied."""
    return tuple(PartitionSpec(AXIS) if flag else PartitionSpec() for flag in batched)


def over_runs(function: Callable, batched: Sequence[bool], devices: Mesh) -> Callable:
    """`vmap` over those of the function's arrays that are batched, with an equal share on each device."""

    def one_device(*arrays: Any) -> Any:
        if len(arrays[list(batched).index(True)]) > 1:
            return jax.vmap(function, [0 if flag else None for flag in batched])(*arrays)
        alone = (array[0] if flag else array for array, flag in zip(arrays, batched, strict=True))
        return jax.tree.map(lambda output: output[None], function(*alone))

    split = PartitionSpec(AXIS)
    return jax.shard_map(
        one_device, mesh=devices, in_specs=run_specs(batched), out_specs=split, check_vma=False
    )


def spread_under_vmap(function: Callable, devices: Mesh) -> Callable:
    """The same function, whose runs go to all the devices if a user's `vmap` is around it."""
    wrapped = jax.custom_batching.custom_vmap(function)

    @wrapped.def_vmap
    def spread(runs: int, batched: Any, *arguments: Any) -> Any:
        (arrays, structure), flags = jax.tree.flatten(arguments), jax.tree.leaves(batched)
        padding = functools.partial(jnp.take, indices=jnp.arange(runs + -runs % devices.size) % runs, axis=0)
        padded = (padding(array) if flag else array for array, flag in zip(arrays, flags, strict=True))
        outputs = over_runs(lambda *arrays: function(*jax.tree.unflatten(structure, arrays)), flags, devices)(
            *padded
        )
        return jax.tree.map(lambda output: output[:runs], outputs), jax.tree.map(lambda _: True, outputs)

    return wrapped
