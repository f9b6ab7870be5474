"""`train` as users call it."""

import contextlib
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax import Array

from ac_jax.checkpointing import checkpointing
from ac_jax.core.random import key_words
from ac_jax.errors import ConfigError
from ac_jax.models.agent import Agent
from ac_jax.settings import Count, NonNegative, validated
from ac_jax.slices import SlicedRun
from ac_jax.storage import files
from ac_jax.training import loop, placement
from ac_jax.training.config import Config
from ac_jax.training.plan import Plan
from ac_jax.training.result import Result
from ac_jax.watching import TensorBoard


def train(
    config: Config,
    key: Array,
    *,
    start: Result | Agent | None = None,
    progress: bool | None = None,
    callback: Callable[[dict[str, Any]], Any] | None = None,
    directory: files.PathLike | None = None,
    checkpoint_seconds: float = 60.0,
    evaluate_every: int | None = None,
) -> Result:
    """Train one agent. Works called directly, and under `jax.jit` and `jax.vmap`.

    A direct call raises `TrainingError` if the run diverges; a transformed one sets `Result.diverged`.
    The options after `start` need a direct call, and never change what is learned.

    Args:
        config: The run.
        key: One JAX key, typed or raw.
        start: An earlier result or agent, whose weights and statistics begin this run.
        progress: Show a bar. By default, only on a terminal or in a notebook.
        callback: Called with a dict of each logging window's metrics, and "steps_per_second" so far.
        directory: Write checkpoints here, and resume from them. Ctrl-C and SIGTERM save first.
        checkpoint_seconds: The time between checkpoints.
        evaluate_every: Add the metric "evaluation_return", at every so many windows and at the last.
    """
    if not isinstance(config, Config):
        raise ConfigError(f"train takes a Config, such as preset('CartPole-v1'), not {config!r}")
    if any(np.ndim(leaf) for leaf in jax.tree.leaves(config.algorithm)):
        raise ConfigError("this config is a stack of configs: map train over it with jax.vmap")
    agent = start.agent if isinstance(start, Result) else start
    if not isinstance(agent, Agent | None):
        raise ConfigError(f"start takes a Result or its agent, not {start!r}")
    if not (callback is None or callable(callback)):
        raise ConfigError(f"callback must be a function, not {callback!r}")
    checkpoint_seconds = validated("checkpoint_seconds", NonNegative, checkpoint_seconds)
    evaluate_every = validated("evaluate_every", Count | None, evaluate_every)
    plan, words = config.plan(), key_words(key)

    # The `device_put` is traced under a `jit` even if all the arguments are closed over.
    if any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves((plan, words, agent, jax.device_put(0)))):
        if callback or directory is not None or evaluate_every:
            raise ConfigError(
                "directory, callback and evaluate_every need a direct call, outside jit and vmap"
            )
        short = placement.may_spread_uncut(plan)
        spread = (placement.shard_count(plan), len(placement.free_devices())) if short else (1, 1)
        state = _transformed(plan, words, agent, *spread)
        return Result.of(config, state, state.history)

    run = SlicedRun.begin(config, words, agent, callback, evaluate_every)
    with contextlib.closing(callback) if isinstance(callback, TensorBoard) else contextlib.nullcontext():
        if directory is None:
            return run.finish(progress)
        with checkpointing(run, Path(directory), checkpoint_seconds, agent) as after_slice:
            return run.finish(progress, after_slice)


@functools.partial(jax.jit, static_argnums=(3, 4))
def _transformed(plan: Plan, words: Array, start: Agent | None, shards: int, devices: int) -> loop.State:
    """A run too small to split shares out the devices among the runs of a `vmap` instead."""
    run = functools.partial(loop.whole_run, shards=shards)
    if shards == 1 and devices > 1:
        return placement.spread_under_vmap(run, placement.mesh(jax.local_devices()))(plan, words, start)
    return run(plan, words, start)
