"""What all methods share: their common hyperparameters, δ, and the step along a gradient."""

import functools
from collections.abc import Callable
from typing import Any, ClassVar, Literal, Self

import jax
import jax.numpy as jnp
import optax
from jax import Array

from ac_jax import core
from ac_jax.algorithms.interface import Batch, Experience, Learner
from ac_jax.envs.task import Task
from ac_jax.errors import ConfigError, chosen
from ac_jax.models.agent import Agent, Pair
from ac_jax.models.base import Model
from ac_jax.settings import Fraction, NonNegative, Positive, Settings

_OPTIMIZERS: dict[str, Callable] = {"adam": optax.adam, "sgd": optax.sgd, "stream": core.stream}
_LINEAR_STEPS = Pair(0.05, 0.1)
_STREAM_STEPS = Pair(1e-4, 3e-4)


class Algorithm(Settings):
    """The base of every method. A subclass writes `update`.

    Attributes:
        objective: "discounted", or "average_reward" for a task that never terminates.
        gamma: The discount. Average reward ignores it.
        center_rewards: Subtract R̄ under discounting too, on a task that never terminates.
        actor_step: The actor's step size. None picks one that suits the model and the optimiser.
        critic_step: The critic's step size, likewise.
        reward_step: The step size of R̄.
        anneal: Lower the three step sizes linearly, to 0 at the last update.
        entropy: The weight of the entropy bonus.
        optimizer: "adam", "sgd", "stream", or a function from a step size to an optax transformation.
        max_gradient_norm: Clip the actor's and the critic's gradient, each to this length.
    """

    objective: Literal["discounted", "average_reward"] = "discounted"
    gamma: Fraction = 0.99
    center_rewards: bool = False
    actor_step: NonNegative | None = None
    critic_step: NonNegative | None = None
    reward_step: Fraction = 0.1
    anneal: bool = True
    entropy: NonNegative = 0.01
    optimizer: Any = "adam"
    max_gradient_norm: Positive | None = None

    opaque = ("optimizer",)
    keywords_only = True
    network_steps: ClassVar[Pair] = Pair(1e-3, 3e-3)  # the defaults for a neural model under Adam
    whole_episodes: ClassVar[bool] = False  # a rollout is one episode, padded to the time limit
    # True in a class whose `update` combines environments through `batch` alone, so that each device can
    # hold a share of them. A subclass does not inherit it.
    splits_over_devices: ClassVar[bool] = False

    def init(self, agent: Agent, num_envs: int) -> Learner:
        """The state before the first update."""
        optimizers = map(self._optimizer, (self.actor_step, self.critic_step))
        states = (optimizer.init(params) for optimizer, params in zip(optimizers, agent.params, strict=True))
        return Learner(agent, Pair(*states), squared_error=jnp.zeros(()))

    def update(self, learner: Learner, rollout: Experience, batch: Batch) -> Learner:
        """Learn from one rollout."""
        raise NotImplementedError

    def rollout_length(self, task: Task) -> int:
        """The steps that each environment takes between updates."""
        return 1

    def steps_per_gradient(self, task: Task, model: Model, num_envs: int) -> int:
        """How many steps one gradient averages. Raises `ConfigError` if the combination cannot work."""
        return num_envs * self.rollout_length(task)

    @property
    def action_values(self) -> bool:
        """Whether the critic estimates q(S, ·) in place of v(S)."""
        return False

    @property
    def unread_fields(self) -> set[str]:
        """The floats that have no effect, given the other fields."""
        unread = {"gamma"} if self.objective == "average_reward" else set()
        return unread if self.centred else unread | {"reward_step"}

    @property
    def centred(self) -> bool:
        """Whether δ has R̄ in it."""
        return self.objective == "average_reward" or self.center_rewards

    @property
    def discount(self) -> float:
        """γ, or 1 for average reward."""
        return 1.0 if self.objective == "average_reward" else self.gamma

    def check(self) -> None:
        if isinstance(self.optimizer, str):
            vars(self)["optimizer"] = chosen("optimizer", self.optimizer, _OPTIMIZERS)
        elif not callable(self.optimizer):
            raise ConfigError(
                "optimizer must be a name, or a function of the step size: optax.adam, uncalled"
            )
        undiscounted = isinstance(self.gamma, float) and self.gamma == 1
        if self.center_rewards and self.objective == "discounted" and undiscounted:
            raise ConfigError("center_rewards with gamma=1 is objective='average_reward': use that")

    def with_default_steps(self, model: Model, task: Task) -> Self:
        """This algorithm, with the step sizes that were left open chosen for the model."""
        network_steps = _STREAM_STEPS if self.optimizer == "stream" else self.network_steps
        shared_by = model.active_weights(task.interface.observations)
        if self.optimizer == "sgd" and self.whole_episodes:  # the gradient is a sum over the episode
            shared_by *= self.rollout_length(task)
        actor, critic = (step / shared_by for step in (network_steps if model.neural else _LINEAR_STEPS))
        return self.replace(
            actor_step=actor if self.actor_step is None else self.actor_step,
            critic_step=critic if self.critic_step is None else self.critic_step,
        )

    def td_error(self, agent: Agent, step: Experience, value: Array, next_value: Array) -> Array:
        """δ for one step. Termination stops the bootstrap; a time limit does not."""
        discount = jnp.where(step.terminated, 0.0, self.discount)
        return core.td_error(value, step.reward, discount, next_value, agent.average_reward)

    def ascend(
        self,
        learner: Learner,
        objective: Callable[[Pair, Any], tuple[Array, Array, Any]],
        samples: Any,
        batch: Batch,
        remaining: Array | None = None,
        live: Array | None = None,
    ) -> tuple[Learner, Any]:
        """One step up the mean of `objective(params, sample)`, which gives (actor's, critic's, extras).

        Returns the learner and the mean of the extras.
        """
        remaining = batch.remaining() if remaining is None else remaining
        # With the step size inside the gradient, XLA adds a sparse one to its table by scatter-add.
        inside = self.step_sizes(remaining) if self._plain_sgd else Pair(1.0, 1.0)

        def total(params: Pair, sample: Any) -> tuple[Array, Any]:
            actor, critic, extras = objective(params, sample)
            return inside.actor * actor + inside.critic * critic, extras

        direction, extras = batch.mean_gradient(total, learner.agent.params, samples, live)
        if self._plain_sgd:
            params = core.update_parameters(learner.agent.params, direction)
            return learner._replace(agent=learner.agent.replace(params=params)), extras
        return self.move(learner, direction, remaining), extras

    def move(self, learner: Learner, direction: Pair, remaining: Array) -> Learner:
        """Move the actor and the critic along a direction of ascent, with this share of the run remaining."""
        move = functools.partial(self._move_one, remaining)
        moved = map(
            move, learner.agent.params, learner.optimizer, direction, (self.actor_step, self.critic_step)
        )
        params, states = (Pair(*pair) for pair in zip(*moved, strict=True))
        return learner._replace(agent=learner.agent.replace(params=params), optimizer=states)

    def step_sizes(self, remaining: Array) -> Pair:
        """The actor's and the critic's, with this share of the run remaining."""
        return Pair(self._annealed(self.actor_step, remaining), self._annealed(self.critic_step, remaining))

    def record_errors(self, learner: Learner, errors: tuple[Array, Array], batch: Batch) -> Learner:
        """R̄ ← R̄ + α δ where there is an R̄, given the mean of `moments(δ)`."""
        agent = learner.agent
        if self.centred:
            step = self._annealed(self.reward_step, batch.remaining())
            agent = agent.replace(
                average_reward=core.update_parameters(agent.average_reward, errors[0], step)
            )
        return learner._replace(agent=agent, squared_error=errors[1])

    @property
    def _plain_sgd(self) -> bool:
        return self.optimizer == "sgd" and self.max_gradient_norm is None

    def _annealed(self, step: Any, remaining: Array) -> Array:
        return step * remaining if self.anneal else step

    def _optimizer(self, step: Any) -> optax.GradientTransformation:
        optimizer = (_OPTIMIZERS[self.optimizer] if isinstance(self.optimizer, str) else self.optimizer)(step)
        if self.max_gradient_norm is None:
            return optimizer
        return optax.chain(optax.clip_by_global_norm(self.max_gradient_norm), optimizer)

    def _move_one(
        self, remaining: Array, params: Any, state: Any, direction: Any, step: Any
    ) -> tuple[Any, Any]:
        """Annealing scales the optimiser's output, since some keep their step size in their state."""
        change, state = self._optimizer(step).update(jax.tree.map(jnp.negative, direction), state, params)
        return core.update_parameters(params, change, self._annealed(1.0, remaining)), state


def moments(errors: Array) -> tuple[Array, Array]:
    """The mean and the mean square of one δ, or of a trajectory's."""
    return errors.mean(), (errors**2).mean()
