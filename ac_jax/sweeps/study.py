"""`Study`: a finished sweep, and the questions that it answers."""

import dataclasses
import functools
from typing import Any, Literal

import jax
import numpy as np

from ac_jax.envs.adapters import task_for
from ac_jax.errors import ConfigError, TrainingError, spelled
from ac_jax.models.agent import Agent
from ac_jax.settings import Count, validated
from ac_jax.storage import files
from ac_jax.sweeps import caveats, statistics
from ac_jax.sweeps.grid import Setting
from ac_jax.sweeps.labels import as_cells
from ac_jax.sweeps.outcomes import FOR_FRESH_RUNS, Outcomes
from ac_jax.sweeps.scores import Score, evaluated_return, mean_reward
from ac_jax.sweeps.statistics import Estimate
from ac_jax.sweeps.summary import Row, Summary, of_settings
from ac_jax.training.config import Config
from ac_jax.training.metrics import summarize


@dataclasses.dataclass(eq=False, repr=False)
class Study:
    """The runs of a sweep.

    The methods that rank take `score="evaluate"` with `episodes`, or `score="reward"` with `last`.
    Without them, they rank as `sweep` was told to.

    Attributes:
        settings: The grid's values, one dict for each setting.
        configs: The config of each setting.
    """

    settings: list[Setting]
    configs: list[Config]
    _outcomes: Outcomes
    _score: Score
    _evaluated: dict[int, tuple[np.ndarray, np.ndarray]] = dataclasses.field(default_factory=dict)

    def __repr__(self) -> str:
        return "Study({} settings × {} seeds)".format(*self.diverged.shape)

    @property
    def keys(self) -> np.ndarray:
        """One raw key for each seed: `train(configs[i], keys[j])` repeats a run."""
        return self._outcomes.keys

    @functools.cached_property
    def diverged(self) -> np.ndarray:
        """Which runs went wrong, with axes (settings, seeds)."""
        return np.stack([outcome.diverged for outcome in self._outcomes.of_setting])

    @functools.cached_property
    def metrics(self) -> dict[str, np.ndarray]:
        """As `Result.metrics`, with axes (settings, seeds, windows). Shorter runs are padded with NaN."""
        pairs = zip(self.configs, self._outcomes.of_setting, strict=True)
        each = [summarize(outcome.history, config) for config, outcome in pairs]
        names = dict.fromkeys(name for metrics in each for name in metrics)
        windows = max(metrics["steps"].shape[-1] for metrics in each)

        def padded(metrics: dict[str, Any], name: str) -> np.ndarray:
            values = metrics.get(name, np.nan * metrics["reward"])
            widths = ((0, 0), (0, windows - values.shape[-1]))
            is_count = values.dtype.kind == "i"
            return (
                np.pad(values, widths, "edge") if is_count else np.pad(values, widths, constant_values=np.nan)
            )

        return {name: np.stack([padded(metrics, name) for metrics in each]) for name in names}

    def agent(self, setting: int = 0, seed: int = 0) -> Agent:
        """One run's final agent."""
        return jax.device_put(self._outcomes.agent(setting, seed))

    def scores(self, score: str | None = None, **options: Any) -> np.ndarray:
        """Every run's score, with axes (settings, seeds). A diverged run's is −∞."""
        how = self._how(score, options)
        if how.score == "reward":
            scores = mean_reward(self.metrics, how.last)
        else:
            scores = self._evaluation(how.episodes)[0]
        return np.where(self.diverged | np.isnan(scores), -np.inf, scores)

    def summary(self, score: str | None = None, **options: Any) -> Summary:
        """Each setting's interquartile mean, interval, count of diverged runs, and rank on its own task."""
        estimates = [statistics.estimate(scores) for scores in self.scores(score, **options)]
        values, diverged = np.array([estimate.value for estimate in estimates]), self.diverged.sum(axis=1)
        ranks, how = np.zeros(len(values), int), self._how(score, options)
        for task in self._tasks:
            ranks[task] = np.argsort(np.lexsort((diverged[task], -values[task]))) + 1
        columns = zip(self.settings, estimates, diverged.tolist(), ranks.tolist(), strict=True)
        rows = [Row(setting, *estimate, count, rank) for setting, estimate, count, rank in columns]
        notes = caveats.without_effect(self.settings, self._outcomes)
        if len(self._tasks) > 1:
            notes.append("returns of different tasks do not compare, so each task has its own ranks")
        if changing := [path for path in caveats.swept(self.settings) if path.startswith("env_params")]:
            notes.append(
                f"a better rank may only mean an easier task, since the grid varies {', '.join(changing)}"
            )
        if how.score == "evaluate":
            notes += caveats.failed_evaluations(self._evaluation(how.episodes)[1], self._outcomes)
        return of_settings(rows, notes)

    def best(self, score: str | None = None, *, env: Any = None, **options: Any) -> Config:
        """The config of the setting ranked first. Its own score is biased upwards: see `rescore_best`.

        Where the grid has several environments, `env` says on which.
        """
        tasks = [
            task
            for task in self._tasks
            if env is None or task_for(env) == task_for(self.configs[task[0]].env)
        ]
        if not tasks:
            raise ConfigError(f"no setting of this study is on {env!r}")
        if len(tasks) > 1:
            raise ConfigError(
                "returns of different tasks do not compare: name one with env=, or see the summary's ranks"
            )
        rows = self.summary(score, **options)
        winner = min(tasks[0], key=lambda index: rows[index].rank)
        if not np.isfinite(self.scores(score, **options)[winner]).any():
            reason = "every run diverged" if self.diverged[winner].all() else rows.notes[-1]
            raise TrainingError(f"there is no best setting: {reason}")
        return self.configs[winner]

    def rescore_best(
        self, seeds: int = 16, score: str | None = None, *, env: Any = None, **options: Any
    ) -> Estimate:
        """Train the best setting again on fresh seeds, which gives a score that the choice has not biased."""
        seeds, best = validated("seeds", Count, seeds), self.best(score, env=env, **options)
        return on_fresh_seeds(best, self.keys[0], seeds, self._how(score, options))

    def probability_of_improvement(
        self, setting: int, over: int, score: str | None = None, **options: Any
    ) -> Estimate:
        """The chance that a run of one setting beats a run of another, both given by index."""
        scores, indices = self.scores(score, **options), range(len(self.settings))
        if not any({indices[setting], indices[over]} <= set(task) for task in self._tasks):
            raise ConfigError(
                f"settings {setting} and {over} are on different tasks, whose returns do not compare"
            )
        return statistics.probability_of_improvement(scores[setting], scores[over])

    def to_csv(
        self, path: files.PathLike, curves: bool = False, score: str | None = None, **options: Any
    ) -> None:
        """A tidy table: one row for each run, with its score; or with `curves`, one for each window."""
        columns = dict(self.metrics) if curves else {"score": self.scores(score, **options)[..., None]}
        values = as_cells(self.settings)

        def rows() -> Any:
            yield ["setting", *self.settings[0], "seed", "diverged", *columns]
            for setting, seed in np.ndindex(self.diverged.shape):
                for cells in zip(*(column[setting, seed] for column in columns.values()), strict=True):
                    yield [setting, *values[setting], seed, self.diverged[setting, seed], *cells]

        files.write_csv(path, rows())

    def plot(
        self,
        kind: Literal["curves", "sensitivity", "heatmap"] | None = None,
        *,
        metric: str | None = None,
        score: str | None = None,
        **options: Any,
    ) -> Any:
        """A matplotlib figure. By default: curves for no swept field, a heat map for two, else sensitivity.

        "curves" draws `metric` against steps for the best eight settings.
        """
        from ac_jax.pictures import studies  # only now, since pyplot is slow to import

        return studies.plot(self, kind, metric, self._how(score, options))

    @functools.cached_property
    def _tasks(self) -> list[list[int]]:
        """The settings, gathered by environment, and by whether it is scored per step or per episode."""
        found: dict[Any, list[int]] = {}
        for index, plan in enumerate(self._outcomes.plans):
            found.setdefault((plan.environment.source, plan.environment.time_limit == "none"), []).append(
                index
            )
        return list(found.values())

    def _evaluation(self, episodes: int) -> tuple[np.ndarray, np.ndarray]:
        if episodes not in self._evaluated:
            self._evaluated[episodes] = evaluated_return(self._outcomes, ~self.diverged, episodes)
        return self._evaluated[episodes]

    def _how(self, score: str | None, options: dict[str, Any]) -> Score:
        if spelled(score, [self._score.score]) in (None, self._score.score):
            return self._score.replace(**options)
        if not isinstance(score, str):
            raise ConfigError(f"score must be 'evaluate' or 'reward', not {score!r}")
        return Score(**{"score": score, **options})  # type: ignore[arg-type]


def on_fresh_seeds(config: Config, key_data: np.ndarray, seeds: int, how: Score) -> Estimate:
    """A config's score, from runs that no sweep with this key has had."""
    outcomes = Outcomes([config], key_data, seeds, FOR_FRESH_RUNS)
    for _ in outcomes.train_the_rest():
        pass
    return statistics.estimate(Study([{}], [config], outcomes, how).scores()[0])
