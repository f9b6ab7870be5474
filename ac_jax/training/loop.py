"""The one loop: act, learn, and add to the metrics. It is pure, and every method shares it."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.sharding import PartitionSpec

from ac_jax.algorithms import Experience, Learner
from ac_jax.core.random import fast_key
from ac_jax.envs.task import without_weak_types
from ac_jax.models.agent import Agent
from ac_jax.training import faults, metrics, normalization, placement
from ac_jax.training.batch import DeviceBatch, chunked_map
from ac_jax.training.faults import Fault
from ac_jax.training.plan import Plan
from ac_jax.training.rollout import Notes, Walker, new_walker, roll_out

_FOR_START, _FOR_UPDATES = 0, 1


class State(NamedTuple):
    """Everything that a run needs to go on exactly where it stopped."""

    learner: Learner
    walkers: Walker  # one per environment
    key: Array  # the run's key, as raw words
    clock: Array
    history: Array
    fault: Fault


def initial_state(plan: Plan, key: Array, start: Agent | None = None) -> State:
    """Reset the environments, and make an agent or take over the weights and statistics of `start`."""
    agent_key, reset_key, action_key = jax.random.split(fast_key(key, _FOR_START), 3)
    positions = jax.vmap(plan.task.reset)(jax.random.split(reset_key, plan.num_envs))
    agent = plan.new_agent(agent_key, [part[0] for part in positions.observation])
    if start is None:
        agent = normalization.with_observations(
            agent, normalization.observation_sums(agent, positions.observation, True), plan.num_envs
        )
    else:
        agent = agent.inheriting(start, keep_average_reward=plan.algorithm.centred)
    walkers = jax.vmap(new_walker, (None, 0, 0))(
        agent, positions, jax.random.split(action_key, plan.num_envs)
    )
    zero, history = jnp.int32(0), jnp.zeros(metrics.history_shape(len(plan.window_ends)))
    learner = plan.algorithm.init(agent, plan.num_envs)
    return without_weak_types(State(learner, walkers, key, zero, history, Fault(zero, zero)))


def advance(plan: Plan, state: State, stop: Array | None = None, shards: int = 1) -> State:
    """Run to the end, or until the clock reaches `stop`. Where it pauses never changes the result."""
    run = functools.partial(_advance_shard, shards=shards)
    if shards > 1:
        specs = partition_specs()
        in_specs = (PartitionSpec(), specs, PartitionSpec())
        run = jax.shard_map(
            run,
            mesh=placement.mesh(jax.local_devices()[:shards]),
            in_specs=in_specs,
            out_specs=specs,
            check_vma=False,
        )
    return run(plan, state, stop)


@functools.partial(jax.jit, static_argnames="shards")
def whole_run(plan: Plan, key: Array, start: Agent | None, shards: int = 1) -> State:
    """From the first step to the last, as one `lax.scan` over the logging windows."""
    return advance(plan, initial_state(plan, key, start), shards=shards)


def partition_specs() -> Any:
    """Each device has its own environments and their traces, and a copy of all the rest."""
    copied: Any = PartitionSpec()
    split: Any = PartitionSpec(placement.AXIS)
    return State(Learner(copied, copied, copied, split), split, copied, copied, copied, copied)


def _advance_shard(plan: Plan, state: State, stop: Array | None, shards: int) -> State:
    deadlines = plan.deadlines

    def run_window(index: Array, state: State) -> State:
        deadline = deadlines[index] if stop is None else jnp.minimum(deadlines[index], stop)
        # The inner loop sees one row of the history, so it compiles alike for any `log_points`.
        inner = state._replace(history=state.history[index])
        inner = jax.lax.while_loop(lambda s: s.clock < deadline, lambda s: _iterate(plan, s, shards), inner)
        return inner._replace(
            history=jax.lax.dynamic_update_index_in_dim(state.history, inner.history, index, 0)
        )

    first = 0 if stop is None else (deadlines <= state.clock).sum()
    end = len(deadlines) if stop is None else (deadlines[:-1] < stop).sum() + 1
    state = jax.lax.fori_loop(first, end, run_window, state)
    broken = faults.poison(state.learner.agent.params) != 0
    return state._replace(fault=state.fault.unless_earlier(faults.WEIGHTS, [broken], state.clock))


def _iterate(plan: Plan, state: State, shards: int) -> State:
    """One rollout and one update. Keys come from the clock and each environment's number."""
    agent, algorithm = state.learner.agent, plan.algorithm
    acting_key, learning_key = jax.random.split(
        jax.random.fold_in(fast_key(state.key, _FOR_UPDATES), state.clock)
    )
    shard, share = jax.lax.axis_index(placement.AXIS) if shards > 1 else 0, plan.num_envs // shards
    last_tick = plan.deadlines[-1] - 1
    batch = DeviceBatch(jax.random.fold_in(learning_key, shard), state.clock, last_tick, shards, plan.model)

    def act(environment: tuple[Walker, Array]) -> Any:
        return roll_out(plan, agent, environment[0], jax.random.fold_in(acting_key, environment[1]))

    walkers, (rollout, notes) = chunked_map(
        act, (state.walkers, shard * share + jnp.arange(share)), plan.model
    )
    totals, evidence, observations, returns = batch.total(_sums(plan, agent, rollout, notes))

    agent = normalization.with_returns(agent, returns, totals.steps)
    rollout = rollout._replace(reward=rollout.reward / agent.reward_scale)
    learner = algorithm.update(state.learner._replace(agent=agent), rollout, batch)
    # Only now, so that the update saw the observations as the acting policy did.
    learner = learner._replace(
        agent=normalization.with_observations(learner.agent, observations, totals.steps)
    )

    totals = totals._replace(
        squared_error=totals.steps * learner.squared_error * agent.reward_scale**2,
        average_reward=totals.steps * learner.agent.average_reward * agent.reward_scale,
    )
    clock = state.clock + (totals.steps.astype(int) if algorithm.whole_episodes else 1)
    symptoms = [number != 0 for number in (*evidence, faults.poison(learner.squared_error))]
    history, fault = metrics.accumulate(state.history, totals), state.fault.unless_earlier(1, symptoms, clock)
    return State(learner, walkers, state.key, clock, history, fault)


def _sums(plan: Plan, agent: Agent, rollout: Experience, notes: Notes) -> Any:
    """All that must be added up over the devices before an update."""
    valid = rollout.valid if plan.algorithm.whole_episodes else True
    return (
        metrics.tally(rollout, notes),
        faults.evidence(rollout, must_not_terminate=plan.algorithm.centred),
        normalization.observation_sums(agent, rollout.observation, valid),
        normalization.deviation_sums(agent.return_moments, notes.discounted_return, valid),
    )
