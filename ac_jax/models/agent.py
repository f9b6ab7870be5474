"""The agent: an actor, a critic, and everything else needed to act on raw observations."""

import collections
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from ac_jax.backend.keys import checked_key_data
from ac_jax.backend.loops import computed_where
from ac_jax.backend.programs import Program
from ac_jax.core import Policy, RunningMoments, Softmax, relative_weight, stretched
from ac_jax.core.statistics import TypicalSize
from ac_jax.core.updates import Params
from ac_jax.envs.environment import Environment
from ac_jax.envs.spaces import Space
from ac_jax.errors import ConfigError
from ac_jax.models.actions import BoxActions, DiscreteActions
from ac_jax.models.base import Head, Memory, Model


class Pair(NamedTuple):
    """One thing for the actor and one for the critic: weights, memories, traces or step sizes."""

    actor: Any
    critic: Any


@functools.cache
def _named(names: tuple[str, ...]) -> Any:
    return Pair if names == Pair._fields else collections.namedtuple("Networks", names)


class Agent(struct.PyTreeNode):
    """A trained policy and value function, as a pytree.

    `act`, `step`, `value` and `probabilities` take raw observations: one, or a batch along leading axes.
    `actor` and `critic` are for algorithms: they take weights, and the parts of one observation.
    """

    params: Any  # each network's weights, under its name: `params.actor`, `params.critic` and any others
    model: Model
    actions: DiscreteActions | BoxActions
    observation_moments: list[RunningMoments | None]  # per part; None where it is not normalised
    return_moments: RunningMoments | None
    reward_size: TypicalSize | None  # if values are "relative"
    average_reward: Array  # R̄ in scaled units; 0 unless rewards are centred
    centring_horizon: Array  # how many times R̄ the critic's values lack: 1 / (1 − γ), or 0
    observations: Space = struct.field(pytree_node=False)
    heads: tuple[Head, ...] = struct.field(pytree_node=False)  # what each network's outputs are for
    normalizes: bool | str = struct.field(pytree_node=False)  # as `Config.normalize_observations`

    @classmethod
    def untrained(
        cls,
        key: Array,
        model: Model,
        networks: dict[str, Head],
        observations: Space,
        observation: list[Array],
        actions: DiscreteActions | BoxActions,
        normalize_observations: bool | str,
        scale_rewards: bool | str,
    ) -> "Agent":
        """With fresh weights. One real observation seeds the statistics."""
        keys = jax.random.split(key, len(networks))
        weights = [
            model.of(name).init(key, model.of(name).inputs(observations), head)
            for key, (name, head) in zip(keys, networks.items(), strict=True)
        ]
        if model.shares_body:
            weights[1:] = [{"head": each["head"]} for each in weights[1:]]
        moments = [
            RunningMoments.around(array) if normalize_observations and not part.categories else None
            for part, array in zip(observations.parts, observation, strict=True)
        ]
        zero = jnp.zeros(())
        return cls(
            params=_named(tuple(networks))(*weights),
            model=model,
            actions=actions,
            observation_moments=moments,
            return_moments=RunningMoments.around(zero) if scale_rewards else None,
            reward_size=TypicalSize(zero, zero, zero, zero) if scale_rewards == "relative" else None,
            average_reward=jnp.zeros(()),
            centring_horizon=jnp.zeros(()),
            observations=observations,
            heads=tuple(networks.values()),
            normalizes=normalize_observations,
        )

    def act(self, observation: Any, key: Array | None = None) -> Any:
        """A sampled action, or without a key the most likely one. It lies within the action bounds."""
        if self.model.of("actor").recurrent:
            raise ConfigError(
                "this agent has memory: use agent.step(memory, observation, key) in place of act"
            )
        return self.step(self.initial_memory(), observation, key)[1]

    def initial_memory(self) -> Memory:
        """The memory to pass to `step` at the start of each episode."""
        return Pair(*(self.model.of(network).initial_memory() for network in Pair._fields))

    def step(self, memory: Memory, observation: Any, key: Array | None = None) -> tuple[Memory, Any]:
        """`act` for any agent: gives the next memory and the action."""
        if key is not None:
            checked_key_data(key)
        return self._over_batch(_step, observation, memory, key)

    def value(self, observation: Any, memory: Memory = None) -> Array:
        """The critic's estimate in the environment's reward units; by default, as an episode begins."""
        return self._over_batch(_value, observation, memory)

    def probabilities(self, observation: Any, memory: Memory = None) -> Array:
        """π(·|observation), for discrete actions."""
        if not self.actions.space.discrete:
            raise ConfigError("a Gaussian policy has no probabilities; act(observation) gives its mean")
        return self._over_batch(_probabilities, observation, memory)

    @property
    def reward_scale(self) -> Array | float:
        """What rewards are divided by before the algorithm sees them."""
        scale = 1.0 if self.return_moments is None else self.return_moments.root_mean_square()
        return scale if self.reward_size is None else jnp.minimum(scale, self.reward_size.ceiling())

    @property
    def scales_rewards(self) -> bool | str:
        """As `Config.scale_rewards`."""
        return self.return_moments is not None if self.reward_size is None else "relative"

    @property
    def pays_by_the_step(self) -> Array | bool:
        """Whether every reward so far has been 0 or one same cost. Only relative values track that."""
        if (sizes := self.reward_size) is None:
            return False
        return (jnp.exp(sizes.mean_log) > 0.99 * sizes.largest) & (
            sizes.least < sizes.largest
        )  # a prize lifts it

    def weight(self, value: Array) -> Array | float:
        """How much a state of this value counts for the actor: with relative values, less if it is large."""
        return 1.0 if self.reward_size is None else relative_weight(value, self._knee())

    def actor(self, params: Params, observation: list[Array], memory: Memory = None) -> tuple[Policy, Memory]:
        """π(·|S, θ), and the actor's next memory."""
        outputs, memory = self._apply("actor", params, observation, memory)
        return self._policy(outputs, observation), memory

    def policy(self, params: Params, observation: list[Array]) -> Policy:
        """π(·|S, θ), for a model without memory."""
        return self.actor(params, observation)[0]

    def critic(self, params: Params, observation: list[Array], memory: Memory = None) -> tuple[Array, Memory]:
        """v̂(S, w) or q̂(S, ·, w) in scaled units, and the critic's next memory."""
        if self.model.shares_body:
            params = self.tied(Pair(self.params.actor, params)).critic
        outputs, memory = self._apply("critic", params, observation, memory)
        outputs = self._values(outputs)
        if self.heads[1].per_action and isinstance(self.actions, DiscreteActions):
            return self.actions.rows(outputs, 0.0), memory
        return outputs if outputs.size > 1 else outputs.reshape(()), memory

    def action_value(self, params: Params, observation: list[Array], action: Array) -> Array:
        """q̂(S, A, w) in scaled units. Where A is several discrete choices, each has a share of it."""
        if self.actions.space.discrete:
            values = self.critic(params, observation)[0]
            return jnp.where(jnp.arange(values.shape[-1]) == jnp.expand_dims(action, -1), values, 0.0).sum()
        model: Any = self.model.of("critic")
        inputs = model.inputs(self.observations), self._inputs(model, observation)
        return self._values(model.apply_with(params, *inputs, action)).reshape(())

    def along(self, params: Any, trajectory: Any) -> tuple[Policy, Array]:
        """π(·|Sₜ) and v̂(Sₜ) for each step of an `Experience`, with one pass through a shared body."""
        if self.model.shares_body:
            heads = jax.tree.map(
                lambda *both: jnp.concatenate(both, -1), params.critic["head"], params.actor["head"]
            )
            both = self._along("actor", params.actor | {"head": heads}, trajectory)
            values, outputs = both[:, 0], both[:, 1:]
        else:
            outputs = self._along("actor", params.actor, trajectory)
            values = self._along("critic", params.critic, trajectory)[:, 0]
        return jax.vmap(self._policy)(outputs, trajectory.observation), self._values(values)

    def tied(self, params: Any) -> Any:
        """Every network's whole weights. A shared body is kept once, among the actor's."""
        if not self.model.shares_body:
            return params
        body = {name: weights for name, weights in params.actor.items() if name != "log_std"}
        return type(params)(params.actor, *(body | own for own in params[1:]))

    def untied(self, direction: Any) -> Any:
        """A direction for the `tied` weights as one for `params`: a shared body gets the sum."""
        return (
            jax.linear_transpose(self.tied, self.params)(direction)[0]
            if self.model.shares_body
            else direction
        )

    def next_values(self, trajectory: Any, values: Array) -> Array:
        """v̂(S′ₜ) along a trajectory of `Experience`. That is v̂(Sₜ₊₁), but at a time limit and at its end."""

        def value(step: Any) -> Array:
            return self.critic(self.params.critic, step.next_observation, step.next_memory.critic)[0]

        return computed_where(trajectory.truncated.at[-1].set(True), value, trajectory, jnp.roll(values, -1))

    def perceive(self, memory: Memory, observation: list[Array]) -> tuple[Memory, Policy]:
        """Both next memories, and the policy, with the agent's own weights."""
        policy, actor_memory = self.actor(self.params.actor, observation, memory.actor)
        if not self.model.recurrent:
            return memory, policy
        return Pair(actor_memory, self.critic(self.params.critic, observation, memory.critic)[1]), policy

    def value_of(self, observation: list[Array], memory: Memory) -> Array:
        """`value`, for the parts of one observation."""
        if self.heads[1].reads:
            action = self.policy(self.params.actor, observation).mode()
            value = self.action_value(self.params.critic, observation, action)
        else:
            value = self.critic(self.params.critic, observation, memory.critic)[0]
        if value.ndim:
            value = (_probabilities(self, observation, memory) * value).sum()
        return (value + self.centring_horizon * self.average_reward) * self.reward_scale

    def fits(self, observations: Space, actions: Space) -> bool:
        """Whether these are the spaces that it was trained on."""
        return self.observations.matches(observations) and self.actions.space.matches(actions)

    def acting_in(self, environment: Environment) -> "Agent":
        """This agent with the classes and the action bounds of a task that it `fits`."""
        return self.replace(observations=environment.observations, actions=self.actions.within(environment))

    def _values(self, outputs: Array) -> Array:
        return outputs if self.reward_size is None else stretched(outputs, self._knee())

    def _knee(self) -> Array:
        assert self.reward_size is not None
        return jnp.minimum(self.reward_size.ceiling() / self.reward_scale, 1e6)

    def _policy(self, outputs: Array, observation: list[Array]) -> Policy:
        if self.heads[0].squashed and isinstance(self.actions, BoxActions):
            return self.actions.squashed_policy(outputs, self.model.of("actor"))
        return self.actions.policy(outputs, self.model.of("actor"), observation)

    def _apply(
        self, network: str, params: Params, observation: list[Array], memory: Memory
    ) -> tuple[Array, Memory]:
        model = self.model.of(network)
        return model.apply(params, model.inputs(self.observations), self._inputs(model, observation), memory)

    def _along(self, network: str, params: Params, trajectory: Any) -> Array:
        model, memory = (
            self.model.of(network),
            jax.tree.map(lambda x: x[0], getattr(trajectory.memory, network)),
        )
        inputs = jax.vmap(functools.partial(self._inputs, model))(trajectory.observation)
        return model.apply_along(params, model.inputs(self.observations), inputs, memory, trajectory.ended)

    def _inputs(self, model: Model, observation: list[Array]) -> list[Array]:
        """A linear model that works beside a network still gets its observations as it would alone."""
        only_scaled = self.normalizes == "scale" or model.neural != self.model.neural
        normalize = RunningMoments.scale if only_scaled else RunningMoments.standardize
        parts = [
            part if moments is None or model.sparse else normalize(moments, part)
            for part, moments in zip(observation, self.observation_moments, strict=True)
        ]
        return parts if model.reads_mask else self.observations.without_mask(parts)

    def _over_batch(self, function: Callable, observation: Any, memory: Memory, key: Any = None) -> Any:
        parts = self.observations.split(observation)
        for part, array in zip(self.observations.parts, parts, strict=True):
            if (
                part.categories
                and not isinstance(array, jax.core.Tracer)
                and part.outside(np.asarray(array)).any()
            ):
                last = part.start + part.categories - 1
                raise ConfigError(f"a Discrete observation must lie between {part.start} and {last}")
        program = Program(_mapped, (("function", function),), too_large="give fewer observations at once")
        return program(self, parts, memory, key)


def _mapped(agent: Agent, parts: list[Array], memory: Memory, key: Any, function: Callable) -> Any:
    shape = parts[0].shape[: parts[0].ndim - len(agent.observations.parts[0].flat_shape)]
    memory = agent.initial_memory() if memory is None else memory
    memory = jax.tree.map(lambda array: jnp.broadcast_to(array, shape + array.shape[-1:]), memory)
    function = functools.partial(function, agent)
    for _ in shape:
        function = jax.vmap(function)
    return function(parts, memory, key if key is None or not shape else jax.random.split(key, shape))


def _step(agent: Agent, observation: list[Array], memory: Memory, key: Any) -> tuple[Memory, Any]:
    memory, policy = agent.perceive(memory, observation)
    return memory, agent.actions.for_environment(policy.mode() if key is None else policy.sample(key))


def _probabilities(agent: Agent, observation: list[Array], memory: Memory, key: None = None) -> Array:
    policy = agent.perceive(memory, observation)[1]
    assert isinstance(policy, Softmax)
    return policy.probabilities


def _value(agent: Agent, observation: list[Array], memory: Memory, key: None) -> Array:
    return agent.value_of(observation, memory)
