"""Timing contenders side by side: each in a process of its own, taking turns."""

import concurrent.futures
import contextlib
import dataclasses
import itertools
import multiprocessing
import platform
import re
import resource
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

OUTPUT = Path(__file__).with_name("output")
ROOT = Path(__file__).parent.parent

# Called in the worker, it gives a function that does the work once for a seed and waits for it.
Contender = Callable[[], Callable[[int], Any]]


@dataclasses.dataclass
class Timing:
    """One contender's calls."""

    first: float  # with compilation
    seconds: list[float]
    peak_bytes: int = 0

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)

    @property
    def compile(self) -> float:
        return self.first - self.median


@contextlib.contextmanager
def worker(all_cores: bool = False) -> Iterator[Callable]:
    """A fresh process, as a function that calls functions in it."""
    context = multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(1, context, _use_all_cores if all_cores else None) as pool:
        yield lambda function, *arguments: pool.submit(function, *arguments).result()


def race(
    contenders: Sequence[Contender],
    rounds: int,
    compiling_at_once: int = 1,
    before_timing: Callable = lambda: None,
) -> list[Timing]:
    """Only one contender is timed at a time."""
    with contextlib.ExitStack() as stack:
        calls = [stack.enter_context(worker()) for _ in contenders]
        with concurrent.futures.ThreadPoolExecutor(compiling_at_once) as threads:
            firsts = threads.map(lambda call, each: call(_prepare, each), calls, contenders)
        timings = [Timing(first, []) for first in firsts]
        before_timing()
        for seed, (call, timing) in itertools.product(range(1, rounds + 1), zip(calls, timings, strict=True)):
            timing.seconds.append(call(_time, seed))
            timing.peak_bytes = call(peak_bytes)
    return timings


def alone(contender: Contender, rounds: int) -> Timing:
    """In this process."""
    return Timing(_prepare(contender), [_time(seed) for seed in range(1, rounds + 1)], peak_bytes())


def peak_bytes() -> int:
    """This process's largest resident size so far, on Linux."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


_prepared: list[Callable[[int], Any]] = []


def _use_all_cores() -> None:
    import ac_jax

    ac_jax.use_all_cores()


def _prepare(contender: Contender) -> float:
    _prepared[:] = [contender()]
    return _time(0)


def _time(seed: int) -> float:
    began = time.perf_counter()
    _prepared[0](seed)
    return time.perf_counter() - began


def machine() -> str:
    """The processor and the versions."""
    import jax

    import ac_jax

    info = Path("/proc/cpuinfo")
    names = [line for line in info.read_text().splitlines() if "model name" in line] if info.exists() else []
    processor = names[0].split(":")[1].strip() if names else platform.processor()
    versions = ", ".join(f"{name} {metadata.version(name)}" for name in ("jax", "gymnax"))
    devices = f"{jax.device_count()} × {jax.devices()[0].device_kind}"
    return (
        f"{processor}; {devices}; Python {platform.python_version()}, {versions}, ac_jax {ac_jax.__version__}"
    )


def matching(workloads: Sequence[Any], only: str, quick: bool) -> list[Any]:
    """Those whose names match a pattern; or, to be quick, the first of them."""
    if not (chosen := [work for work in workloads if re.search(only, work.name)]):
        raise SystemExit(f"no workload's name matches {only!r}")
    return chosen[: 1 if quick else None]


def heading(*names: str) -> None:
    """Begin a Markdown table."""
    print()
    row(*names)
    row(*["---"] * len(names))


def row(*cells: object) -> None:
    """Printed at once, since a table takes minutes."""
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def rate(steps: float, seconds: float) -> str:
    """Thousands of steps per second."""
    thousands = steps / seconds / 1e3
    return f"{thousands:,.{int(thousands < 20)}f}k"


def ratio(ours: Timing, peer: Timing) -> str:
    """Of the medians, and the range of the rounds'."""
    each = [theirs / mine for mine, theirs in zip(ours.seconds, peer.seconds, strict=True)]
    return f"{peer.median / ours.median:.2f}× ({min(each):.2f} to {max(each):.2f})"
