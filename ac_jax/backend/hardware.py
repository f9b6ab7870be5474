"""The facts about the machine that the tuning depends on, and the switch that turns it off."""

import contextlib
import contextvars
import functools
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax

from ac_jax.errors import notice

PLAIN = os.environ.get("AC_JAX_PLAIN", "0") not in ("", "0")
USES_INTERNALS = not PLAIN and jax.__version_info__[:2] == (0, 11)  # the release that they are written for

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/cpu.max")
_ONLY_JAX_DEVICES = contextvars.ContextVar("only_jax_devices", default=False)


def devices() -> tuple[Any, ...]:
    """Those that work goes to, in all processes: the one of `jax.default_device`, if that is set.

    JAX fixes its CPU devices as it starts, by default at one. Work then goes to others, one for each core.
    """
    if not isinstance(chosen := jax.config.values["jax_default_device"], str | None):
        return (chosen,)
    given = tuple(jax.devices(chosen))
    lone_by_default = len(given) == 1 and given[0].platform == "cpu" and _asked_for() is None
    if lone_by_default and USES_INTERNALS and not _ONLY_JAX_DEVICES.get() and cores() > 1:
        from ac_jax.backend.internals.clients import new_cpu_devices

        return new_cpu_devices(cores())
    return given


@contextlib.contextmanager
def only_jax_devices() -> Iterator[None]:
    """For work inside a user's transformation, whose arrays stay on the devices that JAX knows."""
    with contextlib.ExitStack() as stack:
        stack.callback(_ONLY_JAX_DEVICES.reset, _ONLY_JAX_DEVICES.set(True))
        yield


def local_devices() -> tuple[Any, ...]:
    """Those of this process."""
    return tuple(device for device in devices() if device.process_index == jax.process_index())


def platform() -> str:
    """Such as "cpu" or "gpu"."""
    return devices()[0].platform if jax.config.values["jax_default_device"] else jax.default_backend()


def on_cpu() -> bool:
    """Whether work goes to CPU devices."""
    return platform() == "cpu"


def tuned_for_cpu() -> bool:
    """Whether the tuning for caches and vector units applies."""
    return not PLAIN and on_cpu()


def lone_device() -> bool:
    """Whether one device has all the cores, so that XLA's threads are free to share a large kernel."""
    return len(local_devices()) == 1


def cache_factor() -> int:
    """A lone CPU device spreads each kernel over the cores, which pays only for large pieces of work."""
    return 8 if lone_device() else 1


@functools.cache
def cores() -> int:
    """How many this process may run on, and has the time of."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quota, period = _CONTAINER_LIMIT.read_text().split() if _CONTAINER_LIMIT.exists() else ("max", "")
    return count if quota == "max" else min(count, math.ceil(int(quota) / int(period)))


def use_all_cores() -> int:
    """Give JAX a CPU device for each core, for `train` under your own `jit` or `vmap`. Returns their number.

    Direct calls use every core without it. It must come before anything starts JAX: before making a key,
    an array or a `Config`. A number that is already set, such as by JAX_NUM_CPU_DEVICES, stays.
    """
    if wanted := _asked_for():
        return wanted
    try:
        jax.config.update("jax_num_cpu_devices", cores())
    except RuntimeError:
        notice("use_all_cores() came too late for jit and vmap: call it before making a key or a Config")
    return cores()


def _asked_for() -> int | None:
    """The number of CPU devices that the user has set."""
    if (wanted := jax.config.values["jax_num_cpu_devices"]) > 0:
        return wanted
    flag = re.search(r"xla_force_host_platform_device_count=(\d+)", os.environ.get("XLA_FLAGS", ""))
    return int(flag[1]) if flag else None
