"""`train` as users call it."""

import contextlib
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array

from ac_jax.backend.keys import checked_key_data
from ac_jax.backend.programs import Program, is_traced
from ac_jax.backend.shards import Shards
from ac_jax.backend.stacks import spread_under_vmap
from ac_jax.envs.params import differences
from ac_jax.errors import ConfigError, notice
from ac_jax.models.agent import Agent
from ac_jax.runner.checkpointing import checkpointing
from ac_jax.runner.single import SingleRun, begun
from ac_jax.runner.watching import TensorBoard
from ac_jax.settings import Count, NonNegative, validated
from ac_jax.storage import files, run_directory
from ac_jax.storage.plain import flattened
from ac_jax.training import loop, starting
from ac_jax.training.config import Config
from ac_jax.training.evaluation import require_direct_call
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
    key_data, config = checked_key_data(key), config if agent is None else starting.following(config, agent)

    environment = config.plan().environment
    if environment.on_host:
        require_direct_call((config, key_data, agent))
    if is_traced((config, key_data, agent)):
        if callback or directory is not None or evaluate_every:
            raise ConfigError(
                "directory, callback and evaluate_every need a direct call, outside jit and vmap"
            )
        plan = config.plan()
        shards, devices = plan.work.for_one_call(int(plan.window_ends[-1]) // plan.update_duration)
        state = Program(_whole_run, (("shards", shards), ("devices", devices)))(plan, key_data, agent)
        return Result.of(config, state, state.history)

    _say_if_unread(config)
    with contextlib.ExitStack() as stack:
        stack.enter_context(environment.running(config.num_envs))
        if isinstance(callback, TensorBoard):
            stack.callback(callback.close)
        if directory is None:
            return SingleRun(begun(config, key_data, agent), callback, evaluate_every).finish(progress)
        stack.enter_context(files.exclusive(path := files.located(directory)))
        config = run_directory.as_begun(path, config)
        fresh = begun(config, key_data, agent)  # first, so that a run which cannot begin claims nothing
        latest = run_directory.claim(path, config, key_data, agent) or fresh
        if environment.on_host and not latest.finished:  # no checkpoint holds the simulators
            latest = latest.replace(state=latest.state._replace(episodes=fresh.state.episodes))
        run = SingleRun(latest, callback, evaluate_every)
        return run.finish(progress, stack.enter_context(checkpointing(run, path, checkpoint_seconds)))


def _say_if_unread(config: Config) -> None:
    if config.env_params is not None:
        changed = dict(flattened(differences(config.env_params, config.default_env_params))).keys()
        for name in sorted(changed & config.plan().environment.unread_params()):
            notice(f"env_params.{name} has no effect: the environment never reads it")


def _whole_run(plan: Plan, key: Array, start: Agent | None, shards: Shards, devices: int) -> loop.State:
    def run(plan: Plan, key: Array, start: Agent | None) -> loop.State:
        return loop.advance(plan, loop.initial_state(plan, key, start), shards=shards)

    return spread_under_vmap(run, devices)(plan, key, start)
