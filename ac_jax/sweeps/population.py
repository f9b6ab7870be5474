"""Population-based training (Jaderberg et al. 2017). Its result is a schedule of settings."""

import functools
import itertools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from ac_jax.backend.stacks import rows_of
from ac_jax.errors import ConfigError, notice
from ac_jax.runner import many
from ac_jax.storage import arrays, files, results
from ac_jax.sweeps.grid import Setting, configured
from ac_jax.sweeps.judging import ranked
from ac_jax.sweeps.outcomes import Outcomes, key_for_part
from ac_jax.sweeps.scores import Score
from ac_jax.sweeps.study import Study
from ac_jax.sweeps.trials import Findings, Job, Trial, Work
from ac_jax.training import loop
from ac_jax.training.config import Config

ROUNDS = 8  # few, since a greedy choice at every turn would favour small steps
MOST_MEMBERS = 1024
_REDRAWN, _NUDGE = 0.25, 0.1  # the chance of a new value; or else this share of its range, up or down
_FILE = "population.npz"


def population(job: Job) -> Work:
    """After each round, the worst quarter become copies of the best quarter, with other settings."""
    plan, fewest = job.config.plan(), max(job.space.fewest_settings, 4)
    if plan.environment.on_host:
        raise ConfigError("a population cannot copy Gymnasium's simulators: use method='halving'")
    if job.config.total_steps < ROUNDS * plan.update_steps:
        raise ConfigError(f"a population needs total_steps of at least {ROUNDS * plan.update_steps:,}")
    cost = job.config.total_steps + ROUNDS * job.judge.steps
    job.require_budget(fewest * cost, f"a population of {fewest}")
    points = job.space.points(min(job.budget // cost, MOST_MEMBERS), job.generator())
    for setting in map(job.space.at, points):
        for path, value in setting.items():
            if not path.startswith("algorithm.") or type(value) is not float:
                raise ConfigError(
                    f"a population varies only the algorithm's floats, and not {path}={value!r}"
                )
    return functools.partial(_evolved, job, points)


def replayed(config: Config, schedule: list[tuple[int, Setting]], keys: np.ndarray) -> tuple[Config, Any]:
    """The last config of a schedule, and the states of a new run under it for each key."""
    plan, states, runs = config.plan(), None, np.argwhere(np.ones((1, len(keys))))
    clocks = [step // plan.clock_steps for step, _ in schedule] + [int(plan.deadlines[-1])]
    for (_, setting), span in zip(schedule, itertools.pairwise(clocks), strict=True):
        latest = configured(config, setting)
        states = many.continued({0: latest.plan()}, runs, keys, states, *span)
    return latest, states


def study_of(configs: list[Config], states: loop.State, key_data: np.ndarray, how: Score) -> Study:
    """Of runs as they stand, with the same number for each config."""
    outcomes = Outcomes(configs, key_data, len(states.clock) // len(configs))
    outcomes.add_ends(np.argwhere(~outcomes.finished), *many.kept(states))
    return Study([{}] * len(configs), configs, outcomes, how)


def _evolved(job: Job, points: np.ndarray, path: Path | None, count: Callable) -> Findings:
    plan, members = job.run_of({}, job.config.total_steps).plan(), np.arange(len(points))
    clocks = (np.arange(ROUNDS + 1) * int(plan.deadlines[-1]) // ROUNDS).tolist()
    keys = np.stack([key_for_part(job.key_data, ROUNDS + 1 + member) for member in members.tolist()])
    run_of = functools.cache(lambda *point: job.run_of(job.space.at(np.array(point)), job.config.total_steps))
    # For each round so far and each member: its score, its tie-break, its steps and whether it diverged.
    rounds, states = _stored(path, plan, len(points))
    trials: list[Trial] = []
    schedules: list[list[tuple[int, Setting]]] = [[] for _ in members]
    parents, before = members, np.zeros(len(points), int)
    for done, span in enumerate(itertools.pairwise(clocks)):
        if done == len(rounds):
            configs = [run_of(*point) for point in points]
            states = states and rows_of(states, parents)._replace(key=keys)
            plans = dict(enumerate(config.plan() for config in configs))
            states = many.continued(plans, np.stack([members, members], 1), keys, states, *span)
            study = study_of(configs, states, key_for_part(job.key_data, done), job.judge.how)
            facts = [*job.judge.scores(study), study.metrics["steps"][..., -1], study.diverged]
            rounds = np.concatenate([rounds, np.stack(facts)[None, ..., 0]])
            if path and jax.process_index() == 0:
                files.write(
                    path / _FILE, arrays.as_npz(arrays.named(results.naming(states)) | {"rounds": rounds})
                )
        scores, tie_breaks, lengths, diverged = rounds[done]
        settings, lengths = list(map(job.space.at, points)), lengths.astype(int)
        spent = lengths - before + job.judge.steps
        columns = zip(*(x.tolist() for x in (members, lengths, spent, scores, diverged != 0)), strict=True)
        trials += [Trial(done + 1, member, settings[member], 0, *rest) for member, *rest in columns]
        count(int(spent.sum()))
        for member, setting in enumerate(settings):
            if not done or setting != schedules[member][-1][1]:
                schedules[member] = [*schedules[member], (span[0] * plan.clock_steps, setting)]
        order = ranked(scores, tie_breaks)
        if not np.isfinite(scores[order[0]]):
            return Findings(trials, None, [], [])
        if done + 1 < ROUNDS:
            generator = np.random.default_rng(key_for_part(job.key_data, done))
            parents, points = _selected(order, np.isfinite(scores).sum(), points, generator)
            schedules, before = [schedules[parent] for parent in parents], lengths[parents]
    return Findings(trials, int(order[0]), schedules[order[0]], [])


def _selected(
    order: np.ndarray, sound: int, points: np.ndarray, generator: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Whose state each member goes on from, and its point. One that diverged is always replaced."""
    quarter, parents, points = len(order) // 4, np.arange(len(order)), points.copy()
    losers = order[min(len(order) - quarter, sound) :]
    parents[losers] = generator.choice(order[: min(quarter, sound)], len(losers))
    shape = points[losers].shape
    nudged = np.clip(points[parents[losers]] + _NUDGE * generator.choice([-1, 1], shape), 0, 1)
    points[losers] = np.where(generator.random(shape) < _REDRAWN, generator.random(shape), nudged)
    return parents, points


def _stored(path: Path | None, plan: Any, members: int) -> tuple[np.ndarray, Any]:
    if path and (path / _FILE).exists():
        try:
            stored = arrays.from_npz((path / _FILE).read_bytes())
            rounds = stored.pop("rounds")
        except arrays.DAMAGE:
            notice(f"{path / _FILE} is damaged, so the search starts again")
            files.set_aside(path / _FILE)
        else:
            template = jax.eval_shape(loop.initial_state, plan, stored["key"][0])
            return rounds, arrays.rebuilt(template, results.naming, stored, leading=(members,))
    return np.zeros((0, 4, members)), None
