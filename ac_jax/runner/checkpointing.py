"""When a run saves: on a timer, at its end, and before it stops for a signal or an exception."""

import contextlib
import signal
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import jax

from ac_jax.errors import StorageError
from ac_jax.runner.single import SingleRun
from ac_jax.storage import run_directory


@contextlib.contextmanager
def checkpointing(run: SingleRun, directory: Path, seconds: float) -> Iterator[Callable]:
    """For a directory that is claimed. Gives what to call after each slice."""
    saved_at, saved_clock, wait = time.monotonic(), run.clock, seconds

    def save() -> None:
        nonlocal saved_at, saved_clock, wait
        saved_clock, began = run.clock, time.monotonic()
        try:
            run_directory.write(directory, run.result, run.windows_done)
        except StorageError as error:
            error.result = run.result
            error.add_note("The run so far is this error's `result`: ac_jax.save can write it elsewhere.")
            raise
        saved_at = time.monotonic()
        if (took := saved_at - began) > 1:  # a large replay buffer: saving stays under 4% of the time
            wait = max(seconds, 25 * took)

    def after_slice() -> None:
        if run.over or signals or time.monotonic() - saved_at >= wait:
            save()
        if signals:
            raise KeyboardInterrupt if signals[0] == signal.SIGINT else SystemExit(128 + signals[0])

    with _signals() as signals:
        try:
            yield after_slice
        finally:
            # A slice that failed has overwritten the replay buffer. The last checkpoint then stands.
            whole = not any(
                x.is_deleted() for x in jax.tree.leaves(run.result.state) if isinstance(x, jax.Array)
            )
            if run.clock != saved_clock and whole:
                save()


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
