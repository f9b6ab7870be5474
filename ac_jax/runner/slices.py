"""A directly called run: the pure loop in slices, with progress and callbacks in between."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from ac_jax.backend.programs import Kernels, Program, placed_shapes
from ac_jax.errors import TrainingError
from ac_jax.models.agent import Agent
from ac_jax.runner.pacing import Pacer
from ac_jax.runner.progress import progress_bar
from ac_jax.runner.watching import headline
from ac_jax.training import loop, placement
from ac_jax.training.config import Config
from ac_jax.training.evaluation import evaluate
from ac_jax.training.plan import Plan
from ac_jax.training.result import Result

_EVALUATION = "evaluation_return"
_EVALUATION_KEY: Any = np.zeros(2, np.uint32)  # the same episodes at every evaluation, in every run


@dataclasses.dataclass
class SlicedRun:
    """A directly called run, between two slices."""

    plan: Plan
    result: Result
    callback: Callable | None
    evaluate_every: int | None

    def finish(self, progress: bool | None, after_slice: Callable[[], None] = lambda: None) -> Result:
        """Run slice after slice."""
        plan, advance = self.plan, advancing(self.plan)
        shards, pacer = advance.devices, Pacer(plan, advance.devices)
        # Placed as each slice leaves it, so that the first call is like all the others. By way of the
        # host, since splitting arrays on a device would compile a kernel for each.
        state = jax.device_put(
            jax.device_get(self.result.state) if shards > 1 else self.result.state, advance.out_shardings
        )
        total, steps = int(plan.window_ends[-1]) * plan.tick_steps, self.clock * plan.tick_steps
        with progress_bar(progress, total=total, initial=steps, unit=" steps", unit_scale=True) as bar:
            advance(plan, state, np.int32(0))  # compiles, so that the rate below is the steady one
            bar.unpause()
            while not self.finished:
                clock, reported = self.clock, self.windows_done
                stop = min(clock + pacer.ticks, self._next_pause())
                with pacer.timing(stop - clock):
                    self._take(state := advance(plan, state, np.int32(stop)))
                rate = (self.clock * plan.tick_steps - steps) / pacer.seconds
                self._report(range(reported, self.windows_done), rate, bar)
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


def begun(config: Config, plan: Plan, key: Any, start: Agent | None) -> Result:
    """Before the first step."""
    begin, advance = Program(loop.initial_state, kernels=Kernels(runs_once=True)), advancing(plan)
    # The loop compiles first, so that a run too large for memory is refused before it fills any.
    advance.prepare(plan, placed_shapes(begin.prepare(plan, key, start), advance.out_shardings), np.int32(0))
    return Result.of(config, begin(plan, key, start))


def advancing(plan: Plan) -> Program:
    """The loop, on as many devices as suit it."""
    shards = placement.shard_count(plan)
    shardings = loop.shardings(plan, shards) if shards > 1 else None
    return Program(loop.advance, (("shards", shards),), placement.kernels(plan), shards, shardings)
