"""What the methods that learn from a replay buffer share: the buffer, twin critics and their targets."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ac_jax import core
from ac_jax.algorithms import replay
from ac_jax.algorithms.base import Algorithm, moments
from ac_jax.algorithms.interface import Batch, Experience, Learner, Report, Run
from ac_jax.algorithms.replay import Replayed
from ac_jax.envs.environment import Environment
from ac_jax.envs.spaces import UNBOUNDED
from ac_jax.errors import ConfigError
from ac_jax.models.agent import Agent
from ac_jax.models.base import Model
from ac_jax.settings import Count, Fraction, Positive, Whole

CRITICS = ("critic", "twin")
MOST_UPDATES_PER_STEP = 1000


class Shared(NamedTuple):
    """An off-policy method's state, but for the buffer."""

    target: Any  # slow copies of the networks' weights
    at_random: Array  # whether the next actions ignore the policy
    report: Report  # of the latest updates, which stands for the steps that have none
    own: Any = None


class OffPolicyAlgorithm(Algorithm):
    """The base of `SAC` and `TD3`. A subclass writes `learn`, which is one update.

    Attributes:
        batch_size: The replayed steps in one update.
        replay_size: The most steps that the buffer holds, over all environments.
        warmup_steps: Steps before the first update. A new agent takes them uniformly at random.
        updates_per_step: Updates for each step of any environment: 0.25 is one for every four.
        tau: How far the target networks move towards the learned ones, each time.
        n_step: The rewards in a target, before it bootstraps. None is 3 for a network on a task with
            episodes, and otherwise 1.
        reward_step: How fast R̄ follows the mean value, in each update.
    """

    batch_size: Count = 128
    replay_size: Count = 1_000_000
    warmup_steps: Whole = 500
    updates_per_step: Positive = 1.0
    tau: Fraction = 0.03
    n_step: Count | None = None
    reward_step: Fraction = 0.005

    def learn(self, learner: Learner, steps: Replayed, noise: Array, number: Array, batch: Batch) -> Learner:
        """The update of this number. `noise` has two standard normal arrays, shaped as the actions."""
        raise NotImplementedError

    def update(self, learner: Learner, rollout: Experience, batch: Batch) -> Learner:
        """Store each environment's step, and make the updates that are due."""
        num_envs, steps = len(rollout.reward), batch.clock + 1
        buffer = replay.with_steps(learner.per_environment, batch.clock, rollout)
        since = steps - self.warmup_steps // num_envs
        first, end = (_whole_part(self.updates_per_step * num_envs, since - back) for back in (1, 0))

        def learn(index: Array, learner: Learner) -> Learner:
            for_steps, for_noise = jax.random.split(jax.random.fold_in(batch.key, index))
            assert self.n_step is not None, "with_default_steps settles it"
            drawn = replay.drawn(buffer, steps, for_steps, self.batch_size, self.n_step)
            noise = batch.normal(for_noise, (2, self.batch_size, learner.agent.actions.space.size))
            return self.learn(learner, batch.portion(drawn), batch.portion(noise, 1), first + index, batch)

        learner = jax.lax.fori_loop(np.uint32(0), end - first, learn, learner._replace(per_environment=None))
        report = jax.tree.map(
            functools.partial(jnp.where, end == first), learner.shared.report, learner.report
        )
        shared = learner.shared._replace(at_random=learner.shared.at_random & (since < 0), report=report)
        return learner._replace(shared=shared, per_environment=buffer, report=report)

    def fit_critics(self, learner: Learner, steps: Replayed, next_values: Array, batch: Batch) -> Learner:
        """w ← w + α (y − Q) ∇Q for both critics, given V(S′); and R̄ ← R̄ + κ (mean V(S′) − R̄)."""
        agent = learner.agent

        def objective(params: Any, sample: tuple[Replayed, Array]) -> Any:
            step, next_value = sample
            rewards = step.raw_rewards / agent.reward_scale - agent.average_reward
            target = core.n_step_target(rewards, step.kept, self.discount, step.terminated, next_value)
            values = self.both(agent.action_value, params, step.observation, step.action)
            terms = (core.critic_objective(value, target - value) for value in values)
            return *terms, (next_value - agent.average_reward, *moments(target - values[0], values[0])[1:])

        learner, errors = self.ascend(learner, objective, (steps, next_values), batch, only=CRITICS)
        return self.record_errors(learner, errors, batch)

    @staticmethod
    def both(value: Callable, params: Any, *inputs: Any) -> tuple[Any, Any]:
        """`value(weights, *inputs)` for each critic."""
        return value(params.critic, *inputs), value(params.twin, *inputs)

    def with_targets_moved(self, learner: Learner) -> Learner:
        """w̄ ← w̄ + τ (w − w̄), for each network that has a target."""
        target = {
            name: core.followed(slow, getattr(learner.agent.params, name), self.tau)
            for name, slow in learner.shared.target._asdict().items()
            if slow is not None
        }
        return learner._replace(
            shared=learner.shared._replace(target=learner.shared.target._replace(**target))
        )

    def with_default_steps(self, model: Model, environment: Environment, terms: int = 1) -> Self:
        """Longer targets spread a reward sooner, but old actions bias them: most where values are close."""
        longer = model.neural and environment.time_limit != "none" and self.objective == "discounted"
        return Algorithm.with_default_steps(self.filled(n_step=3 if longer else 1), model, environment, terms)

    def kept_steps(self, total_steps: int) -> int:
        return min(self.replay_size, total_steps)

    def begin(self, agent: Agent, run: Run) -> Learner:
        learner = self.init(agent, run.num_envs)
        at_random = jnp.asarray(not run.inherits and self.warmup_steps >= run.num_envs)
        shared = Shared(agent.params, at_random, Report.empty()._replace(fit=jnp.zeros(4)).plus(1))
        buffer = replay.empty(agent, run.num_envs, run.kept_steps // run.num_envs)
        return learner._replace(shared=shared, per_environment=buffer)

    def choose(self, learner: Learner, policy: core.Policy, chosen_ahead: Array | None, key: Array) -> Array:
        """Uniformly at first, and then as the method `explores`."""
        if isinstance(policy, core.Softmax):
            anything = policy.uniform().sample(key)
        else:
            anything = jax.random.uniform(key, policy.mode().shape, minval=-1.0)
        return jnp.where(learner.shared.at_random, anything, self.explores(policy, key))

    def explores(self, policy: core.Policy, key: Array) -> Array:
        """The action to take in training."""
        return policy.sample(key)

    @property
    def unread_fields(self) -> set[str]:
        return super().unread_fields | {"exploration"}

    def check(self) -> None:
        super().check()
        if isinstance(self.updates_per_step, float) and self.updates_per_step > MOST_UPDATES_PER_STEP:
            raise ConfigError(f"updates_per_step is past the limit, {MOST_UPDATES_PER_STEP:,}")

    def steps_per_gradient(self, environment: Environment, model: Model, num_envs: int) -> int:
        super().steps_per_gradient(environment, model, num_envs)
        name = type(self).__name__
        if model.recurrent or model.shares_body:
            raise ConfigError(f"{name} cannot train Recurrent, or a model with shared=True: use PPO")
        if self.replay_size < num_envs:
            raise ConfigError(f"replay_size={self.replay_size:,} must be at least num_envs={num_envs:,}")
        if not environment.actions.discrete:
            if others := [each for each in map(model.of, ("actor", "critic")) if not each.neural]:
                raise ConfigError(
                    f"for continuous actions {name} needs networks, not {type(others[0]).__name__}"
                )
            with jax.ensure_compile_time_eval():
                bounded = (abs(jnp.stack(environment.bounds("actions"))) < UNBOUNDED).all()
            if not isinstance(bounded, jax.core.Tracer) and not bounded:
                raise ConfigError(f"{name} needs bounds on every action: give the Box some, or use PPO")
        return self.batch_size


def _whole_part(rate: Any, count: Array) -> Array:
    """⌊rate × count⌋ modulo 2³², with the rate rounded up to a 65,536th. float32 would lose count."""
    count, whole = jnp.maximum(count, 0).astype(np.uint32), jnp.floor(rate)
    part = jnp.ceil((rate - whole) * 2**16).astype(np.uint32)
    return whole.astype(np.uint32) * count + (count >> 16) * part + ((count & 0xFFFF) * part >> 16)
