"""`Search`: what a search found."""

import collections
import dataclasses
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from ac_jax.backend.keys import checked_key_data
from ac_jax.backend.stacks import rows_of
from ac_jax.errors import TrainingError, notice
from ac_jax.runner.train import train
from ac_jax.settings import Count, Whole, validated
from ac_jax.storage import files
from ac_jax.sweeps import population, statistics
from ac_jax.sweeps.grid import Setting, configured
from ac_jax.sweeps.labels import as_cells, labelled
from ac_jax.sweeps.outcomes import FOR_FRESH_RUNS, derived_keys
from ac_jax.sweeps.statistics import Estimate
from ac_jax.sweeps.study import on_fresh_seeds
from ac_jax.sweeps.summary import Summary
from ac_jax.sweeps.trials import Findings, Job, Trial
from ac_jax.training.config import Config
from ac_jax.training.result import Result

_SHOWN = 8


class Candidate(NamedTuple):
    """A setting, with its mean score in the search over its longest runs. Luck has raised the best ones."""

    setting: Setting
    score: float
    runs: int
    length: int


@dataclasses.dataclass(eq=False, repr=False)
class Search:
    """The outcome of `search`."""

    method: str
    _job: Job
    _findings: Findings
    _rescored: dict[int, Estimate] = dataclasses.field(default_factory=dict)

    def __repr__(self) -> str:
        return f"Search({self.method}, {len(self.trials):,} trials, {self.steps:,} steps)"

    @property
    def trials(self) -> list[Trial]:
        """Every run of every rung, or every member in every round."""
        return self._findings.trials

    @property
    def steps(self) -> int:
        """The environment steps that were spent: never more than the budget."""
        return sum(trial.steps for trial in self.trials)

    @property
    def diverged(self) -> int:
        """How many runs went wrong, and were dropped."""
        return sum(trial.diverged for trial in self.trials)

    @property
    def schedule(self) -> list[tuple[int, Setting]]:
        """The winner's settings, each with the step at which it begins. Only a population has several."""
        if self._findings.winner is None:
            reason = f"{self.diverged} runs diverged" if self.diverged else "no evaluation came to an end"
            raise TrainingError(f"there is no best setting, since none was left with a score: {reason}")
        return self._findings.schedule

    def best(self) -> Config:
        """The winning config, which `save_config` writes as TOML."""
        if len(self.schedule) > 1:
            notice("a population finds a schedule, whose last values may train badly alone: use replay")
        return configured(self._job.config, self.schedule[-1][1])

    def replay(self, key: Array) -> Result:
        """Train a new agent as the winner was trained, through its whole schedule."""
        if len(self.schedule) == 1:
            return train(self.best(), key)
        keys = np.asarray(checked_key_data(key))[None]
        config, states = population.replayed(self._job.config, self.schedule, keys)
        return Result.of(config, jax.device_put(rows_of(states, 0)))

    def rescore_best(self, seeds: int = 16) -> Estimate:
        """The winner's score on fresh seeds, which the choice has not biased. It is outside the budget."""
        seeds, job = validated("seeds", Count, seeds), self._job
        if seeds not in self._rescored and len(self.schedule) == 1:
            self._rescored[seeds] = on_fresh_seeds(self.best(), job.key_data, seeds, job.judge.how)
        elif seeds not in self._rescored:
            keys = np.asarray(derived_keys(job.key_data, seeds, FOR_FRESH_RUNS))
            config, states = population.replayed(job.config, self.schedule, keys)
            study = population.study_of([config], states, keys[0], job.judge.how)
            self._rescored[seeds] = statistics.estimate(study.scores()[0])
        return self._rescored[seeds]

    def summary(self, seeds: int = 16) -> Summary:
        """The best candidates or the schedule, and `rescore_best` on so many seeds unless that is 0."""
        seeds = validated("seeds", Whole, seeds)
        notes = [f"{self.method} spent {self.steps:,} of {self._job.budget:,} steps", *self._findings.notes]
        notes += [f"{self.diverged} runs diverged, and were dropped"] if self.diverged else []
        rows = self._lineage() if self.method == "population" else self._candidates()[:_SHOWN]
        if seeds and self._findings.winner is not None:
            notes.append(
                f"the winner's {self._job.judge.how} on {seeds} fresh seeds: {self.rescore_best(seeds):.4g}"
            )
        last = ["until step"] if self.method == "population" else ["steps", "runs"]
        lines = [[*self._job.space.fields, "score in the search", *last]] + [
            [*names.values(), f"{row.score:.4g}", *[f"{row.length:,}", str(row.runs)][: len(last)]]
            for names, row in zip(labelled([row.setting for row in rows]), rows, strict=True)
        ]
        return Summary(rows, lines, notes)

    def to_csv(self, path: files.PathLike) -> None:
        """One row for each trial."""
        cells = zip(self.trials, as_cells([trial.setting for trial in self.trials]), strict=True)
        heading = [*Trial._fields[:2], *self._job.space.fields, *Trial._fields[3:]]
        files.write_csv(path, [heading, *([*trial[:2], *values, *trial[3:]] for trial, values in cells)])

    def plot(self) -> Any:
        """A matplotlib figure: the trials' scores against each field, or a population's values over time."""
        from ac_jax.pictures import searches  # only now, since pyplot is slow to import

        return searches.plot(self, list(self._job.space.fields))

    def _candidates(self) -> list[Candidate]:
        """The winner first, then the others by how far they came."""
        runs = collections.defaultdict(list)
        for trial in self.trials:
            runs[trial.candidate].append(trial)
        found = []
        for number, own in runs.items():
            scores = [trial.score for trial in own if trial.stage > 1 or own[-1].stage == 1]
            candidate = Candidate(own[0].setting, float(np.mean(scores)), len(scores), own[-1].length)
            found.append(((number == self._findings.winner, own[-1].stage, candidate.score), candidate))
        return [candidate for _, candidate in sorted(found, key=lambda pair: pair[0], reverse=True)]

    def _lineage(self) -> list[Candidate]:
        """Each setting of the schedule, with the best score that it had in its last round."""
        ends = [step for step, _ in self.schedule[1:]] + [self._job.config.total_steps]
        rows = []
        for (_, setting), end in zip(self.schedule, ends, strict=True):
            own = [trial for trial in self.trials if trial.setting == setting]
            last = min(own, key=lambda trial: (abs(trial.length - end), -trial.score))
            rows.append(Candidate(setting, last.score, 1, end))
        return rows
