"""A config with its defaults filled in and its budget turned into a schedule."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from ac_jax.algorithms import Algorithm
from ac_jax.core.random import fast_key
from ac_jax.envs.task import Task
from ac_jax.errors import ConfigError
from ac_jax.models.actions import actions_for
from ac_jax.models.agent import Agent
from ac_jax.models.base import Model

MOST_TICKS = 2**31 - 1
MOST_LOG_POINTS = 1_000_000
MOST_TRACE_BYTES = 2 * 2**30
MOST_ROLLOUT_BYTES = 8 * 2**30


class Plan(struct.PyTreeNode):
    """What the loop reads. The budget is data, so a longer run needs no new compilation.

    The loop's clock counts ticks. A tick is one update; or one step, where an update is whole episodes.
    """

    task: Task
    algorithm: Algorithm
    model: Model
    window_ends: Any  # the tick at which each logging window closes
    normalize: bool | str = struct.field(pytree_node=False)
    scale: bool = struct.field(pytree_node=False)
    num_envs: int = struct.field(pytree_node=False)

    @classmethod
    def create(
        cls, task: Task, algorithm: Algorithm, model: Model, total_steps: int, log_points: int, **static: Any
    ) -> "Plan":
        """Round the budget down to whole updates, and cut it into windows."""
        plan = cls(task, algorithm, model, None, **static)
        if total_steps < plan.update_steps:
            raise ConfigError(
                f"total_steps={total_steps:,} is less than one update: {plan.num_envs:,} environments × "
                f"{plan.rollout_length:,} steps = {plan.update_steps:,}"
            )
        ticks = total_steps // plan.tick_steps
        if ticks > MOST_TICKS:
            raise ConfigError(
                f"total_steps={total_steps:,} is past the limit, {MOST_TICKS * plan.tick_steps:,}"
            )
        windows = min(log_points, total_steps // plan.update_steps)
        if windows > MOST_LOG_POINTS:
            raise ConfigError(f"log_points={log_points:,} is past the limit, {MOST_LOG_POINTS:,}")
        return plan.replace(window_ends=(np.arange(1, windows + 1) * ticks // windows).astype(np.int32))

    @property
    def rollout_length(self) -> int:
        """The steps of one environment between updates, at most."""
        return self.algorithm.rollout_length(self.task)

    @property
    def update_steps(self) -> int:
        """The steps of all environments between updates, at most."""
        return self.num_envs * self.rollout_length

    @property
    def tick_steps(self) -> int:
        """The steps in one tick of the clock."""
        return 1 if self.algorithm.whole_episodes else self.update_steps

    @property
    def update_ticks(self) -> int:
        """The ticks in one update, at most."""
        return self.update_steps // self.tick_steps

    @property
    def traced(self) -> bool:
        """Whether each environment has eligibility traces."""
        return getattr(self.algorithm, "trace_decay", None) is not None

    @property
    def return_discount(self) -> float:
        """Of the returns that set the reward scale. Centred values are of the size of a few rewards."""
        return 0.0 if self.algorithm.centred else self.algorithm.gamma

    @property
    def deadlines(self) -> Any:
        """The tick at which each window is done: an update begins only if it is sure to end in time."""
        return self.window_ends - (self.update_ticks - 1)

    def new_agent(self, key: Array, observation: list[Array]) -> Agent:
        """An untrained agent. One real observation seeds its statistics."""
        space, algorithm = self.task.interface.observations, self.algorithm
        model = self.model.adapted_to(self.task)
        actions = actions_for(self.task, model)
        agent = Agent.untrained(
            key, model, space, observation, actions, self.normalize, self.scale, algorithm.action_values
        )
        if algorithm.centred and algorithm.objective == "discounted":
            return agent.replace(centring_horizon=jnp.asarray(1 / (1 - algorithm.gamma)))
        return agent

    def check_limits(self) -> None:
        """Raise `ConfigError` if the parts cannot work together, or would not fit in memory."""
        task, model, algorithm = self.task, self.model, self.algorithm
        model.check_task(task)
        algorithm.steps_per_gradient(task, model, self.num_envs)
        if model.sparse and self.normalize:
            raise ConfigError(
                f"{type(model).__name__} reads raw observations: turn normalize_observations off"
            )
        if algorithm.centred and task.time_limit == "terminal" and not task.interface.five_values:
            raise ConfigError("average_reward and center_rewards need a task that never terminates")
        preferences, actions = model.initial_preferences, task.interface.actions
        if preferences is not None and not (actions.discrete and len(preferences) == actions.size):
            raise ConfigError("initial_preferences needs discrete actions, and one number for each")
        self._check_size("one rollout", self.rollout_bytes(), MOST_ROLLOUT_BYTES)
        if self.traced:
            self._check_size("the traces", self.num_envs * self.weight_bytes(), MOST_TRACE_BYTES)

    def rollout_bytes(self) -> int:
        """About how much memory one rollout takes."""
        numbers = sum(math.prod(part.shape) for part in self.task.interface.observations.parts)
        return 4 * self.update_steps * (2 * numbers + 4 * getattr(self.model, "memory_size", 0) + 8)

    def weight_bytes(self) -> int:
        """How much memory the actor's and the critic's weights take."""
        return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(self.agent_shapes().params))

    def agent_shapes(self) -> Agent:
        """An agent with shapes in place of arrays."""
        return jax.eval_shape(_any_agent, self)

    def _check_size(self, what: str, size: int, limit: int) -> None:
        if size > limit:
            raise ConfigError(
                f"with num_envs={self.num_envs:,}, {what} would take {size / 2**30:.1f} GiB; "
                f"the limit is {limit / 2**30:.0f} GiB"
            )


def _any_agent(plan: Plan) -> Agent:
    return plan.new_agent(fast_key(jnp.zeros(2, np.uint32)), plan.task.interface.observations.zeros())
