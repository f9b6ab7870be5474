"""CPU devices beside JAX's own, whose number cannot change once it has started."""

import functools
from typing import Any

from jaxlib import xla_client


@functools.cache
def new_cpu_devices(count: int) -> tuple[Any, ...]:
    """Arrays on them do not mix with JAX's: they must leave by way of the host."""
    client: Any = xla_client.make_cpu_client(num_devices=count)
    return tuple(client.devices())
