"""Refusing work that cannot fit, before it takes the machine down."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.extend.core
import psutil

from ac_jax.backend.hardware import local_devices, on_cpu
from ac_jax.errors import ConfigError

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def host_bytes() -> int:
    """The most that this process could still take: the machine's memory, or a limit set on the process."""
    process, limits = psutil.Process(), [psutil.virtual_memory().total]
    if _CONTAINER_LIMIT.exists() and (text := _CONTAINER_LIMIT.read_text().strip()).isdigit():
        limits.append(int(text))
    if psutil.LINUX and (cap := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
        limits.append(cap - process.memory_info().vms)
    return min(limits)


def require(needed: int, available: int, advice: str) -> None:
    """Raise `ConfigError` if so many bytes do not fit."""
    if needed > available:
        raise ConfigError(
            f"this would take {needed / 2**30:,.1f} GiB of memory, "
            f"and the limit here is {available / 2**30:,.1f} GiB: {advice}"
        )


def require_room_for(program: Any, devices: int, advice: str) -> None:
    """Check a compiled program, by XLA's own count of what each of its devices needs."""
    if (sizes := program.memory_analysis()) is None:
        return
    needed = sizes.argument_size_in_bytes + sizes.output_size_in_bytes + sizes.temp_size_in_bytes
    require(needed * (min(devices, len(local_devices())) if on_cpu() else 1), device_bytes(), advice)


def device_bytes() -> int:
    """An accelerator's own memory, or else the host's."""
    return (local_devices()[0].memory_stats() or {}).get("bytes_limit") or host_bytes()


def intermediate_bytes(function: Callable, *arguments: Any) -> int:
    """Of all that a function computes on its way: the most that its gradient can need to keep."""

    def within(jaxpr: Any) -> int:
        own = bytes_of([value.aval for equation in jaxpr.eqns for value in equation.outvars])
        return own + sum(map(within, jax.extend.core.subjaxprs(jaxpr)))

    return within(jax.make_jaxpr(function)(*arguments).jaxpr)


def bytes_of(tree: Any) -> int:
    """Of arrays, or of their shapes."""
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))
