"""`train` as users call it: the pure loop in slices, with progress and checkpoints in between."""

import contextlib
import dataclasses
import functools
import signal
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax import Array

from ac_jax.core.random import key_words
from ac_jax.errors import ConfigError, TrainingError
from ac_jax.models.agent import Agent
from ac_jax.progress import progress_bar
from ac_jax.settings import Count, NonNegative, validated
from ac_jax.storage import files, run_directory
from ac_jax.training import loop, placement
from ac_jax.training.config import Config
from ac_jax.training.evaluation import evaluate
from ac_jax.training.plan import Plan
from ac_jax.training.result import Result
from ac_jax.watching import TensorBoard, headline

_SLICE_SECONDS = 0.5
_FIRST_SLICE_STEPS = 8192
_EVALUATION = "evaluation_return"
_EVALUATION_KEY = np.zeros(2, np.uint32)  # the same episodes at every evaluation, in every run

_initial_state = jax.jit(loop.initial_state)
_advance_traced = jax.jit(loop.advance, static_argnames="shards")


def train(
    config: Config,
    key: Array,
    *,
    start: Result | Agent | None = None,
    progress: bool | None = None,
    callback: Callable[[dict[str, Any]], Any] | None = None,
    directory: files.PathLike | None = None,
    checkpoint_seconds: float = 60.0,
    evaluate_every: int | None = None,
) -> Result:
    """Train one agent. Works called directly, and under `jax.jit` and `jax.vmap`.

    A direct call raises `TrainingError` if the run diverges; a transformed one sets `Result.diverged`.
    The options after `start` need a direct call, and never change what is learned.

    Args:
        config: The run.
        key: One JAX key, typed or raw.
        start: An earlier result or agent, whose weights and statistics begin this run.
        progress: Show a bar. By default, only on a terminal or in a notebook.
        callback: Called with a dict of each logging window's metrics, and "steps_per_second" so far.
        directory: Write checkpoints here, and resume from them. Ctrl-C and SIGTERM save first.
        checkpoint_seconds: The time between checkpoints.
        evaluate_every: Add the metric "evaluation_return", at every so many windows and at the last.
    """
    if not isinstance(config, Config):
        raise ConfigError(f"train takes a Config, such as preset('CartPole-v1'), not {config!r}")
    if any(np.ndim(leaf) for leaf in jax.tree.leaves(config.algorithm)):
        raise ConfigError("this config is a stack of configs: map train over it with jax.vmap")
    agent = start.agent if isinstance(start, Result) else start
    if not isinstance(agent, Agent | None):
        raise ConfigError(f"start takes a Result or its agent, not {start!r}")
    if not (callback is None or callable(callback)):
        raise ConfigError(f"callback must be a function, not {callback!r}")
    checkpoint_seconds = validated("checkpoint_seconds", NonNegative, checkpoint_seconds)
    evaluate_every = validated("evaluate_every", Count | None, evaluate_every)
    plan, words = config.plan(), key_words(key)

    state = _initial_state(plan, words, agent)
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves((plan, state))):
        if callback or directory is not None or evaluate_every:
            raise ConfigError(
                "directory, callback and evaluate_every need a direct call, outside jit and vmap"
            )
        state = _advance_traced(plan, state, shards=placement.shard_count(plan))
        return Result.of(config, state, state.history)

    run = _Run(plan, Result.of(config, state), callback, evaluate_every)
    with contextlib.ExitStack() as stack:
        if isinstance(callback, TensorBoard):
            stack.callback(callback.close)
        if directory is None:
            return run.finish(progress)
        directory = Path(directory)
        stack.enter_context(files.exclusive(directory))
        run.result = run_directory.claim(directory, config, words, agent) or run.result
        return run.finish(
            progress, _Checkpoints(run, directory, checkpoint_seconds, stack.enter_context(_signals()))
        )


@dataclasses.dataclass
class _Run:
    """A directly called run, between two slices."""

    plan: Plan
    result: Result
    callback: Callable | None
    evaluate_every: int | None

    def finish(self, progress: bool | None, after_slice: Callable[[], None] = lambda: None) -> Result:
        """Run slices that take about half a second each."""
        plan, shards = self.plan, placement.shard_count(self.plan)
        state, ticks = _placed(self.result.state, shards), max(_FIRST_SLICE_STEPS // plan.tick_steps, 1)
        total, steps = int(plan.window_ends[-1]) * plan.tick_steps, self.clock * plan.tick_steps
        advance, seconds = _advance(shards, plan.model.sparse), 0.0
        with progress_bar(progress, total=total, initial=steps, unit=" steps", unit_scale=True) as bar:
            advance(plan, state, np.int32(0))  # compiles, so that the rate below is the steady one
            bar.unpause()
            while (reported := self.windows_done) < len(plan.window_ends):
                began, clock = time.perf_counter(), self.clock
                state = advance(plan, state, np.int32(min(clock + ticks, self._next_pause())))
                self._take(state)
                seconds += (took := time.perf_counter() - began)
                ticks = max(int((self.clock - clock) * _SLICE_SECONDS / took), 1)
                self._report(
                    range(reported, self.windows_done), (self.clock * plan.tick_steps - steps) / seconds, bar
                )
                bar.update((self.clock - clock) * plan.tick_steps)
                after_slice()
        # Off the mesh, so that the result mixes freely with the user's other arrays.
        return self.result.replace(state=jax.device_put(jax.device_get(state)) if shards > 1 else state)

    @property
    def clock(self) -> int:
        return int(self.result.state.clock)

    @property
    def windows_done(self) -> int:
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
                scores[due - 1] = evaluate(self.result.config, agent, _EVALUATION_KEY).returns.mean()  # type: ignore

    def _report(self, windows: range, rate: float, bar: Any) -> None:
        for index in windows if self.callback else windows[-1:]:
            window = {name: values[index].item() for name, values in self.result.metrics.items()}
            if text := headline(window, endless=self.plan.task.time_limit == "none"):
                bar.set_postfix_str(text, refresh=False)
            if self.callback:
                self.callback({**window, "steps_per_second": rate})


@dataclasses.dataclass
class _Checkpoints:
    """Called after each slice: saves when it is time, at the end, and before stopping on a signal."""

    run: _Run
    directory: Path
    seconds: float
    signals: list[int]
    saved_at: float = dataclasses.field(default_factory=time.monotonic)

    def __call__(self) -> None:
        finished = self.run.windows_done == len(self.run.plan.window_ends)
        stopping = bool(self.signals)
        if finished or stopping or time.monotonic() - self.saved_at >= self.seconds:
            # The metrics go first: a kill in between then loses none, since the slice is run again.
            run_directory.write_metrics(self.directory, self.run.result.metrics, self.run.windows_done)
            run_directory.write_checkpoint(self.directory, self.run.result)
            self.saved_at = time.monotonic()
            if self.signals:
                raise (
                    KeyboardInterrupt
                    if self.signals[0] == signal.SIGINT
                    else SystemExit(128 + self.signals[0])
                )


@contextlib.contextmanager
def _signals() -> Iterator[list[int]]:
    """Collect SIGINT and SIGTERM in place of dying from them. Only the main thread gets signals."""
    received: list[int] = []
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    previous = {
        number: signal.signal(number, lambda number, _: received.append(number)) for number in numbers
    }
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


@functools.cache
def _advance(shards: int, sparse: bool) -> Callable:
    return placement.compiled(functools.partial(loop.advance, shards=shards), shards, sparse)


def _placed(state: loop.State, shards: int) -> loop.State:
    """Where the compiled slice leaves its output, so that the first call is like all the others."""
    if shards == 1:
        return state
    mesh = placement.mesh(shards)
    return jax.device_put(
        state, jax.tree.map(lambda spec: jax.NamedSharding(mesh, spec), loop.partition_specs())
    )
