"""Successive halving (Jamieson & Talwalkar 2016), and random search, which is one rung of it.

Each rung is a sweep of its own, on new seeds. So a short run anneals to its own end, and no survivor keeps
its luck.
"""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ac_jax.sweeps import grid
from ac_jax.sweeps.grid import Setting
from ac_jax.sweeps.judging import LOG_POINTS, ranked
from ac_jax.sweeps.outcomes import key_for_part
from ac_jax.sweeps.running import studied
from ac_jax.sweeps.trials import Findings, Job, Trial, Work

_SHORTER = 3  # the first rung's runs, than a full one
_FEWEST_UPDATES = 8  # in a run that can rank anything
_FINALISTS = 3
_MOST_SEEDS = 64


class Rung(NamedTuple):
    """The best so many settings so far, each on so many seeds."""

    settings: int
    seeds: int
    length: int


def halving(job: Job) -> Work:
    """Half of the budget goes to short runs, a third to full ones of the best, and the rest to a final."""
    full, fewest, cost = job.config.total_steps, job.space.fewest_settings, functools.partial(_cost, job)
    short = _short_length(job)
    least = fewest * cost(short) + 2 * cost(full)
    job.require_budget(least, f"halving over {fewest} settings")
    wanted = int(
        np.clip(job.budget // 2 // cost(short), fewest, (job.budget - 2 * cost(full)) // cost(short))
    )
    settings = job.space.settings(min(wanted, grid.MOST_SETTINGS), job.generator())
    first = Rung(len(settings), min(wanted // len(settings), _MOST_SEEDS), short)
    runs = (job.budget - first.settings * first.seeds * cost(short)) // cost(full)
    finalists = min(_FINALISTS if runs >= 12 else 2, len(settings))
    final = Rung(finalists, min(runs // 2 // finalists, _MOST_SEEDS), full)
    runs -= final.settings * final.seeds
    kept = min(runs, max(len(settings) // 3, finalists))
    rungs = [first, Rung(kept, min(runs // kept, _MOST_SEEDS), full), final]
    return functools.partial(_climbed, job, settings, [rung for rung in rungs if rung.seeds])


def random(job: Job) -> Work:
    """Every setting at full length: on two seeds, if the budget then still covers the space twice over."""
    fewest, cost = job.space.fewest_settings, _cost(job, job.config.total_steps)
    job.require_budget(fewest * cost, f"random search over {fewest} settings")
    runs = job.budget // cost
    settings = job.space.settings(
        min(runs // (2 if runs >= 4 * fewest else 1), grid.MOST_SETTINGS), job.generator()
    )
    rung = Rung(len(settings), min(runs // len(settings), _MOST_SEEDS), job.config.total_steps)
    return functools.partial(_climbed, job, settings, [rung])


def _cost(job: Job, length: int) -> int:
    return length + job.judge.steps


def _short_length(job: Job) -> int:
    """Long enough for some updates after any warm-up, with the largest values in the space."""
    largest = job.run_of(job.space.largest, job.config.total_steps).plan()
    least = max(
        _FEWEST_UPDATES * plan.update_steps + 2 * getattr(plan.algorithm, "warmup_steps", 0)
        for plan in (largest, job.config.plan())
    )
    return min(max(job.config.total_steps // _SHORTER, least), job.config.total_steps)


def _climbed(
    job: Job, settings: list[Setting], rungs: list[Rung], path: Path | None, count: Callable
) -> Findings:
    trials: list[Trial] = []
    alive, notes, pooled = np.arange(len(settings)), [], np.zeros((2, len(settings), 0))
    # With as many windows and as wide stacks in every rung, they all share their compilations.
    windows = int(np.clip(rungs[0].length // job.config.plan().update_steps, 1, LOG_POINTS))
    kinds = len({repr([x for x in each.values() if not isinstance(x, float)]) for each in settings})
    suiting = [max(rung.settings * rung.seeds // kinds, 1) for rung in rungs]
    for stage, rung in enumerate(rungs, 1):
        alive, cost = alive[: rung.settings], _cost(job, rung.length)
        own = [settings[number] for number in alive]
        study = studied(
            own,
            [job.run_of(setting, rung.length, windows) for setting in own],
            key_for_part(job.key_data, stage),
            rung.seeds,
            job.judge.how,
            path and path / f"rung-{stage}",
            lambda runs, cost=cost: count(runs * cost),  # type: ignore[misc]
            suiting,
        )
        scores, steps = np.stack(job.judge.scores(study)), study.metrics["steps"][..., -1].tolist()
        trials += [
            Trial(
                stage,
                int(alive[i]),
                own[i],
                seed,
                steps[i][seed],
                _cost(job, steps[i][seed]),
                float(scores[0, i, seed]),
                bool(study.diverged[i, seed]),
            )
            for i, seed in np.ndindex(study.diverged.shape)
        ]
        if len(own) > 1 and (scores == scores[:, :1]).all():
            notes.append(f"rung {stage} told no setting from another: try a larger total_steps")
        if stage > 1 and rung.length == rungs[stage - 2].length:
            scores = np.concatenate([pooled[:, : len(alive)], scores], axis=-1)
        means = scores.mean(axis=-1)
        order = ranked(*means)[: np.isfinite(means[0]).sum()]
        alive, pooled = alive[order], scores[:, order]
        if not len(alive):
            return Findings(trials, None, [], notes)
    return Findings(trials, int(alive[0]), [(0, settings[alive[0]])], notes)
