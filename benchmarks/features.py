"""Every method, model and feature, small and large."""

import functools
import tempfile
from collections.abc import Callable
from typing import Any

from benchmarks import contenders, harness

_TILES = {"name": "TileCoding", "tilings": 8, "tiles": 8}
_TRACES = {"name": "ActorCritic", "trace_decay": 0.8}
# Environment, algorithm, model, and (environments, steps) for a small and a large run.
_TRAINING: dict[str, tuple[Any, ...]] = {
    "ActorCritic, MLP": ("CartPole-v1", "ActorCritic", "MLP", (1, 3e4), (2048, 1.5e6)),
    "ActorCritic, MLP, traces": ("CartPole-v1", _TRACES, "MLP", (1, 3e4), (1024, 1e5)),
    "Reinforce, MLP": ("CartPole-v1", "Reinforce", "MLP", (1, 5e4), (1024, 3e6)),
    "A2C, MLP": ("CartPole-v1", "A2C", "MLP", (4, 2e5), (2048, 1.5e6)),
    "PPO, MLP": ("CartPole-v1", "PPO", "MLP", (4, 1e5), (2048, 5e5)),
    "ActorCritic, Tabular": ("FrozenLake-misc", "ActorCritic", "Tabular", (1, 2e5), (2048, 8e6)),
    "ActorCritic, Linear": ("CartPole-v1", "ActorCritic", "Linear", (1, 2e5), (2048, 8e6)),
    "ActorCritic, TileCoding": ("MountainCar-v0", "ActorCritic", _TILES, (1, 1e5), (2048, 5e6)),
    "PPO, MLP, shared": ("CartPole-v1", "PPO", {"name": "MLP", "shared": True}, (4, 1e5), (2048, 5e5)),
    "PPO, MLP, Gymnasium": ("gymnasium/CartPole-v1", "PPO", "MLP", (4, 1e4), (256, 5e4)),
    "SAC, MLP": ("Pendulum-v1", "SAC", "MLP", (1, 4e3), (64, 4e3)),
    "TD3, MLP": ("Pendulum-v1", "TD3", "MLP", (1, 4e3), (64, 4e3)),
    "PPO, Conv": ("Breakout-MinAtar", "PPO", "Conv", (4, 5e3), (256, 2e4)),
    "PPO, Recurrent": ("CartPole-v1", "PPO", "Recurrent", (4, 2e4), (512, 1e5)),
}


def table(quick: bool) -> None:
    """Steps per second of training, then seconds for the rest."""
    rounds = 1 if quick else 3
    with harness.worker(all_cores=True) as call:
        harness.heading("Training", "Few environments", "Steps/s", "Many environments", "Steps/s")
        for name, (env, algorithm, model, *sizes) in list(_TRAINING.items())[: 1 if quick else None]:
            cells = []
            for num_envs, steps in sizes:
                fields = {"env": env, "algorithm": algorithm, "model": model, "num_envs": num_envs}
                cells += [num_envs, call(_training_rate, fields | {"total_steps": steps}, rounds)]
            harness.row(name, *cells)
        harness.heading("Call", "Small", "Seconds", "Large", "Seconds")
        for name, (contender, unit, *sizes) in list(_CALLS.items())[: 3 if quick else None]:
            cells = []
            for size in [sizes[0]] * 2 if quick else sizes:
                timing = call(harness.alone, functools.partial(contender, size), rounds)
                cells += [f"{size:,} {unit}", f"{timing.median:.3f}"]
            harness.row(name, *cells)


def _training_rate(fields: dict[str, Any], rounds: int) -> str:
    from ac_jax.storage.tables import from_table

    run = contenders.ours(lambda: from_table(fields))
    steps = run(1).metrics["steps"][-1]
    return harness.rate(steps, harness.alone(lambda: lambda _: run(1), rounds).median)


def _trained(num_envs: int = 256, updates: int = 2000) -> Any:
    import ac_jax as ac

    return contenders.ours(
        lambda: ac.Config("CartPole-v1", num_envs=num_envs, total_steps=updates * num_envs)
    )(0)


def _evaluate(episodes: int) -> Callable:
    import jax

    import ac_jax as ac

    result, key = _trained(), jax.random.key(0)
    return lambda _: ac.evaluate(result.config, result.agent, key, episodes).returns.block_until_ready()


def _act(batch: int) -> Callable:
    import numpy as np

    agent, observations = _trained().agent, np.zeros((batch, 4), np.float32)
    return lambda _: [np.asarray(agent.act(observations)) for _ in range(100)]


def _full_buffer(slots: int) -> Callable:
    import ac_jax as ac

    config = ac.Config("Acrobot-v1", algorithm=ac.SAC(warmup_steps=slots), num_envs=1000, total_steps=slots)
    return _save_and_load(contenders.ours(lambda: config)(0))


def _many_environments(num_envs: int) -> Callable:
    return _save_and_load(_trained(num_envs, updates=1))


def _save_and_load(result: Any) -> Callable:
    import ac_jax as ac

    def round_trip(_: int) -> None:
        with tempfile.TemporaryDirectory() as directory:
            ac.save(directory, result)
            ac.load(directory)

    return round_trip


def _small_run() -> Any:
    import ac_jax as ac

    config = ac.Config("CartPole-v1", model=ac.Linear(), num_envs=4, total_steps=4000)
    return config, {"algorithm.actor_step": ac.LogUniform(1e-3, 1)}


def _sweep(settings: int) -> Callable:
    import jax

    import ac_jax as ac

    config, grid = _small_run()
    return lambda seed: ac.sweep(config, jax.random.key(seed), seeds=4, grid=grid, samples=settings).summary()


def _search(budget: int) -> Callable:
    import jax

    import ac_jax as ac

    config, space = _small_run()
    return lambda seed: ac.search(config, jax.random.key(seed), space=space, budget=budget).best()


def _compare(seeds: int) -> Callable:
    import jax

    import ac_jax as ac

    config = _small_run()[0]
    methods = {"default": config, "slow": config.replace(algorithm=ac.ActorCritic(actor_step=1e-3))}
    return lambda seed: ac.compare(methods, [config.env], jax.random.key(seed), seeds=seeds).summary()


_CALLS: dict[str, tuple[Any, ...]] = {
    "evaluate, CartPole": (_evaluate, "episodes", 16, 4096),
    "act, 100 calls": (_act, "observations", 1, 4096),
    "save, then load": (_many_environments, "environments", 256, 65_536),
    "save, then load, with a full replay buffer": (_full_buffer, "slots", 10_000, 1_000_000),
    "sweep and summary, 4 seeds of 4,000 steps": (_sweep, "settings", 4, 500),
    "search, in runs of 4,000 steps": (_search, "steps", 100_000, 4_000_000),
    "compare and summary, 2 methods": (_compare, "seeds", 5, 100),
}


def overhead(quick: bool) -> None:
    """What the progress bar and checkpoints cost at their defaults. A run this short pays one save."""
    steps = 4096 * (2 if quick else 10_000)
    racers = [functools.partial(_watched, steps, watched) for watched in (False, True)]
    plain, watched = harness.race(racers, rounds=1 if quick else 7)
    harness.heading("Run", "Plain", "With progress and checkpoints", "Cost (range)")
    rates = (harness.rate(steps, timing.median) for timing in (plain, watched))
    each = [1 - a / b for a, b in zip(plain.seconds, watched.seconds, strict=True)]
    cost = f"{1 - plain.median / watched.median:.1%} ({min(each):.1%} to {max(each):.1%})"
    harness.row(f"One-step, CartPole, {steps:,} steps", *rates, cost)


def _watched(steps: int, watched: bool) -> Callable:
    import contextlib
    import io

    import jax

    import ac_jax as ac

    ac.use_all_cores()

    def run(seed: int) -> None:
        config = ac.Config(
            "CartPole-v1", num_envs=4096, total_steps=steps if seed else 4096 * 100
        )  # 0 compiles
        with tempfile.TemporaryDirectory() as directory, contextlib.redirect_stderr(io.StringIO()):
            ac.train(config, jax.random.key(seed), progress=watched, directory=directory if watched else None)

    return run
