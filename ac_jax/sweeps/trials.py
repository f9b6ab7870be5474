"""What every method of search is given, and what it gives back."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ac_jax.errors import ConfigError
from ac_jax.sweeps.grid import Setting, configured
from ac_jax.sweeps.judging import LOG_POINTS, Judge
from ac_jax.sweeps.space import Space
from ac_jax.training.config import Config


@dataclasses.dataclass(frozen=True)
class Job:
    """One call of `search`."""

    config: Config
    space: Space
    budget: int
    key_data: np.ndarray
    judge: Judge

    def generator(self) -> np.random.Generator:
        """The same draws for the same key."""
        return np.random.default_rng(self.key_data)

    def run_of(self, setting: Setting, steps: int, windows: int = LOG_POINTS) -> Config:
        """The config of one of the search's runs."""
        return configured(self.config, setting | {"total_steps": steps, "log_points": windows})

    def require_budget(self, least: int, purpose: str) -> None:
        """Refuse a budget that is too small."""
        if self.budget < least:
            raise ConfigError(
                f"budget={self.budget:,} is too small for this space: {purpose}, with total_steps="
                f"{self.config.total_steps:,}, needs at least {least:,}"
            )


class Trial(NamedTuple):
    """One run of a rung, or one member in a round of a population."""

    stage: int  # the rung or the round, from 1
    candidate: int  # the setting's number, or the member's
    setting: Setting
    seed: int
    length: int  # the steps that its agent has had
    steps: int  # what it took from the budget
    score: float
    diverged: bool


class Findings(NamedTuple):
    """A finished search."""

    trials: list[Trial]
    winner: int | None  # the candidate, unless every one diverged
    schedule: list[tuple[int, Setting]]  # the winner's settings, each with the step at which it begins
    notes: list[str]


# Given the search's directory and a function that counts steps for the progress bar, it does the work.
type Work = Callable[[Path | None, Callable[[int], object]], Findings]
