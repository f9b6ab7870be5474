"""What is kept of each run in a sweep, gathered batch by batch."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from ac_jax.backend import memory
from ac_jax.backend.keys import fast_key
from ac_jax.backend.programs import Form
from ac_jax.backend.stacks import rows_of
from ac_jax.errors import ConfigError
from ac_jax.models.agent import Agent
from ac_jax.runner.many import trained
from ac_jax.storage import agents, arrays
from ac_jax.training.config import Config
from ac_jax.training.plan import Plan

MOST_RESULT_BYTES = 8 * 2**30
FOR_RUNS, FOR_FRESH_RUNS, FOR_PARTS = 3, 4, 5


class Outcome(NamedTuple):
    """One run, less the optimiser and the environments."""

    agent: Agent
    history: Any
    diverged: Any

    def naming(self) -> dict[str, Any]:
        """The stored names of its arrays."""
        return {"agent": agents.naming(self.agent), "totals": self.history, "diverged": self.diverged}


@functools.partial(jax.jit, static_argnums=1)
def derived_keys(key_data: Any, count: int, purpose: int) -> Array:
    """Raw keys. The nth depends on nothing but the sweep's key, the purpose and n."""
    return jax.random.key_data(jax.random.split(fast_key(key_data, purpose), count))


def key_for_part(key_data: np.ndarray, number: int) -> np.ndarray:
    """For one of the sweeps that a search or a comparison is made of."""
    return np.random.SeedSequence([*key_data.tolist(), FOR_PARTS, number]).generate_state(2)


class Outcomes:
    """Each setting's `Outcome`, with a leading axis of seeds, filled in as batches finish."""

    def __init__(
        self, configs: Sequence[Config], key_data: np.ndarray, seeds: int, purpose: int = FOR_RUNS
    ) -> None:
        self.plans = [config.plan() for config in configs]
        self.groups = _groups(self.plans)
        self.finished = np.zeros((len(configs), seeds), bool)
        self._templates = {}
        for group in self.groups:
            plan = self.plans[group[0]]
            history = jax.ShapeDtypeStruct(plan.history_shape, np.float32)
            template = Outcome(plan.shapes.agent, history, jax.ShapeDtypeStruct((), bool))
            self._templates.update(dict.fromkeys(group, template))
        size = seeds * memory.bytes_of(self._templates)
        if size > MOST_RESULT_BYTES:
            raise ConfigError(
                f"this sweep's agents and metrics would take {size / 2**30:.1f} GiB; "
                f"the limit is {MOST_RESULT_BYTES / 2**30:.0f} GiB"
            )
        memory.require(size, memory.host_bytes(), "sweep fewer settings or seeds, or lower log_points")
        self.keys = np.asarray(derived_keys(key_data, seeds, purpose))
        self.of_setting: list[Outcome] = [
            jax.tree.map(lambda x: np.zeros((seeds, *x.shape), x.dtype), self._templates[setting])
            for setting in range(len(configs))
        ]

    def add(self, runs: np.ndarray, stored: arrays.Arrays) -> None:
        """Take in one batch, whose runs are (setting, seed) rows."""
        leaves = jax.tree.leaves(
            arrays.rebuilt(self._templates[runs[0, 0]], Outcome.naming, stored, leading=(len(runs),))
        )
        for setting in np.unique(runs[:, 0]):
            rows = runs[:, 0] == setting
            for target, leaf in zip(jax.tree.leaves(self.of_setting[setting]), leaves, strict=True):
                target[runs[rows, 1]] = leaf[rows]
        self.finished[tuple(runs.T)] = True

    def add_ends(self, runs: np.ndarray, agent: Agent, history: Any, cause: Any) -> arrays.Arrays:
        """`add` for what the runner has kept of the runs. Gives the arrays."""
        self.add(runs, stored := arrays.named(Outcome(agent, history, cause != 0).naming()))
        return stored

    def train_the_rest(self, suiting: Sequence[int] = ()) -> Iterator[tuple[np.ndarray, arrays.Arrays]]:
        """Train the unfinished runs, yielding each batch's runs and arrays once they are added.

        The batches are those of an unbroken sweep, or else suit these numbers of runs.
        """
        for plans, runs in self.by_group(~self.finished):
            for batch, ends in trained(plans, runs, self.keys, suiting or [len(plans) * len(self.keys)]):
                yield batch, self.add_ends(batch, *ends)

    def by_group(self, wanted: np.ndarray) -> Iterator[tuple[dict[int, Plan], np.ndarray]]:
        """Each group's plans by setting, with its wanted runs as (setting, seed) rows."""
        runs = np.argwhere(wanted)
        for group in self.groups:
            if len(own := runs[np.isin(runs[:, 0], group)]):
                yield {setting: self.plans[setting] for setting in group}, own

    def agent(self, setting: int, seed: int) -> Agent:
        """One run's agent."""
        return rows_of(self.of_setting[setting].agent, seed)


def _groups(plans: Sequence[Plan]) -> list[list[int]]:
    """The plans' indices, gathered so that within a group only floats differ."""
    found: dict[Any, list[int]] = {}
    for index, plan in enumerate(plans):
        found.setdefault((Form(plan), plan.window_ends.tobytes()), []).append(index)
    return list(found.values())
