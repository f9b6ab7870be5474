"""A directly called run: the pure loop in slices, with progress and callbacks in between."""

import dataclasses
import functools
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from ac_jax.errors import TrainingError
from ac_jax.models.agent import Agent
from ac_jax.progress import progress_bar
from ac_jax.training import loop, placement
from ac_jax.training.config import Config
from ac_jax.training.evaluation import evaluate
from ac_jax.training.plan import Plan
from ac_jax.training.result import Result
from ac_jax.watching import headline

_SLICE_SECONDS = 0.5
_FIRST_SLICE_STEPS = 8192
_CHEAP_ROLLOUT_BYTES = 6 * 2**20  # each call maps its memory anew, so larger rollouts get longer slices
_EVALUATION = "evaluation_return"
_EVALUATION_KEY: Any = np.zeros(2, np.uint32)  # the same episodes at every evaluation, in every run


@dataclasses.dataclass
class SlicedRun:
    """A directly called run, between two slices."""

    plan: Plan
    result: Result
    callback: Callable | None
    evaluate_every: int | None

    @classmethod
    def begin(cls, config: Config, key: Any, start: Agent | None, *watching: Any) -> "SlicedRun":
        """Before the first step."""
        plan = config.plan()
        return cls(plan, Result.of(config, _initial_state()(plan, key, start)), *watching)

    def finish(self, progress: bool | None, after_slice: Callable[[], None] = lambda: None) -> Result:
        """Run slices that take about half a second each, or up to two."""
        plan, shards = self.plan, placement.shard_count(self.plan)
        shardings = loop.shardings(plan, shards) if shards > 1 else None
        # Placed as each slice leaves it, so that the first call is like all the others. By way of the
        # host, since splitting arrays on a device would compile a kernel for each.
        state = jax.device_put(
            jax.device_get(self.result.state) if shards > 1 else self.result.state, shardings
        )
        ticks = max(_FIRST_SLICE_STEPS // plan.tick_steps, 1)
        total, steps = int(plan.window_ends[-1]) * plan.tick_steps, self.clock * plan.tick_steps
        length = _SLICE_SECONDS * np.clip(plan.rollout_bytes() / shards / _CHEAP_ROLLOUT_BYTES, 1, 4)
        advance, seconds = _advance(shards, placement.Kernels.of(plan), shardings), 0.0
        with progress_bar(progress, total=total, initial=steps, unit=" steps", unit_scale=True) as bar:
            advance(plan, state, np.int32(0))  # compiles, so that the rate below is the steady one
            bar.unpause()
            while not self.finished:
                began, clock, reported = time.perf_counter(), self.clock, self.windows_done
                state = advance(plan, state, np.int32(min(clock + ticks, self._next_pause())))
                self._take(state)
                seconds += (took := time.perf_counter() - began)
                ticks = max(int((self.clock - clock) * length / took), 1)
                self._report(
                    range(reported, self.windows_done), (self.clock * plan.tick_steps - steps) / seconds, bar
                )
                bar.update((self.clock - clock) * plan.tick_steps)
                after_slice()
        # Off the mesh, so that the result mixes freely with the user's other arrays.
        return self.result.replace(state=jax.device_put(jax.device_get(state)) if shards > 1 else state)

    @property
    def finished(self) -> bool:
        """Whether the budget is spent."""
        return self.windows_done == len(self.plan.window_ends)

    @property
    def clock(self) -> int:
        """The loop's ticks so far."""
        return int(self.result.state.clock)

    @property
    def windows_done(self) -> int:
        """The logging windows that have closed."""
        return int(np.searchsorted(self.plan.deadlines, self.clock, side="right"))

    def _next_evaluation(self) -> int:
        """How many windows will be done by then."""
        every = self.evaluate_every or len(self.plan.window_ends)
        return min((self.windows_done // every + 1) * every, len(self.plan.window_ends))

    def _next_pause(self) -> int:
        return int(self.plan.deadlines[self._next_evaluation() - 1])

    def _take(self, state: loop.State) -> None:
        """Accept a slice's state, unless something went wrong in it."""
        if int(state.fault.cause):
            raise TrainingError(state.fault.describe(self.plan.tick_steps))
        due, scores = self._next_evaluation(), self.result.metrics.get(_EVALUATION)
        self.result = Result.of(self.result.config, state)
        if self.evaluate_every and scores is None:
            scores = np.full(len(self.plan.window_ends), np.nan, np.float32)
        if scores is not None:
            self.result.metrics[_EVALUATION] = scores
            if self.evaluate_every and self.windows_done == due:
                agent = jax.device_get(self.result.agent)
                scores[due - 1] = evaluate(self.result.config, agent, _EVALUATION_KEY).returns.mean()

    def _report(self, windows: range, rate: float, bar: Any) -> None:
        for index in windows if self.callback else windows[-1:]:
            window = {name: values[index].item() for name, values in self.result.metrics.items()}
            if text := headline(window, endless=self.plan.task.time_limit == "none"):
                bar.set_postfix_str(text, refresh=False)
            if self.callback:
                self.callback({**window, "steps_per_second": rate})


@functools.cache
def _initial_state() -> Callable:
    return placement.compiled(loop.initial_state, runs_once=True)


@functools.cache
def _advance(shards: int, kernels: placement.Kernels, shardings: Any) -> Callable:
    advance = functools.partial(loop.advance, shards=shards)
    return placement.compiled(advance, shards, kernels, out_shardings=shardings)
