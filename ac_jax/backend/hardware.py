"""The facts about the machine that the tuning depends on, and the switch that turns it off."""

import os
import re
from typing import Any

import jax

PLAIN = os.environ.get("AC_JAX_PLAIN", "0") not in ("", "0")


def devices() -> tuple[Any, ...]:
    """Those that work goes to, in all processes: the one of `jax.default_device`, if that is set."""
    chosen = jax.config.values["jax_default_device"]
    return tuple(jax.devices(chosen)) if isinstance(chosen, str | None) else (chosen,)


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


def cores() -> int:
    """How many this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def use_all_cores() -> int:
    """Let `train` and `sweep` use every core that this process may run on, and return their number.

    Call it before anything starts JAX: before making a key, an array or a `Config`. A number of devices
    that is already set, such as by JAX_NUM_CPU_DEVICES, stays.
    """
    if (wanted := jax.config.values["jax_num_cpu_devices"]) > 0:
        return wanted
    if flag := re.search(r"xla_force_host_platform_device_count=(\d+)", os.environ.get("XLA_FLAGS", "")):
        return int(flag[1])
    try:
        jax.config.update("jax_num_cpu_devices", cores())
    except RuntimeError:
        if len(jax.devices("cpu")) != cores():
            raise RuntimeError(
                "use_all_cores() came too late: call it before making a key, an array or a Config, "
                "and before importing gymnax"
            ) from None
    return cores()
