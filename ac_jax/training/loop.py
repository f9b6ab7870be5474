"""The one loop: act, learn, and add to the metrics. It is pure, and every method shares it."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.sharding import PartitionSpec

from ac_jax.algorithms import Experience, Learner
from ac_jax.backend.carrying import without_weak_types
from ac_jax.core.lockstep import largest
from ac_jax.core.random import fast_key
from ac_jax.models.agent import Agent
from ac_jax.training import faults, metrics, normalization, placement, starting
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


# Each device has its own environments and their traces, and a copy of all the rest.
_COPIED: Any = PartitionSpec()
_SPLIT: Any = PartitionSpec(placement.AXIS)
_SPECS = State(Learner(_COPIED, _COPIED, _COPIED, _SPLIT), _SPLIT, _COPIED, _COPIED, _COPIED, _COPIED)


def initial_state(plan: Plan, key: Array, start: Agent | None = None) -> State:
    """Reset the environments, and make an agent or take over the weights and statistics of `start`."""
    agent_key, reset_key, action_key = jax.random.split(fast_key(key, _FOR_START), 3)
    positions = jax.vmap(plan.task.reset)(jax.random.split(reset_key, plan.num_envs))
    agent = plan.new_agent(agent_key, [part[0] for part in positions.observation])
    if start is None:
        sums = normalization.observation_sums(agent, positions.observation, True)
        agent = normalization.with_observations(agent, sums, plan.num_envs)
    else:
        agent = agent.inheriting(start, keep_average_reward=plan.algorithm.centred)
        agent = starting.in_new_reward_units(plan, agent, agent_key)
    walkers = jax.vmap(new_walker, (None, 0, 0))(
        agent, positions, jax.random.split(action_key, plan.num_envs)
    )
    zero, history = jnp.int32(0), jnp.zeros(metrics.history_shape(len(plan.window_ends)))
    learner = plan.algorithm.init(agent, plan.num_envs)
    return without_weak_types(State(learner, walkers, key, zero, history, Fault(zero, zero)))


def advance(plan: Plan, state: State, stop: Array | None = None, shards: int = 1) -> State:
    """Run to the end, or until the clock reaches `stop`. Where it pauses never changes the result."""
    if shards == 1:
        return _advance_shard(plan, state, stop)
    # Spare environments fill up the last device's share. They count for nothing, and are dropped again.
    numbers = jnp.arange(plan.num_envs + -plan.num_envs % shards) % plan.num_envs
    run = jax.shard_map(
        functools.partial(_advance_shard, shards=shards),
        mesh=placement.mesh(jax.local_devices()[:shards]),
        in_specs=(_COPIED, _SPECS, _COPIED),
        out_specs=_SPECS,
        check_vma=False,
    )
    if len(numbers) == plan.num_envs:
        return run(plan, state, stop)
    return _environments(run(plan, _environments(state, numbers), stop), numbers[: plan.num_envs])


def whole_run(plan: Plan, key: Array, start: Agent | None, shards: int = 1) -> State:
    """From the first step to the last, as one `lax.scan` over the logging windows."""
    return advance(plan, initial_state(plan, key, start), shards=shards)


def shardings(plan: Plan, shards: int) -> Any:
    """Where a state should lie between two calls of `advance`."""
    mesh = placement.mesh(jax.local_devices()[:shards])
    return jax.tree.map(
        lambda spec: jax.NamedSharding(mesh, spec), _COPIED if plan.num_envs % shards else _SPECS
    )


def _environments(state: State, numbers: Array) -> State:
    walkers, traces = jax.tree.map(lambda array: array[numbers], (state.walkers, state.learner.traces))
    return state._replace(walkers=walkers, learner=state.learner._replace(traces=traces))


def _advance_shard(plan: Plan, state: State, stop: Array | None, shards: int = 1) -> State:
    deadlines = plan.deadlines

    def run_window(index: Array, state: State) -> State:
        deadline = deadlines[index] if stop is None else jnp.minimum(deadlines[index], stop)
        # The inner loop sees one row of the history, so it compiles alike for any `log_points`.
        inner = state._replace(history=state.history[index])
        inner = jax.lax.while_loop(lambda s: s.clock < deadline, lambda s: _iterate(plan, s, shards), inner)
        return inner._replace(
            history=jax.lax.dynamic_update_index_in_dim(state.history, inner.history, index, 0)
        )

    first = 0 if stop is None else len(deadlines) - largest((deadlines > state.clock).sum())  # of any lane
    end = len(deadlines) if stop is None else (deadlines[:-1] < stop).sum() + 1
    state = jax.lax.fori_loop(first, end, run_window, state)
    symptoms = {faults.WEIGHTS: faults.poison(state.learner.agent.params)}
    return state._replace(fault=state.fault.unless_earlier(symptoms, state.clock))


def _iterate(plan: Plan, state: State, shards: int) -> State:
    """One rollout and one update. Keys come from the clock and each environment's number."""
    key = jax.random.fold_in(fast_key(state.key, _FOR_UPDATES), state.clock)
    acting_key, learning_key = jax.random.split(key)
    batch, agent = DeviceBatch(plan, shards, state.clock, learning_key), state.learner.agent

    def act(environment: tuple[Walker, Array]) -> Any:
        walker, number = environment
        return roll_out(plan, agent, walker, jax.random.fold_in(acting_key, number))

    walkers, records = chunked_map(act, (state.walkers, batch.numbers), plan.model)
    rollout, notes = batch.without_spares(records)
    valid = rollout.valid if plan.algorithm.whole_episodes or batch.has_spares else True
    totals, symptoms, observations, returns, largest_rewards = batch.total(
        (
            metrics.tally(rollout, notes),
            _symptoms(plan, rollout, notes),
            normalization.observation_sums(agent, rollout.observation, valid),
            normalization.deviation_sums(agent.return_moments, notes.discounted_return, valid),
            batch.in_own_slot(jnp.abs(rollout.reward).max() if plan.scale else jnp.zeros(())),
        )
    )

    agent = normalization.with_returns(agent, returns, totals.steps, largest_rewards.max())
    rollout = rollout._replace(reward=rollout.reward / agent.reward_scale)
    learner = plan.algorithm.update(state.learner._replace(agent=agent), rollout, batch)
    # Only now, so that the update saw the observations as the acting policy did.
    agent = normalization.with_observations(learner.agent, observations, totals.steps)

    totals = totals.after_update(learner.squared_error, agent.average_reward, agent.reward_scale)
    clock = state.clock + (totals.steps.astype(int) if plan.algorithm.whole_episodes else 1)
    fault = state.fault.unless_earlier(
        symptoms | {faults.TD_ERROR: faults.poison(learner.squared_error)}, clock
    )
    history = metrics.accumulate(state.history, totals)
    return State(learner._replace(agent=agent), walkers, state.key, clock, history, fault)


def _symptoms(plan: Plan, rollout: Experience, notes: Notes) -> dict[int, Array]:
    """A number for each fault that a rollout can show; 0 if all is well."""
    first = jax.tree.map(lambda array: array[:, 0], rollout)
    symptoms = {
        faults.OBSERVATION: faults.poison(first.observation),
        faults.POLICY: faults.poison(first.log_prob),
        faults.NEXT_OBSERVATION: faults.poison(rollout.next_observation),
        faults.REWARD: faults.poison(rollout.reward),
        **faults.outside(plan.task.interface.observations, rollout.observation, rollout.next_observation),
    }
    if plan.algorithm.centred:
        symptoms[faults.TERMINATED] = rollout.terminated.sum(dtype=float)
    if notes.wrong_final is not None:
        symptoms[faults.WRONG_FINAL] = notes.wrong_final.sum(dtype=float)
    return symptoms
