"""Training one batch of a sweep. Where it has more runs than the devices hold, they take turns.

The runs that one device holds are a team. Teams wait in a queue: those at its front train for a part of
their budget, and go to the back. So 3 runs on 2 devices take as long as 1½, not 2.
"""

import operator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ac_jax.models.agent import Agent
from ac_jax.runner.pacing import Pacer
from ac_jax.storage.arrays import is_key
from ac_jax.sweeps.batches import RunBatch
from ac_jax.training import loop, placement
from ac_jax.training.plan import Plan


def train_batch(batch: RunBatch, keys: np.ndarray, pacer: Pacer) -> tuple[Agent, np.ndarray, np.ndarray]:
    """Each run's agent, its history and whether it diverged, given the key of each seed."""
    devices, end = jax.device_count(), int(batch.plan.deadlines[-1])
    kept = operator.attrgetter("learner.agent", "history", "fault.cause")
    if len(batch.padded) > devices * batch.lanes:
        ends = kept(_in_turns(batch, keys, pacer, bounds=np.arange(devices + 1) * end // devices))
    else:
        state = _advance(batch, _begin(batch, keys), np.full(devices, 0), np.full(devices, end), pacer)
        ends = batch.fetch(kept(state))
    agent, history, cause = _rows(ends, slice(len(batch.runs)))
    return agent, history, cause != 0


def _in_turns(batch: RunBatch, keys: np.ndarray, pacer: Pacer, bounds: np.ndarray) -> loop.State:
    """Each team has as many turns as there are devices, which leaves the queue in its first order."""
    devices, teams = jax.device_count(), len(batch.padded) // batch.lanes
    held = devices * batch.lanes
    queue = _joined(*(batch.fetch(_begin(batch.at_turn(turn), keys)) for turn in range(2)))
    queue = _rows(queue, slice(len(batch.padded)))
    for turn in range(teams):
        had = (turn * devices + np.arange(devices)) // teams  # each team's turns so far
        front = batch.put(_rows(queue, slice(held)))
        front = _advance(batch.at_turn(turn), front, bounds[had], bounds[had + 1], pacer)
        queue = _joined(_rows(queue, slice(held, None)), batch.fetch(front))
    return queue


def _begin(batch: RunBatch, keys: np.ndarray) -> loop.State:
    return batch.map(loop.initial_state, keys[batch.padded[:, 1]], runs_once=True)


def _advance(
    batch: RunBatch, state: loop.State, starts: np.ndarray, stops: np.ndarray, pacer: Pacer
) -> loop.State:
    """The same loop as `train`: each device from its start to its stop, in slices that let Ctrl-C in."""
    while (left := int((stops - starts).max())) > 0:
        ends = np.minimum(starts + pacer.ticks, stops)
        with pacer.timing(min(left, pacer.ticks)):
            state = jax.block_until_ready(batch.map(_slice, state, np.int32([starts, ends]).T))
        pacer.agree()
        starts = ends
    return state


def _slice(plan: Plan, state: loop.State, spans: Array) -> loop.State:
    start, stop = spans[jax.lax.axis_index(placement.AXIS)]
    # Where a team keeps in step it shares one clock, and its loops then need no masks.
    return loop.advance(plan, state if plan.algorithm.whole_episodes else state._replace(clock=start), stop)


def _rows(tree: Any, rows: slice) -> Any:
    return jax.tree.map(lambda array: array[rows], tree)


def _joined(*trees: Any) -> Any:
    return jax.tree.map(lambda *arrays: (jnp if is_key(arrays[0]) else np).concatenate(arrays), *trees)
