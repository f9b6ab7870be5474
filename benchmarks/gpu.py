"""All that there is to know on a GPU: its tests, and the same work beside Rejax."""

import dataclasses
import functools
import os
import subprocess
import sys

from benchmarks import contenders, harness, same_work
from benchmarks.contenders import Workload

_WIDE = (
    Workload("One-step, CartPole, 65,536 environments", same_work.CARTPOLE, 65_536, 1, 1, 1, updates=1000),
    Workload("PPO, CartPole, 512 seeds", same_work.CARTPOLE, 4, 128, 4, 4, updates=40, seeds=512),
)
_MOST_ROLLOUT_STEPS = 16_384  # in a row: each is a chain of kernel launches, however few the environments


def table(quick: bool) -> None:
    """It is also written to output/gpu.md. The exit status is that of the tests."""
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # many processes share the card
    with harness.worker() as call:
        if call(_platform) != "gpu" and not quick:
            raise SystemExit("JAX sees no GPU: install the extra 'cuda'")
        machine = call(harness.machine)
    command = [sys.executable, "-m", "pytest", "-q", "-o", "addopts=", "tests/test_gpu.py"]
    tests = subprocess.Popen(command, cwd=harness.ROOT)
    workloads = [
        dataclasses.replace(
            work, updates=2 if quick else min(work.updates, _MOST_ROLLOUT_STEPS // work.rollout)
        )
        for work in (*same_work.WORKLOADS, *_WIDE)[: 1 if quick else None]
    ]
    racers = [
        racer
        for work in workloads
        for racer in (
            functools.partial(contenders.ours, work.config, work.seeds, False),
            functools.partial(contenders.peer, work),
        )
    ]
    timings = harness.race(racers, 3, compiling_at_once=os.cpu_count() or 1, before_timing=tests.wait)
    lines = [machine, "", "| Workload | ac_jax | Rejax | Ratio (range) |", "| --- | --- | --- | --- |"]
    for work, ours, peer in zip(workloads, timings[::2], timings[1::2], strict=True):
        rates = (harness.rate(work.steps * work.seeds, timing.median) for timing in (ours, peer))
        lines.append(f"| {' | '.join([work.name, *rates, harness.ratio(ours, peer)])} |")
    print(*lines[1:], sep="\n")
    (harness.OUTPUT / "gpu.md").write_text("\n".join([*lines, ""]), encoding="utf-8")
    if tests.returncode:
        raise SystemExit("the GPU's tests failed")


def _platform() -> str:
    import jax

    return jax.default_backend()
