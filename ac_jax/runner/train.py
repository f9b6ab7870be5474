"""`train` as users call it."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any, Literal

import jax
import numpy as np
from jax import Array

from ac_jax.backend.hardware import only_jax_devices
from ac_jax.backend.keys import checked_key_data
from ac_jax.backend.programs import Program, is_traced
from ac_jax.backend.shards import Shards
from ac_jax.backend.stacks import spread_under_vmap
from ac_jax.envs.params import differences
from ac_jax.errors import ConfigError, notice
from ac_jax.models.agent import Agent
from ac_jax.runner.checkpointing import checkpointing
from ac_jax.runner.keeping import Best
from ac_jax.runner.single import SingleRun, begun
from ac_jax.runner.watching import TensorBoard
from ac_jax.settings import Count, NonNegative, Real, validated
from ac_jax.storage import files, run_directory
from ac_jax.storage.plain import flattened
from ac_jax.training import loop, starting
from ac_jax.training.config import Config
from ac_jax.training.evaluation import require_direct_call
from ac_jax.training.plan import Plan
from ac_jax.training.result import Result

type Callback = Callable[[dict[str, Any]], Any]
_EVALUATIONS = 20  # in a run that needs them, and does not say how many


def train(
    config: Config,
    key: Array,
    *,
    start: Result | Agent | None = None,
    progress: bool | None = None,
    callback: Callback | Sequence[Callback] | None = None,
    directory: files.PathLike | None = None,
    checkpoint_seconds: float = 60.0,
    evaluate_every: int | None = None,
    stop_at: float | None = None,
    keep: Literal["last", "best"] = "last",
) -> Result:
    """Train one agent. Works called directly, and under `jax.jit` and `jax.vmap`.

    A direct call raises `TrainingError` if the run diverges; a transformed one sets `Result.diverged`.
    The options after `start` need a direct call, and never change what is learned up to any step.

    Args:
        config: The run.
        key: One JAX key, typed or raw.
        start: An earlier result or agent, whose weights and statistics begin this run.
        progress: Show a bar. By default, only on a terminal or in a notebook.
        callback: Called with a dict of each logging window's metrics, and "steps_per_second" so far.
            It may be a list of them. One that raises `Stop` ends the run.
        directory: Write checkpoints here, and resume from them. Ctrl-C and SIGTERM save first.
        checkpoint_seconds: The time between checkpoints.
        evaluate_every: Add the metric "evaluation_return", at every so many windows and at the last.
        stop_at: End the run once an evaluation reaches this return.
        keep: Return the "last" agent, or the one with the "best" evaluation.
    """
    if not isinstance(config, Config):
        raise ConfigError(f"train takes a Config, such as preset('CartPole-v1'), not {config!r}")
    if any(np.ndim(leaf) for leaf in jax.tree.leaves(config.algorithm)):
        raise ConfigError("this config is a stack of configs: map train over it with jax.vmap")
    agent = start.agent if isinstance(start, Result) else start
    if not isinstance(agent, Agent | None):
        raise ConfigError(f"start takes a Result or its agent, not {start!r}")
    callbacks: Any = (
        [] if callback is None else callback if isinstance(callback, list | tuple) else [callback]
    )
    if not all(map(callable, callbacks)):
        raise ConfigError(f"callback must be a function or a list of them, not {callback!r}")
    stop_at = validated("stop_at", Real | None, stop_at)
    keep = validated("keep", Literal["last", "best"], keep)
    checkpoint_seconds = validated("checkpoint_seconds", NonNegative, checkpoint_seconds)
    evaluate_every = validated("evaluate_every", Count | None, evaluate_every)
    key_data, config = checked_key_data(key), config if agent is None else starting.following(config, agent)

    environment = config.plan().environment
    if evaluate_every is None and (stop_at is not None or keep == "best"):
        evaluate_every = max(len(config.plan().window_ends) // _EVALUATIONS, 1)
    if environment.on_host:
        require_direct_call((config, key_data, agent))
    if is_traced((config, key_data, agent)):
        if callbacks or directory is not None or evaluate_every:
            raise ConfigError(
                "directory, callback, evaluate_every, stop_at and keep need a direct call, not jit or vmap"
            )
        plan = config.plan()
        with only_jax_devices():
            shards, devices = plan.work.for_one_call(int(plan.window_ends[-1]) // plan.update_duration)
            state = Program(_whole_run, (("shards", shards), ("devices", devices)))(plan, key_data, agent)
        return Result.of(config, state, state.history)

    _say_if_unread(config)
    with contextlib.ExitStack() as stack:
        stack.enter_context(environment.running(config.num_envs))
        for each in callbacks:
            if isinstance(each, TensorBoard):
                stack.callback(each.close)
        path = None if directory is None else files.located(directory)
        if path is not None:
            stack.enter_context(files.exclusive(path))
            config = run_directory.as_begun(path, config)
        # First, so that a run which cannot begin claims nothing.
        result = fresh = begun(config, key_data, agent)
        if path is not None:
            result = run_directory.claim(path, config, key_data, agent) or fresh
        if environment.on_host and not result.finished:  # no checkpoint holds the simulators
            result = result.replace(state=result.state._replace(episodes=fresh.state.episodes))
        run, best = SingleRun(result, callbacks, evaluate_every, stop_at), Best(path)
        if keep == "best":
            run.on_best = best.take
        saving = (
            checkpointing(run, path, checkpoint_seconds) if path else contextlib.nullcontext(lambda: None)
        )
        result = run.finish(progress, stack.enter_context(saving))
        return best.put_into(result) if keep == "best" else result


def _say_if_unread(config: Config) -> None:
    if config.env_params is not None:
        changed = dict(flattened(differences(config.env_params, config.default_env_params))).keys()
        for name in sorted(changed & config.plan().environment.unread_params()):
            notice(f"env_params.{name} has no effect: the environment never reads it")


def _whole_run(plan: Plan, key: Array, start: Agent | None, shards: Shards, devices: int) -> loop.State:
    def run(plan: Plan, key: Array, start: Agent | None) -> loop.State:
        return loop.advance(plan, loop.initial_state(plan, key, start), shards=shards)

    return spread_under_vmap(run, devices)(plan, key, start)
