"""One run, called directly: its slices, with progress, evaluations and callbacks in between."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from ac_jax.backend.programs import Kernels, Program, placed_shapes
from ac_jax.backend.shards import Shards
from ac_jax.errors import TrainingError
from ac_jax.models.agent import Agent
from ac_jax.runner.progress import progress_bar
from ac_jax.runner.slices import Slicer
from ac_jax.runner.watching import headline
from ac_jax.training import loop
from ac_jax.training.config import Config
from ac_jax.training.evaluation import evaluate
from ac_jax.training.plan import Plan
from ac_jax.training.result import Result

_EVALUATION = "evaluation_return"
_EVALUATION_KEY: Any = np.zeros(2, np.uint32)  # the same episodes at every evaluation, in every run


@dataclasses.dataclass
class SingleRun:
    """A run, between two slices."""

    result: Result
    callback: Callable | None
    evaluate_every: int | None

    def finish(self, progress: bool | None, after_slice: Callable[[], None] = lambda: None) -> Result:
        """Run slice after slice."""
        plan, (shards, program) = self.plan, advancing(self.plan)
        # Placed as each slice leaves it, so that the first call is like all the others.
        state, slicer = shards.moved(self.result.state, program.out_shardings), Slicer(plan, shards.devices)
        total, first = int(plan.window_ends[-1]) * plan.clock_steps, self.steps

        def advance(state: loop.State, start: Any, stop: Any) -> loop.State:
            return program(plan, state, stop)

        with progress_bar(progress, total=total, initial=first, unit=" steps", unit_scale=True) as bar:
            while not self.finished:
                pause = int(plan.deadlines[self._next_evaluation() - 1])
                for later in slicer.slices(advance, state, self.clock, pause):
                    steps, reported, state = self.steps, self.windows_done, later
                    self._take(state)
                    self._report(
                        range(reported, self.windows_done), (self.steps - first) / slicer.seconds, bar
                    )
                    bar.update(self.steps - steps)
                    after_slice()
        # Off the mesh, so that the result mixes freely with the user's other arrays.
        return self.result.replace(state=shards.moved(state))

    @functools.cached_property
    def plan(self) -> Plan:
        """What the loop reads."""
        return self.result.config.plan()

    @property
    def steps(self) -> int:
        """So far."""
        return self.clock * self.plan.clock_steps

    @property
    def finished(self) -> bool:
        """Whether the budget is spent."""
        return self.windows_done == len(self.plan.window_ends)

    @property
    def clock(self) -> int:
        """The loop's."""
        return int(self.result.state.clock)

    @property
    def windows_done(self) -> int:
        """The logging windows that have closed."""
        return int(np.searchsorted(self.plan.deadlines, self.clock, side="right"))

    def _next_evaluation(self) -> int:
        """How many windows will be done by then."""
        every = self.evaluate_every or len(self.plan.window_ends)
        return min((self.windows_done // every + 1) * every, len(self.plan.window_ends))

    def _take(self, state: loop.State) -> None:
        """Accept a slice's state, unless something went wrong in it."""
        if int(state.fault.cause):
            raise TrainingError(state.fault.describe(self.plan.clock_steps))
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
            if text := headline(window, endless=self.plan.environment.time_limit == "none"):
                bar.set_postfix_str(text, refresh=False)
            if self.callback:
                self.callback({**window, "steps_per_second": rate})


def begun(config: Config, key: Any, start: Agent | None) -> Result:
    """Before the first step."""
    return Result.of(config, first_state(config.plan(), key, start))


def first_state(plan: Plan, key: Any, start: Agent | None) -> loop.State:
    """Of a run that fits in memory."""
    begin = Program(loop.initial_state, kernels=Kernels(runs_once=True))
    # The loop compiles first, so that a run too large for memory is refused before it fills any.
    advance = advancing(plan)[1]
    advance.prepare(plan, placed_shapes(begin.prepare(plan, key, start), advance.out_shardings), np.int32(0))
    return jax.block_until_ready(begin(plan, key, start))


def advancing(plan: Plan) -> tuple[Shards, Program]:
    """Where a run lies, and the program for one slice of it."""
    shards = plan.work.shards()
    static = (("shards", shards),)
    return shards, Program(
        loop.advance, static, plan.work.kernels(), shards.devices, shards.shardings(loop.PER_ENVIRONMENT)
    )
