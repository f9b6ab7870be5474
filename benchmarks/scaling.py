"""Speed and memory as the work grows."""

import functools
import itertools
from typing import Any

from benchmarks import contenders, harness


def _cartpole(num_envs: int, steps: int) -> Any:
    import ac_jax as ac

    return ac.Config("CartPole-v1", num_envs=num_envs, total_steps=steps)


def _course() -> Any:
    import ac_jax as ac

    return ac.preset("PendulumSwingUp-v0")


def plot(quick: bool) -> None:
    """One-step CartPole, from 1 to 65,536 environments, and from 1 to 1,024 seeds of 16 environments."""
    axes_points = {
        "environments": [(4**power, 1) for power in range(2 if quick else 9)],
        "seeds": [(16, 4**power) for power in range(2 if quick else 6)],
    }
    curves = {}
    with harness.worker(all_cores=True) as call:
        for name, points in axes_points.items():
            counts, rates = [envs if name == "environments" else seeds for envs, seeds in points], []
            for envs, seeds in points:
                steps = envs * max(min(20_000, 2**21 // (envs * seeds)), 32 if seeds == 1 else 500)
                contender = functools.partial(
                    contenders.ours, functools.partial(_cartpole, envs, steps), seeds
                )
                rates.append(steps * seeds / call(harness.alone, contender, 1 if quick else 3).median)
            drop = max(
                1 - rate / best for rate, best in zip(rates, itertools.accumulate(rates, max), strict=True)
            )
            harness.heading(name.capitalize(), *(f"{count:,}" for count in counts), "Largest drop")
            harness.row("Steps/s", *(harness.rate(rate, 1) for rate in rates), f"{drop:.0%}")
            curves[name] = counts, rates
        call(_draw, curves)


def _draw(curves: dict[str, Any]) -> None:
    from matplotlib.ticker import EngFormatter

    from ac_jax.pictures import figures

    figure, panels = figures.new_figure(2, size=(4.4, 3.2))
    for axes, (name, (counts, rates)) in zip(panels, curves.items(), strict=True):
        axes.semilogx(counts, rates, "o-")
        axes.set(xlabel=name, ylabel="steps per second", ylim=(0, None))
        axes.yaxis.set_major_formatter(EngFormatter(sep=""))
        axes.grid(alpha=0.25)
    figure.savefig(harness.OUTPUT / "scaling.png")


def memory(quick: bool) -> None:
    """Each row in a fresh process."""
    rows = [
        (
            f"One-step, {envs:,} environments, {steps:,} steps",
            functools.partial(_cartpole, envs, steps),
            1,
            steps,
        )
        for envs, steps in ((4096, 2**20), (4096, 10 * 2**20), (65_536, 2**22))
    ]
    for steps in (2**19, 5 * 2**19):
        config = functools.partial(_cartpole, 64, steps)
        rows.append((f"A sweep of 4 runs, each of {steps:,} steps", config, 4, 4 * steps))
    rows += [
        (f"The course's agent, {runs:,} runs", _course, runs, 20_000 * runs) for runs in (200, 1000, 10_000)
    ]
    harness.heading("Run", "Seconds", "Steps/s", "Peak memory, MB")
    for name, config, seeds, steps in rows[:: len(rows) if quick else 1]:
        (timing,) = harness.race([functools.partial(contenders.ours, config, seeds)], rounds=1)
        harness.row(
            name, f"{timing.median:.2f}", harness.rate(steps, timing.median), f"{timing.peak_bytes / 1e6:.0f}"
        )
