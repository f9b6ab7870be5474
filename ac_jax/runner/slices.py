"""Running the loop a slice at a time. Ctrl-C, progress and checkpoints all wait for a slice's end."""

import math
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from ac_jax.training.plan import LAST_CLOCK, Plan

_FIRST_SLICE_STEPS = 8192
_MOST_REPLAYING_STEPS = 2048  # a warm-up has no updates, so its pace tells nothing of what follows


class Slicer:
    """Fits the slices' length to the time that they take. Where one ends never changes what is learned."""

    def __init__(
        self, plan: Plan, devices: int = 1, most_updates: float = math.inf, agreed: Callable = int
    ) -> None:
        self._aim, self._agreed = plan.work.seconds_per_call(devices), agreed
        if plan.kept_steps:
            most_updates = min(most_updates, max(_MOST_REPLAYING_STEPS // plan.num_envs, 1))
        self._range = plan.update_duration, min(most_updates * plan.update_duration, LAST_CLOCK)
        self._length = int(np.clip(_FIRST_SLICE_STEPS // plan.clock_steps, *self._range))
        self.seconds = 0.0  # in all slices so far

    def slices(self, advance: Callable, state: Any, start: Any, stop: Any) -> Iterator[Any]:
        """The state after each `advance(state, start, stop)`. There may be clocks for each device."""
        while (left := np.max(stop - start)) > 0:
            length, began = min(int(left), self._length), time.perf_counter()
            end = np.minimum(np.int64(start) + length, stop)
            state, start = jax.block_until_ready(advance(state, np.int32(start), np.int32(end))), end
            self.seconds += (took := time.perf_counter() - began)
            self._length = int(self._agreed(np.int32(np.clip(length * self._aim / took, *self._range))))
            yield state
