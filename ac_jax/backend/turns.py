"""Taking a stack of runs to its end. Where it has more than the devices hold, they take turns.

The runs wait in a queue, in groups that each fill one device. Those at its front do a part of their work,
and go to the back. So 3 runs on 2 devices take as long as 1½, not 2.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ac_jax.backend import hardware
from ac_jax.backend.shards import AXIS
from ac_jax.backend.stacks import Stack, distributed, rows_of


def finished(stack: Stack, begin: Callable, advance: Callable, end: int, kept: Callable) -> Any:
    """What is `kept` of each run's last state.

    Args:
        stack: The runs.
        begin: Gives the first states of a stack.
        advance: Takes a stack, its states, and for each device where its runs stand and where they stop.
        end: Where all stop at last. They begin at 0.
        kept: Picks a part of the states.
    """
    devices, groups = len(hardware.devices()), len(stack.padded) // stack.per_device
    if groups == devices:
        return stack.fetch(kept(advance(stack, begin(stack), on_each_device(0), on_each_device(end))))
    held, bounds = devices * stack.per_device, np.arange(devices + 1) * end // devices
    fronts = [stack.only((turn * held + np.arange(held)) % len(stack.padded)) for turn in range(groups)]
    queue = rows_of(joined(*(front.fetch(begin(front)) for front in fronts[:2])), slice(len(stack.padded)))
    # Each group has as many turns as there are devices, which leaves the queue in its first order.
    for turn, front in enumerate(fronts):
        had = (turn * devices + np.arange(devices)) // groups  # each group's turns so far
        states = advance(front, placed(rows_of(queue, slice(held))), bounds[had], bounds[had + 1])
        queue = joined(rows_of(queue, slice(held, None)), front.fetch(states))
    return rows_of(kept(queue), slice(len(stack.runs)))


def placed(states: Any) -> Any:
    """States from the host, as `Stack.map` would have left them."""
    return jax.tree.map(functools.partial(distributed, True), states)


def on_each_device(value: int) -> np.ndarray:
    """The same entry for all."""
    return np.full(len(hardware.devices()), value)


def own_entry(per_device: Array) -> Array:
    """Inside `Stack.map`, this device's entry. It is not batched, so a loop that it bounds needs no masks."""
    return per_device[jax.lax.axis_index(AXIS)]


def joined(*trees: Any) -> Any:
    """One stack of states from several. Typed keys stay JAX's arrays even on the host."""
    return jax.tree.map(
        lambda *arrays: (jnp if isinstance(arrays[0], Array) else np).concatenate(arrays), *trees
    )
