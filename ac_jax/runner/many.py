"""Many runs side by side, each from its first step to its last."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax import Array

from ac_jax.backend import stacks, turns
from ac_jax.runner.single import advancing, first_state
from ac_jax.runner.slices import Slicer
from ac_jax.training import loop
from ac_jax.training.plan import Plan


def trained(
    plans: dict[int, Plan], runs: np.ndarray, keys: np.ndarray, suiting: Sequence[int]
) -> Iterator[tuple[np.ndarray, Any]]:
    """Batch after batch of runs, with what is `kept` of each. The batches suit these numbers of runs.

    A run is a row of two numbers, which pick its plan and its key. The plans differ only in floats.
    """
    plan = plans[runs[0, 0]]
    if plan.environment.on_host:
        yield from ((run[None], _alone(plans[run[0]], keys[run[1]])) for run in runs)
        return
    begin, advance, work = functools.partial(_begun, keys), _advancing(plan), plan.work
    for stack in stacks.cut(plans, runs, work.runs_per_device(), work.kernels, True, suiting):
        yield stack.runs, turns.finished(stack, begin, advance, int(plan.deadlines[-1]), kept)


def continued(
    plans: dict[int, Plan], runs: np.ndarray, keys: np.ndarray, states: Any, start: int, stop: int
) -> loop.State:
    """Each run's whole state after the clock has gone from `start` to `stop`. At 0 there are no `states`."""
    plan, ends, done = plans[runs[0, 0]], [], 0
    advance, clocks = _advancing(plan), (turns.on_each_device(start), turns.on_each_device(stop))
    for stack in stacks.cut(plans, runs, plan.work.runs_per_device(), plan.work.kernels):
        rows = done + np.arange(len(stack.padded)) % len(stack.runs)
        own = _begun(keys, stack) if states is None else turns.placed(stacks.rows_of(states, rows))
        ends.append(stack.fetch(advance(stack, own, *clocks)))
        done += len(stack.runs)
    return turns.joined(*ends)


def kept(state: loop.State) -> Any:
    """A run's agent, its history and the cause of its fault, or 0."""
    return state.learner.agent, state.history, state.fault.cause


def _begun(keys: np.ndarray, stack: stacks.Stack) -> loop.State:
    return stack.map(loop.initial_state, keys[stack.padded[:, 1]], runs_once=True)


def _advancing(plan: Plan) -> Callable:
    slicer = Slicer(plan, most_updates=plan.work.iterations_per_call(), agreed=stacks.agreed)

    def advance(stack: stacks.Stack, state: loop.State, starts: np.ndarray, stops: np.ndarray) -> loop.State:
        one_slice = functools.partial(stack.map, _slice, donated=loop.given_up(plan))
        for later in slicer.slices(one_slice, state, starts, stops):
            state = later
        return state

    return advance


def _alone(plan: Plan, key: np.ndarray) -> Any:
    """A batch of one run."""
    program = advancing(plan)[1]
    with plan.environment.running(plan.num_envs):
        state = first_state(plan, key, None)
        for later in Slicer(plan).slices(
            lambda state, _, stop: program(plan, state, stop), state, 0, plan.deadlines[-1]
        ):
            if (state := later).fault.cause:
                break
    return jax.tree.map(lambda x: np.asarray(x)[None], kept(state))


def _slice(plan: Plan, state: loop.State, starts: Array, stops: Array) -> loop.State:
    if plan.update_duration == 1:  # then a device's runs keep in step, and can share one clock
        state = state._replace(clock=turns.own_entry(starts))
    return loop.advance(plan, state, turns.own_entry(stops))
