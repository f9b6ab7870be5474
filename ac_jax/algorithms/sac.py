"""Soft actor-critic (Haarnoja et al. 2018), also for discrete actions and for average reward."""

from typing import Any, Self

import jax.numpy as jnp
from jax import Array

from ac_jax import core
from ac_jax.algorithms.interface import Batch, Learner, Run
from ac_jax.algorithms.off_policy import OffPolicyAlgorithm
from ac_jax.algorithms.replay import Replayed
from ac_jax.envs.environment import Environment
from ac_jax.errors import ConfigError
from ac_jax.models.agent import Agent, Pair
from ac_jax.models.base import Head, Model
from ac_jax.settings import NonNegative, Real


class SAC(OffPolicyAlgorithm):
    """Maximises the return plus α times the entropy. See `OffPolicyAlgorithm` for the buffer's fields.

    With `objective="average_reward"` it is RVI-SAC (Hisaki & Ono 2024), for a task that never terminates.

    Attributes:
        entropy: The temperature α at the start, in the critic's units.
        target_entropy: What α steers the entropy to. For continuous actions it is in nats a dimension;
            for discrete ones, a share of the most that the legal actions allow. None is −1, or 0.3.
        temperature_step: The step size of ln α. 0 keeps α as it is.
    """

    entropy: NonNegative = 0.01
    target_entropy: Real | None = None
    temperature_step: NonNegative = 3e-3

    replays_through_batch = True
    network_steps = Pair(1e-3, 3e-3)

    def learn(self, learner: Learner, steps: Replayed, noise: Array, number: Array, batch: Batch) -> Learner:
        """The critics, the actor, the temperature and the targets, in that order."""
        agent, (growth, state) = learner.agent, learner.shared.own
        alpha, slow = self.entropy * jnp.exp(growth), learner.shared.target._replace(actor=agent.params.actor)

        # V(S′) = min(Q̄₁, Q̄₂)(S′, A′) − α ln π(A′|S′), with A′ ∼ π(·|S′)
        next_values = batch.map(
            lambda sample: self._soft_value(agent, slow, alpha, *sample)[0],
            (steps.next_observation, noise[0]),
        )
        # w ← w + αʷ (R + γ V(S′) − Q(S, A)) ∇Q(S, A), for each critic
        learner = self.fit_critics(learner, steps, next_values, batch)

        # θ ← θ + αᶿ ∇(min(Q₁, Q₂)(S, A) − α ln π(A|S)), with A ∼ π(·|S)
        def objective(params: Any, sample: Any) -> Any:
            return self._soft_value(agent, params, alpha, *sample)[1:]

        samples = steps.observation, noise[1]
        learner, shortfall = self.ascend(learner, objective, samples, batch, only=["actor"])
        # ln α ← ln α + step (H* − H)
        change, state = self._optimizer("temperature").update(-shortfall, state, growth)
        shared = learner.shared._replace(own=(jnp.clip(growth + change, -30, 30), state))
        report = learner.report.plus(temperature=alpha * agent.reward_scale)
        return self.with_targets_moved(learner._replace(shared=shared, report=report))

    def _soft_value(self, agent: Agent, params: Any, alpha: Array, observation: Any, noise: Array) -> Any:
        """V(S); the actor's objective, which is V(S) but for the weight of relative values; and H* − H."""
        assert self.target_entropy is not None, "with_default_steps settles it"
        policy: Any = agent.policy(params.actor, observation)
        if isinstance(policy, core.Softmax):
            (first, _), (second, _) = self.both(agent.critic, params, observation)
            value = core.expected_soft_value(first, second, policy, alpha)
            wanted = self.target_entropy * policy.uniform().entropy()
            return value, agent.weight(value) * value, core.temperature_direction(policy.entropy(), wanted)
        action, log_prob = policy.drawn(noise)
        first, second = self.both(agent.action_value, params, observation, action)
        value = core.soft_value(first, second, log_prob, alpha)
        weight = agent.weight(jnp.minimum(first, second))  # the critics' gradients have it twice already
        objective = core.soft_value(first / weight, second / weight, log_prob, weight * alpha)
        return value, objective, core.temperature_direction(-log_prob, self.target_entropy * noise.size)

    def networks(self, policy: Head) -> dict[str, Head]:
        """Unlike the on-policy methods' σ, this one depends on the state."""
        if policy.spreads:
            actor, critic = Head(policy.outputs, squashed=True), Head(1, reads=policy.spreads)
        else:
            actor, critic = policy, Head(policy.outputs, per_action=True)
        return {"actor": actor, "critic": critic, "twin": critic}

    def begin(self, agent: Agent, run: Run) -> Learner:
        """Its own state is ln(α / `entropy`), with that number's optimiser. The actor has no target."""
        learner, growth = super().begin(agent, run), jnp.zeros(())
        own = growth, self._optimizer("temperature").init(growth)
        return learner._replace(
            shared=learner.shared._replace(target=agent.params._replace(actor=None), own=own)
        )

    def step_size(self, network: str) -> Any:
        return self.temperature_step if network == "temperature" else super().step_size(network)

    def with_default_steps(self, model: Model, environment: Environment, terms: int = 1) -> Self:
        discrete = environment.actions.discrete
        if discrete and isinstance(self.target_entropy, float) and not 0 <= self.target_entropy < 1:
            raise ConfigError("for discrete actions target_entropy is a share: at least 0, and less than 1")
        method = self.filled(target_entropy=0.3 if discrete else -1.0)
        return OffPolicyAlgorithm.with_default_steps(method, model, environment, terms)

    @property
    def own_metrics(self) -> tuple[str, ...]:
        return *super().own_metrics, "temperature"
