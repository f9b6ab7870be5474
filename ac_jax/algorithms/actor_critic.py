"""Online actor-critic: the boxes of Sutton & Barto, sections 13.5 and 13.6."""

from functools import partial
from typing import Any, Literal, Self

import jax
import jax.numpy as jnp
from jax import Array

from ac_jax import core
from ac_jax.algorithms.base import Algorithm, moments
from ac_jax.algorithms.interface import Batch, Experience, Learner
from ac_jax.envs.environment import Environment
from ac_jax.errors import ConfigError
from ac_jax.models.agent import Agent, Pair
from ac_jax.models.base import Head, Model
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
        slow_critic: Multiplies the critic's step while every reward is one same cost. The first values are
            then too hopeful, which draws the actor to new states for as long as it lasts.
    """

    estimator: Literal["td_error", "no_baseline", "action_value"] = "td_error"
    discount_actor: bool = False
    trace_decay: Fraction | None = None
    actor_trace_decay: Fraction | None = None
    reward_step: Fraction | None = None  # type: ignore[assignment]
    entropy: NonNegative = 0.1
    slow_critic: Fraction | None = None

    network_steps = Pair(6e-4, 3e-3)
    network_warmup, table_exploration = 0.12, 0.5
    combines_through_batch = True

    def one_step(self, agent: Agent, params: Pair, step: Experience) -> tuple[Array, Array, Any]:
        """The one-step box. Each update is written as the objective whose gradient `ascend` follows."""
        theta, w = params
        # A ∼ π(·|S, θ). Take action A, observe S′ and R.
        policy, _ = agent.actor(theta, step.observation)
        # δ ← R + γ v̂(S′, w) − v̂(S, w)
        value, next_value = self._values(agent, w, step)
        delta = self.td_error(agent, step, value, next_value)
        # w ← w + αʷ δ ∇v̂(S, w)
        critic = core.critic_objective(value, delta)
        # θ ← θ + αᶿ I δ ∇ln π(A|S, θ)
        signal, bonus = self._signal(delta, value), self.entropy * abs(delta)
        actor = agent.weight(value) * core.actor_objective(policy, step.action, signal, bonus)
        # I ← γ I, so that I = γᵗ
        return self._discounting(step) * actor, critic, moments(delta, value)

    def with_traces(self, agent: Agent, step: Experience, traces: Pair) -> tuple[Array, Pair, Any]:
        """The box with eligibility traces, as far as δ and z. They are cleared as an episode begins."""
        assert self.trace_decay is not None
        theta, w = agent.tied(agent.params)
        gamma = jnp.where(step.time == 0, 0.0, self.discount)
        actor_lambda = self.trace_decay if self.actor_trace_decay is None else self.actor_trace_decay
        # δ ← R + γ v̂(S′, w) − v̂(S, w)
        values, value_gradient = jax.value_and_grad(lambda w: self._values(agent, w, step), has_aux=True)(w)
        delta = self.td_error(agent, step, *values)
        # zʷ ← γ λʷ zʷ + ∇v̂(S, w)
        critic = core.accumulate_trace(traces.critic, value_gradient, gamma * self.trace_decay)
        # zᶿ ← γ λᶿ zᶿ + I ∇ln π(A|S, θ)
        score = core.log_policy_gradient(
            agent.policy, theta, step.observation, step.action, self.entropy * jnp.sign(delta)
        )
        weight = self._discounting(step) * agent.weight(values[0])
        actor = core.accumulate_trace(traces.actor, score, gamma * actor_lambda, weight)
        return delta, Pair(actor, critic), moments(delta, values[0])

    def update(self, learner: Learner, rollout: Experience, batch: Batch) -> Learner:
        """One of the two boxes, averaged over the environments, and then R̄ ← R̄ + α δ."""
        agent, steps = learner.agent, jax.tree.map(lambda array: array[:, 0], rollout)

        def exploring(params: Pair, step: Experience) -> tuple[Any, None]:
            policy = agent.policy(params.actor, step.observation)
            value, _ = self._values(agent, params.critic, step)
            return agent.weight(value) * self.exploring(policy, learner.squared_error**0.5, batch), None

        def objective(params: Pair, step: Experience) -> tuple[Array, Array, Any]:
            actor, critic, errors = self.one_step(agent, params, step)
            return actor if self.exploration is None else actor + exploring(params, step)[0], critic, errors

        if self.trace_decay is None:
            learner, errors = self.ascend(learner, objective, steps, batch)
        else:
            # w ← w + αʷ δ zʷ, and θ ← θ + αᶿ δ zᶿ
            delta, traces, errors = jax.vmap(partial(self.with_traces, agent))(steps, learner.per_environment)
            direction, errors = batch.mean(traces, weights=delta), batch.mean(errors)
            direction = agent.untied(direction)
            if self.exploration is not None:
                direction = core.update_parameters(
                    direction, batch.mean_gradient(exploring, agent.params, steps)[0]
                )
            learner = self.move(learner._replace(per_environment=traces), direction, batch.remaining())
        return self.record_errors(learner, errors, batch)

    def init(self, agent: Agent, num_envs: int) -> Learner:
        """z ← 0, for each environment."""
        learner = super().init(agent, num_envs)
        if self.trace_decay is None:
            return learner
        return learner._replace(
            per_environment=jax.tree.map(lambda w: jnp.zeros((num_envs, *w.shape)), agent.tied(agent.params))
        )

    def with_default_steps(self, model: Model, environment: Environment, terms: int = 1) -> Self:
        """A network that picks among discrete actions is the most easily misled by a quick critic."""
        method, is_network = self, model.arithmetic == "dense" and self.optimizer == "adam"
        if is_network and environment.actions.discrete and self.critic_step is None:
            endless = {"critic_step": 1e-3, "exploration": 0.03 if self.anneal else None}
            method = self.filled(**endless if environment.time_limit == "none" else {"slow_critic": 0.13})
        return Algorithm.with_default_steps(method, model, environment, terms)

    def step_factor(self, agent: Agent, network: str, remaining: Array) -> Array:
        factor = super().step_factor(agent, network, remaining)
        if network == "actor" or self.slow_critic is None:
            return factor
        return factor * jnp.where(agent.pays_by_the_step, self.slow_critic, 1.0)

    def for_tables(self) -> Self:
        """Traces cost little in a small table, and make up for states that look alike."""
        return self.filled(trace_decay=0.9) if self.estimator == "td_error" else self

    def networks(self, policy: Head) -> dict[str, Head]:
        """Sarsa's critic has a value for each action."""
        return {"actor": policy, "critic": Head(policy.outputs, per_action=True) if self._sarsa else Head(1)}

    def choose_ahead(self, agent: Agent, observation: list[Array], key: Array) -> Array | None:
        """Sarsa chooses A′ before the update that uses q̂(S′, A′)."""
        return agent.policy(agent.params.actor, observation).sample(key) if self._sarsa else None

    def _values(self, agent: Agent, w: Any, step: Experience) -> tuple[Array, Array]:
        value, next_value = (agent.critic(w, seen)[0] for seen in (step.observation, step.next_observation))
        return (value[step.action], next_value[step.next_action]) if self._sarsa else (value, next_value)

    def _signal(self, delta: Array, value: Array) -> Array:
        return {"td_error": delta, "no_baseline": delta + value, "action_value": value}[self.estimator]

    def _discounting(self, step: Experience) -> Array | float:
        return self.discount**step.time if self.discount_actor else 1.0

    @property
    def _sarsa(self) -> bool:
        return self.estimator == "action_value"

    def check(self) -> None:
        super().check()
        if self.trace_decay is None and self.actor_trace_decay is not None:
            raise ConfigError("actor_trace_decay needs trace_decay too; 0.0 gives a one-step critic")
        if self.trace_decay is not None and self.estimator != "td_error":
            raise ConfigError(f"trace_decay needs estimator='td_error': {self.estimator!r} would be biased")

    def steps_per_gradient(self, environment: Environment, model: Model, num_envs: int) -> int:
        if model.recurrent:
            raise ConfigError(
                "ActorCritic cannot train Recurrent, one step at a time: use A2C, PPO or Reinforce"
            )
        if self._sarsa and not (environment.actions.discrete and len(environment.actions.parts) == 1):
            raise ConfigError("ActorCritic's estimator='action_value' needs one Discrete action space")
        return super().steps_per_gradient(environment, model, num_envs)
