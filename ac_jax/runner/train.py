"""`train` as users call it."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array

from ac_jax.backend.programs import Program, is_traced
from ac_jax.core.random import key_words
from ac_jax.errors import ConfigError, notice
from ac_jax.models.agent import Agent
from ac_jax.runner.checkpointing import checkpointing
from ac_jax.runner.slices import SlicedRun, begun
from ac_jax.runner.watching import TensorBoard
from ac_jax.settings import Count, NonNegative, validated
from ac_jax.storage import files, run_directory
from ac_jax.storage.param_tables import changed_names
from ac_jax.training import loop, placement, starting
from ac_jax.training.config import Config
from ac_jax.training.plan import Plan
from ac_jax.training.result import Result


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
    words, config = key_words(key), config if agent is None else starting.following(config, agent)

    if is_traced((config, words, agent)):
        if callback or directory is not None or evaluate_every:
            raise ConfigError(
                "directory, callback and evaluate_every need a direct call, outside jit and vmap"
            )
        plan = config.plan()
        shards, devices = (
            (placement.shard_count(plan), len(placement.free_devices()))
            if placement.may_spread_uncut(plan)
            else (1, 1)
        )
        state = Program(_transformed, (("shards", shards), ("devices", devices)))(plan, words, agent)
        return Result.of(config, state, state.history)

    _say_if_unread(config)
    with contextlib.ExitStack() as stack:
        if isinstance(callback, TensorBoard):
            stack.callback(callback.close)
        if directory is None:
            plan = config.plan()
            return SlicedRun(plan, begun(config, plan, words, agent), callback, evaluate_every).finish(
                progress
            )
        stack.enter_context(files.exclusive(path := files.located(directory)))
        config = run_directory.as_begun(path, config)
        plan = config.plan()
        fresh = begun(config, plan, words, agent)  # first, so that a run which cannot begin claims nothing
        run = SlicedRun(
            plan, run_directory.claim(path, config, words, agent) or fresh, callback, evaluate_every
        )
        return run.finish(progress, stack.enter_context(checkpointing(run, path, checkpoint_seconds)))


def _say_if_unread(config: Config) -> None:
    if config.env_params is not None:
        task = config.task()
        for name in sorted(changed_names(config.env_params, task.env.default_params) & task.unread_params()):
            notice(f"env_params.{name} has no effect: the environment never reads it")


def _transformed(plan: Plan, words: Array, start: Agent | None, shards: int, devices: int) -> loop.State:
    """A run too small to split shares out the devices among the runs of a `vmap` instead."""
    run = functools.partial(loop.whole_run, shards=shards)
    if shards == 1 and devices > 1:
        return placement.spread_under_vmap(run, placement.mesh(jax.local_devices()))(plan, words, start)
    return run(plan, words, start)
