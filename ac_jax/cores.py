"""Giving JAX one CPU device per core."""

import os

import jax


def use_all_cores() -> int:
    """Let `train` and `sweep` use every core that this process may run on, and return their number.

    Call it before anything starts JAX: before making a key, an array or a `Config`.
    """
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
