"""The two facts about the machine that the tuning depends on."""

import jax


def on_cpu() -> bool:
    """Whether the tuning for caches and vector units applies."""
    return jax.default_backend() == "cpu"


def lone_device() -> bool:
    """Whether one device has all the cores, so that XLA's threads are free to share a large kernel."""
    return jax.local_device_count() == 1
