"""When a directly called run saves: on a timer, at its end, and before it stops for a signal."""

import contextlib
import signal
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from ac_jax.models.agent import Agent
from ac_jax.slices import SlicedRun
from ac_jax.storage import files, run_directory


@contextlib.contextmanager
def checkpointing(run: SlicedRun, directory: Path, seconds: float, start: Agent | None) -> Iterator[Callable]:
    """Lock the directory, take up its latest checkpoint, and give what to call after each slice."""
    with files.exclusive(directory), _signals() as signals:
        run.result = (
            run_directory.claim(directory, run.result.config, run.result.state.key, start) or run.result
        )
        saved_at = time.monotonic()

        def after_slice() -> None:
            nonlocal saved_at
            if run.finished or signals or time.monotonic() - saved_at >= seconds:
                # The metrics go first: a kill in between then loses none, since the slice is run again.
                run_directory.write_metrics(directory, run.result.metrics, run.windows_done)
                run_directory.write_checkpoint(directory, run.result)
                saved_at = time.monotonic()
                if signals:
                    raise KeyboardInterrupt if signals[0] == signal.SIGINT else SystemExit(128 + signals[0])

        yield after_slice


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
