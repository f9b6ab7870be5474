"""REINFORCE, with or without a baseline: Sutton & Barto, sections 13.3 and 13.4.

δ ← G − v̂(S, w)
w ← w + αʷ δ ∇v̂(S, w)
θ ← θ + αᶿ γᵗ δ ∇ln π(A|S, θ)
"""

from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from ac_jax import core
from ac_jax.algorithms.base import Algorithm, moments
from ac_jax.algorithms.collection import Episodes
from ac_jax.algorithms.interface import Batch, Experience, Learner
from ac_jax.envs.environment import Environment
from ac_jax.errors import ConfigError
from ac_jax.models.agent import Pair
from ac_jax.models.base import Model
from ac_jax.settings import NonNegative


class Reinforce(Algorithm):
    """One update is one whole episode from each environment, with the gradient summed over its steps.

    An episode cut by a time limit has its return completed by the critic, which learns either way.

    Attributes:
        baseline: Subtract v̂(S) from the return in the actor's update.
        discount_actor: Weight the actor's update by the book's γᵗ.
        entropy: The entropy bonus is `entropy` |δ| ∇H, so it has no units.
    """

    baseline: bool = True
    discount_actor: bool = False
    entropy: NonNegative = 0.03

    network_steps = Pair(1e-2, 5e-3)
    combines_through_batch = True

    def update(self, learner: Learner, rollout: Experience, batch: Batch) -> Learner:
        """The box above, summed over each episode and averaged over the environments."""
        agent = learner.agent

        def returns(episode: Experience) -> Array:
            last = jax.tree.map(lambda array: array[episode.valid.sum() - 1], episode)
            beyond = agent.critic(agent.params.critic, last.next_observation, last.next_memory.critic)[0]
            rewards = episode.reward + jnp.where(episode.truncated, self.discount * beyond, 0.0)
            return core.advantages(rewards, jnp.where(episode.ended, 0.0, self.discount))

        def objective(params: Pair, sample: Any) -> tuple[Array, Array, Any]:
            steps, returns = sample
            policies, values = agent.along(params, steps)
            delta = steps.valid * (returns - values)
            signal = delta if self.baseline else steps.valid * returns
            signal *= agent.weight(values) * (self.discount**steps.time if self.discount_actor else 1.0)
            actor = jax.vmap(core.actor_objective)(policies, steps.action, signal, self.entropy * abs(signal))
            critic = jax.vmap(core.critic_objective)(values, delta)
            return (
                padded * actor.mean(),
                padded * critic.mean(),
                (moments(delta, steps.valid * values), steps.valid.mean()),
            )

        padded, samples = rollout.valid.shape[1], batch.segments((rollout, jax.vmap(returns)(rollout)))
        learner, (errors, share) = self.ascend(learner, objective, samples, batch)
        return self.record_errors(learner, [mean / share for mean in errors], batch)

    def collection(self, environment: Environment) -> Episodes:
        if environment.longest_episode is None:
            raise ConfigError("Reinforce needs episodes that end within env_params.max_steps_in_episode")
        return Episodes(environment.longest_episode)

    def with_default_steps(self, model: Model, environment: Environment, terms: int = 1) -> Self:
        """The gradient is a sum over the episode, which matters to plain SGD."""
        terms = self.collection(environment).length if self.optimizer == "sgd" else terms
        return super().with_default_steps(model, environment, terms)

    @property
    def can_centre(self) -> bool:
        return False

    def check(self) -> None:
        super().check()
        if isinstance(self.exploration, float) and self.exploration > 0:
            raise ConfigError("Reinforce has no exploration bonus: use its entropy")
        if self.centred:
            raise ConfigError("Reinforce needs episodes: it takes neither average_reward nor center_rewards")
