"""How a search scores its runs, for few steps or none, since its budget pays for those too."""

import dataclasses
from typing import Any

import numpy as np

from ac_jax.sweeps.scores import Score, mean_reward
from ac_jax.sweeps.study import Study
from ac_jax.training.config import Config

_EPISODES = (8, 64)  # the fewest and the most
_LATE = 5  # the last fifth of a run shows what it has learned
LOG_POINTS = 40


@dataclasses.dataclass(frozen=True)
class Judge:
    """By a few evaluated episodes where a time limit keeps them cheap, and otherwise by late training."""

    how: Score
    episodes: int  # 0 for no evaluation
    steps: int  # the most that scoring one run takes
    endless: bool
    run_steps: int

    @classmethod
    def of(cls, config: Config, how: Score) -> "Judge":
        """For runs of this config, and for shorter ones."""
        environment = config.plan().environment
        endless, limit = environment.time_limit == "none", environment.longest_episode
        if how.score == "reward" or endless or not limit or _EPISODES[0] * limit > config.total_steps:
            return cls(how, 0, 0, endless, config.total_steps)
        episodes = min(int(np.clip(config.total_steps // 32 // limit, *_EPISODES)), how.episodes)
        return cls(how, episodes, episodes * limit, endless, config.total_steps)

    def scores(self, study: Study) -> tuple[np.ndarray, np.ndarray]:
        """Each run's score, −∞ if it diverged; and its return over all of training, which breaks ties."""
        metrics = study.metrics
        steps = int(metrics["steps"].max())
        over_last = mean_reward if self.endless or self.how.score == "reward" else _mean_return
        if self.how.score == "reward":
            scores = mean_reward(metrics, self.how.last and max(self.how.last * steps // self.run_steps, 1))
        elif self.episodes:
            scores = study.scores("evaluate", episodes=self.episodes)
        else:
            scores = over_last(metrics, max(steps // _LATE, 1))
        both = np.stack([scores, over_last(metrics, steps)])
        scores, whole = np.where(study.diverged | np.isnan(both), -np.inf, both)
        return scores, whole


def _mean_return(metrics: dict[str, Any], last: int) -> np.ndarray:
    """The reward in the last steps for each episode that ended in them, or for one if none did."""
    late = metrics["steps"] > metrics["steps"][..., -1:] - last
    steps, episodes = (np.diff(metrics[name], prepend=0) * late for name in ("steps", "episodes"))
    return np.where(steps > 0, metrics["reward"] * steps, 0.0).sum(-1) / np.maximum(episodes.sum(-1), 1)


def ranked(scores: np.ndarray, tie_breaks: np.ndarray) -> np.ndarray:
    """The indices from the best to the worst."""
    return np.lexsort((-tie_breaks, -scores))
