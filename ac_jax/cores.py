"""Giving JAX one CPU device per core."""

import os
import re

import jax


def use_all_cores() -> int:
    """Let `train` and `sweep` use every core that this process may run on, and return their number.

    Call it before anything starts JAX: before making a key, an array or a `Config`. A number of devices
    that is already set, such as by JAX_NUM_CPU_DEVICES, stays.
    """
    if (wanted := jax.config.values["jax_num_cpu_devices"]) > 0:
        return wanted
    if flag := re.search(r"xla_force_host_platform_device_count=(\d+)", os.environ.get("XLA_FLAGS", "")):
        return int(flag[1])
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    try:
        jax.config.update("jax_num_cpu_devices", cores)
    except RuntimeError:
        if len(jax.devices("cpu")) != cores:
            raise RuntimeError(
                "use_all_cores() came too late: call it before making a key, an array or a Config, "
                "and before importing gymnax"
            ) from None
    return cores
