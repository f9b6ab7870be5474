"""Beginning a run from an earlier agent."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from ac_jax.errors import ConfigError
from ac_jax.models.agent import Agent
from ac_jax.models.own import FlaxModel
from ac_jax.training.acting import play
from ac_jax.training.config import Config
from ac_jax.training.plan import Plan

_PROBE_ENVIRONMENTS, _PROBE_STEPS = 16, 1000
_TOLERATED = 4.0  # rewards within this factor of the earlier ones are left to the running statistics


def following(config: Config, start: Agent) -> Config:
    """The config, with what it leaves open taken from the agent whose weights depend on it."""
    wanted, kept = config.plan().model.of("actor"), start.model.of("actor")
    if type(wanted) is type(kept):
        for name, value in wanted.changes().items():
            if not _same_floats(value, getattr(kept, name)):
                raise ConfigError(f"start keeps its own model.{name}, so the config cannot set another")
    same_form = len({jax.tree.structure(model) for model in (wanted, kept)}) == 1
    if config.model is None and not same_form and not isinstance(kept, FlaxModel):
        config = config.replace(model=kept)
    return config.filled(scale_rewards=start.scales_rewards, normalize_observations=start.normalizes)


def _same_floats(wanted: Any, kept: Any) -> bool:
    pairs = zip(jax.tree.leaves(wanted), jax.tree.leaves(kept), strict=False)
    comparable = ((a, b) for a, b in pairs if isinstance(a, float) and not isinstance(b, jax.core.Tracer))
    with jax.ensure_compile_time_eval():
        return all(jnp.allclose(a, b, rtol=1e-6, atol=0) for a, b in comparable)


def inherited(plan: Plan, new: Agent, earlier: Agent, key: Array) -> Agent:
    """A new agent with an earlier one's weights and statistics, which must have the same shapes."""
    learned = ("params", "observation_moments", "return_moments", "reward_size", "average_reward")

    def form(agent: Agent) -> Any:
        shapes = [jax.tree.map(jnp.shape, getattr(agent, name)) for name in learned]
        return shapes, jax.tree.structure(agent.model), any(agent.observation_moments) and agent.normalizes

    if form(new) != form(earlier) or not earlier.fits(*plan.environment.spaces):
        raise ConfigError("start must have the config's model, spaces, estimator and normalisation")
    agent = new.replace(model=earlier.model, **{name: getattr(earlier, name) for name in learned})
    return agent if agent.return_moments is None else _in_new_reward_units(plan, agent, key)


def _in_new_reward_units(plan: Plan, agent: Agent, key: Array) -> Agent:
    """The agent with its reward scale measured anew, if this task's rewards are of another size.

    The critic's outputs are in units of that scale, so they stay right where rewards were only multiplied.
    A better policy also changes the returns' size, but then the critic's values have kept up with it.
    """
    assert agent.return_moments is not None

    def step(carry: Any, key: Array) -> Any:
        memory, position, discounted = carry
        value = agent.value_of(position.observation, memory) / agent.reward_scale
        transition, memory, position = play(plan.environment, agent, memory, position, key, greedy=False)
        discounted = plan.algorithm.return_discount * discounted + transition.reward / agent.reward_scale
        return (memory, position, jnp.where(transition.ended, 0.0, discounted)), (discounted, value)

    def probe(key: Array) -> Any:
        keys = jax.random.split(key, min(plan.environment.longest_episode or _PROBE_STEPS, _PROBE_STEPS) + 1)
        return jax.lax.scan(step, (agent.initial_memory(), plan.environment.reset(keys[0]), 0.0), keys[1:])[1]

    returns, values = map(_root_mean_square, jax.vmap(probe)(jax.random.split(key, _PROBE_ENVIRONMENTS)))
    ratios = jnp.stack([returns, returns / values])
    changed = (ratios > _TOLERATED).all() | ((ratios < 1 / _TOLERATED).all() & (returns > 0))
    factor = jnp.where(changed, returns, 1.0)
    sizes = agent.reward_size and agent.reward_size.times(factor)
    return agent.replace(return_moments=agent.return_moments.times(factor), reward_size=sizes)


def _root_mean_square(array: Array) -> Array:
    peak = jnp.abs(array).max()
    return jnp.where(peak > 0, peak * jnp.sqrt(((array / peak) ** 2).mean()), 0.0)
