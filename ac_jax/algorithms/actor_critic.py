"""Online actor-critic: Sutton & Barto, sections 13.5 and 13.6.

δ ← R − R̄ + γ v̂(S′, w) − v̂(S, w)
R̄ ← R̄ + α δ
zʷ ← γ λʷ zʷ + ∇v̂(S, w)
zᶿ ← γ λᶿ zᶿ + I ∇ln π(A|S, θ)
w ← w + αʷ δ zʷ
θ ← θ + αᶿ δ zᶿ
"""

from functools import partial
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax import Array

from ac_jax import core
from ac_jax.algorithms.base import Algorithm, moments
from ac_jax.algorithms.interface import Batch, Experience, Learner
from ac_jax.envs.task import Task
from ac_jax.errors import ConfigError
from ac_jax.models.agent import Agent, Pair
from ac_jax.models.base import Model
from ac_jax.settings import Fraction, NonNegative


class ActorCritic(Algorithm):
    """Updates after every step. See `Algorithm` for the fields that all methods share.

    Attributes:
        estimator: What multiplies ∇ln π: "td_error" (δ), "no_baseline" (δ + v̂(S)), or
            "action_value" (q̂(S, A), learned by Sarsa).
        discount_actor: Weight the actor's update by the book's I = γᵗ.
        trace_decay: The critic's λ. None stores no trace.
        actor_trace_decay: The actor's λ, if it differs from the critic's.
        entropy: The entropy bonus is `entropy` |δ| ∇H, so it has no units.
    """

    estimator: Literal["td_error", "no_baseline", "action_value"] = "td_error"
    discount_actor: bool = False
    trace_decay: Fraction | None = None
    actor_trace_decay: Fraction | None = None
    reward_step: Fraction = 0.01
    entropy: NonNegative = 0.1

    network_steps = Pair(6e-4, 3e-3)
    splits_over_devices = True

    def init(self, agent: Agent, num_envs: int) -> Learner:
        """z ← 0, for each environment."""
        learner = super().init(agent, num_envs)
        if self.trace_decay is None:
            return learner
        return learner._replace(traces=jax.tree.map(lambda w: jnp.zeros((num_envs, *w.shape)), agent.params))

    def update(self, learner: Learner, rollout: Experience, batch: Batch) -> Learner:
        """The box above, averaged over the environments."""
        agent, steps = learner.agent, jax.tree.map(lambda array: array[:, 0], rollout)
        if self.trace_decay is None:
            learner, errors = self.ascend(learner, partial(self._one_step, agent), steps, batch)
        else:
            delta, traces = jax.vmap(partial(self._trace, agent))(steps, learner.traces)
            # One mean gives δz, δ and δ².
            direction, errors = batch.mean((traces, (jnp.ones_like(delta), delta)), weights=delta)
            learner = self.move(learner._replace(traces=traces), direction, batch.remaining())
        return self.record_errors(learner, errors, batch)

    def _one_step(self, agent: Agent, params: Pair, step: Experience) -> tuple[Array, Array, Any]:
        """With λ = 0 the traces are the gradients, so none need be stored."""
        value = self._value(agent, params.critic, step.observation, step.action)
        delta = self._delta(agent, step, value)
        signal = {"td_error": delta, "no_baseline": delta + value, "action_value": value}[self.estimator]
        policy, _ = agent.actor(params.actor, step.observation)
        actor = core.actor_objective(policy, step.action, signal, self.entropy * abs(delta))
        return self._weight(step) * actor, core.critic_objective(value, delta), moments(delta)

    def _trace(self, agent: Agent, step: Experience, traces: Pair) -> tuple[Array, Pair]:
        """δ and the new traces. They are cleared as an episode begins, after the last one's final update."""
        critic = partial(self._value, agent)
        value, value_gradient = jax.value_and_grad(critic)(agent.params.critic, step.observation, step.action)
        delta = self._delta(agent, step, value)
        score = core.log_policy_gradient(
            lambda params, observation: agent.actor(params, observation)[0],
            agent.params.actor,
            step.observation,
            step.action,
            entropy=self.entropy * jnp.sign(delta),
        )
        assert self.trace_decay is not None
        gamma = jnp.where(step.time == 0, 0.0, self.discount)
        actor_lambda = self.trace_decay if self.actor_trace_decay is None else self.actor_trace_decay
        return delta, Pair(
            actor=core.accumulate_trace(traces.actor, score, gamma * actor_lambda, self._weight(step)),
            critic=core.accumulate_trace(traces.critic, value_gradient, gamma * self.trace_decay),
        )

    def _delta(self, agent: Agent, step: Experience, value: Array) -> Array:
        next_value = self._value(agent, agent.params.critic, step.next_observation, step.next_action)
        return self.td_error(agent, step, value, next_value)

    def _value(self, agent: Agent, params: Any, observation: list[Array], action: Array | None) -> Array:
        value = agent.critic(params, observation)[0]
        return value[action] if self.action_values else value

    def _weight(self, step: Experience) -> Array | float:
        """The book's I."""
        return self.discount**step.time if self.discount_actor else 1.0

    @property
    def action_values(self) -> bool:
        return self.estimator == "action_value"

    def check(self) -> None:
        super().check()
        if self.trace_decay is None and self.actor_trace_decay is not None:
            raise ConfigError("actor_trace_decay needs trace_decay too; 0.0 gives a one-step critic")
        if self.trace_decay is not None and self.estimator != "td_error":
            raise ConfigError(f"trace_decay needs estimator='td_error': {self.estimator!r} would be biased")

    def steps_per_gradient(self, task: Task, model: Model, num_envs: int) -> int:
        if model.recurrent:
            raise ConfigError(
                "ActorCritic cannot train Recurrent, one step at a time: use A2C, PPO or Reinforce"
            )
        actions = task.interface.actions
        if self.action_values and not (actions.discrete and len(actions.parts) == 1):
            raise ConfigError("ActorCritic's estimator='action_value' needs one Discrete action space")
        return num_envs
