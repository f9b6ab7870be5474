"""`Comparison`: what the runs of `compare` show."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import numpy as np

from ac_jax.errors import chosen
from ac_jax.storage import files
from ac_jax.sweeps import statistics
from ac_jax.sweeps.statistics import Estimate
from ac_jax.sweeps.study import Study
from ac_jax.sweeps.summary import Summary

FEWEST_SEEDS = 5  # for an interval that can be trusted


class Standing(NamedTuple):
    """One method's normalised scores, pooled over the tasks. A smaller gap is better."""

    method: str
    interquartile_mean: Estimate
    optimality_gap: Estimate
    failed: int


@dataclasses.dataclass(eq=False, repr=False)
class Comparison:
    """The outcome of `compare`.

    Attributes:
        methods: Their names.
        envs: Their names.
        references: Each task's low and high.
        studies: The runs of each method on each task.
    """

    methods: list[str]
    envs: list[str]
    references: np.ndarray
    studies: list[list[Study]]

    def __repr__(self) -> str:
        return "Comparison({} methods × {} tasks × {} seeds)".format(*self.returns.shape)

    @functools.cached_property
    def returns(self) -> np.ndarray:
        """Each run's evaluated return, with axes (methods, envs, seeds). A failed run's is −∞."""
        return np.array([[study.scores()[0] for study in row] for row in self.studies])

    @functools.cached_property
    def scores(self) -> np.ndarray:
        """(return − low) / (high − low). A failed run gets 0, or the task's worst score if that is less."""
        scores = self.normalized(self.returns)
        worst = np.min(scores, axis=(0, 2), keepdims=True, initial=0.0, where=np.isfinite(scores))
        return np.maximum(scores, worst)

    def normalized(self, returns: np.ndarray) -> np.ndarray:
        """For returns whose last two axes are (envs, seeds)."""
        low, high = self.references.T[..., None]
        return (returns - low) / (high - low)

    def probability_of_improvement(self, method: str, over: str) -> Estimate:
        """The chance that a run of one method beats a run of another, on a task picked at random."""
        indices = (self.methods.index(chosen("method", name, self.methods)) for name in (method, over))
        return statistics.probability_of_improvement(*(self.scores[index] for index in indices))

    def summary(self) -> Summary:
        """A `Standing` for each method, with 95% intervals; and for each pair, what the runs show."""
        rows = [
            Standing(
                name,
                statistics.estimate(scores),
                statistics.estimate(scores, statistic=statistics.optimality_gap),
                int(np.isinf(returns).sum()),
            )
            for name, scores, returns in zip(self.methods, self.scores, self.returns, strict=True)
        ]
        lines = [["method", "interquartile mean", "optimality gap", "failed runs"]]
        lines += [[name, f"{middle:.3f}", f"{gap:.3f}", str(failed)] for name, middle, gap, failed in rows]
        verdicts = itertools.starmap(self._verdict, itertools.combinations(self.methods, 2))
        return Summary(rows, lines, [*verdicts, *self._caveats()])

    def to_csv(self, path: files.PathLike) -> None:
        """One row for each run."""
        rows = (
            [self.methods[run[0]], self.envs[run[1]], run[2], self.returns[run], self.scores[run]]
            for run in np.ndindex(self.scores.shape)
        )
        files.write_csv(path, [["method", "env", "seed", "return", "score"], *rows])

    def plot(self, kind: Literal["intervals", "profiles", "curves"] = "intervals") -> Any:
        """A matplotlib figure: the summary's intervals, the performance profiles or the learning curves."""
        from ac_jax.pictures import comparisons  # only now, since pyplot is slow to import

        return comparisons.plot(self, kind)

    def _verdict(self, first: str, second: str) -> str:
        if self.probability_of_improvement(first, second).value < 0.5:
            first, second = second, first
        chance = self.probability_of_improvement(first, second)
        if chance.low > 0.5 and self.scores.shape[-1] >= FEWEST_SEEDS:
            return f"{first} beats {second} on these tasks: the chance that a run does is {chance:.2f}"
        return (
            f"these runs do not tell {first} and {second} apart: the chance that {first} wins is {chance:.2f}"
        )

    def _caveats(self) -> Iterator[str]:
        if self.scores.shape[-1] < FEWEST_SEEDS:
            yield f"fewer than {FEWEST_SEEDS} seeds are too few for an interval, or for naming a winner"
        lengths = np.array([[study.configs[0].total_steps for study in row] for row in self.studies])
        if (lengths != lengths[0]).any():
            yield "the methods had different numbers of steps: total_steps gives them all the same"
