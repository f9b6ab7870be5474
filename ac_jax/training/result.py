"""What a run gives back."""

from typing import Any

import numpy as np
from flax import struct

from ac_jax.errors import ConfigError
from ac_jax.models.agent import Agent
from ac_jax.training.config import Config
from ac_jax.training.diagnosis import findings
from ac_jax.training.loop import State
from ac_jax.training.metrics import summarize


class Result(struct.PyTreeNode):
    """A finished run, as a pytree.

    Attributes:
        config: The config that was trained.
        metrics: A dict of arrays, with one entry for each logging window, in raw reward units.
        state: The loop's whole state.
    """

    config: Config
    metrics: dict[str, Any]
    state: State

    @classmethod
    def of(cls, config: Config, state: State, history: Any = None) -> "Result":
        """Work out the metrics: on the host, unless a traced `history` is given."""
        history = np.asarray(state.history) if history is None else history
        return cls(config, summarize(history, config), state)

    @property
    def agent(self) -> Agent:
        """The trained agent."""
        return self.state.learner.agent

    @property
    def finished(self) -> bool:
        """Whether the budget is spent. It is not in a checkpoint from before the run's end."""
        return bool(self.state.clock >= self.config.plan().deadlines[-1])

    def diagnose(self) -> list[str]:
        """A sentence on each thing that the metrics show to have gone wrong; none for a healthy run."""
        if np.ndim(self.state.clock):
            raise ConfigError("this is a stack of runs: diagnose one, as jax.tree.map(lambda x: x[i], runs)")
        if self.diverged:
            return [f"The run failed {self.state.fault.describe(self.config.plan().clock_steps)}."]
        return list(findings(self.config, self.metrics))

    @property
    def diverged(self) -> Any:
        """Whether the run went wrong. Only a run under `jit` or `vmap` can: a direct call raises."""
        return self.state.fault.cause != 0
