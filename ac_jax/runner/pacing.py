"""How much work goes into one compiled call. Ctrl-C, progress and checkpoints all wait for its end."""

import contextlib
import time
from collections.abc import Iterator

import jax
import numpy as np
from jax.experimental import multihost_utils

from ac_jax.training.plan import MOST_TICKS, Plan

_SLICE_SECONDS = 0.5
_FIRST_SLICE_STEPS = 8192
_CHEAP_ROLLOUT_BYTES = 6 * 2**20  # each call maps its memory anew, so larger rollouts get longer slices


class Pacer:
    """Aims at slices of half a second, or up to two. Where a slice ends never changes what is learned."""

    def __init__(self, plan: Plan, shards: int = 1, most_ticks: int = MOST_TICKS) -> None:
        self._aim = _SLICE_SECONDS * np.clip(plan.rollout_bytes() / shards / _CHEAP_ROLLOUT_BYTES, 1, 4)
        self._most = most_ticks
        self.ticks = min(max(_FIRST_SLICE_STEPS // plan.tick_steps, 1), most_ticks)
        self.seconds = 0.0

    @contextlib.contextmanager
    def timing(self, ticks: int) -> Iterator[None]:
        """Around a slice of so many ticks."""
        began = time.perf_counter()
        yield
        self.seconds += (took := time.perf_counter() - began)
        self.ticks = int(np.clip(ticks * self._aim / took, 1, self._most))

    def agree(self) -> None:
        """Processes that share one computation must make the same calls."""
        if jax.process_count() > 1:
            self.ticks = int(multihost_utils.broadcast_one_to_all(np.int32(self.ticks)))
