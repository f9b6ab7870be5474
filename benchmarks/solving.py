"""Time to a solved task: the `quick` presets beside Rejax's own tuned PPO."""

import functools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

from benchmarks import contenders, harness

_SMALL = {"num_envs": 5, "num_steps": 100, "num_epochs": 5, "num_minibatches": 5, "learning_rate": 7.5e-4}
_SMALL |= {"steps": 100_000, "max_grad_norm": 0.5, "agent_kwargs": {"activation": "tanh"}}
_LARGE = {"num_envs": 100, "num_steps": 100, "num_epochs": 10, "num_minibatches": 10, "learning_rate": 1e-3}
_LARGE |= {
    "steps": 750_000,
    "max_grad_norm": 10,
    "gamma": 0.995,
    "ent_coef": 0.0,
    "normalize_observations": True,
}
# The return that counts as solved, how many times sooner we aim to be, and Rejax's settings.
TASKS: dict[str, tuple[float, int, dict[str, Any]]] = {
    "CartPole-v1": (475, 10, _SMALL),
    "Acrobot-v1": (-90, 10, _SMALL | {"normalize_observations": True}),
    "Pendulum-v1": (-200, 10, _LARGE),
}
_FRESH_SEEDS = range(5000, 5016)


def time_to_solve(quick: bool) -> None:
    """Compiled, one run each. A task is solved when 14 of 16 fresh seeds reach the threshold."""
    harness.heading("Task", "Threshold", "Seeds that reach it", "ac_jax, s", "Rejax, s", "Sooner", "Target")
    for env, (threshold, target, _) in list(TASKS.items())[: 1 if quick else None]:
        racers = [
            functools.partial(contenders.ours, functools.partial(_preset, env)),
            functools.partial(_peer, env),
        ]
        ours, peer = harness.race(racers, rounds=1 if quick else 5)
        with harness.worker(all_cores=True) as call:
            solved = sum(score >= threshold for score in call(_fresh_scores, env))
        times = f"{ours.median:.3f}", f"{peer.median:.3f}", f"{peer.median / ours.median:.1f}×"
        harness.row(env, threshold, f"{solved} of {len(_FRESH_SEEDS)}", *times, f"{target}×")


def _preset(env: str) -> Any:
    import ac_jax as ac

    return ac.preset(env, "quick")


def _fresh_scores(env: str) -> list[float]:
    import jax

    import ac_jax as ac

    config, keys = _preset(env), map(jax.random.key, _FRESH_SEEDS)
    return [float(ac.evaluate(config, ac.train(config, key).agent, key, 256).returns.mean()) for key in keys]


def _peer(env: str) -> Callable:
    return contenders.trainer(contenders.rejax_agent("PPO", env, **TASKS[env][2]), seeds=1)


def from_process_start(quick: bool) -> None:
    """The command line, its compilation cache warm, beside a Rejax script that trains and exits."""
    commands = (
        ["-m", "ac_jax", "train", "CartPole-v1", "--preset", "quick"],
        ["-c", "from benchmarks.solving import _peer; _peer('CartPole-v1')(0)"],
    )
    seconds: list[list[float]] = [[], []]
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"XDG_CACHE_HOME": cache}
        for _ in range(2 if quick else 6):
            for command, times in zip(commands, seconds, strict=True):
                began = time.perf_counter()
                subprocess.run(
                    [sys.executable, *command],
                    env=environment,
                    cwd=harness.ROOT,
                    check=True,
                    capture_output=True,
                )
                times.append(time.perf_counter() - began)
    ours, peer = (statistics.median(times[1:]) for times in seconds)
    harness.heading("To a solved CartPole", "First time, s", "ac-jax train, s", "Rejax script, s", "Share")
    harness.row(
        "From process start", f"{seconds[0][0]:.2f}", f"{ours:.2f}", f"{peer:.2f}", f"{ours / peer:.0%}"
    )


_LADDERS = {  # the lengths to try, and the environments
    ("SAC", "TD3"): ([2000 * 2**n for n in range(4)], 1),
    ("ActorCritic", "A2C", "PPO"): ([62_500 * 2**n for n in range(6)], 64),
}


def by_method(quick: bool) -> None:
    """Each untuned method's shortest run after which 3 of 4 greedy policies reach the threshold."""
    envs = ["Pendulum-v1", "Acrobot-v1"][: 1 if quick else None]
    harness.heading("Method", *(f"{env}: steps, seconds" for env in envs))
    with harness.worker(all_cores=True) as call:
        for methods, (lengths, num_envs) in _LADDERS.items():
            for method in methods[: 1 if quick else None]:
                harness.row(
                    method,
                    *(
                        call(_shortest, env, method, num_envs, lengths[: 1 if quick else None])
                        for env in envs
                    ),
                )


def _shortest(env: str, method: str, num_envs: int, lengths: list[int]) -> str:
    import jax

    import ac_jax as ac

    for steps in lengths:
        try:
            config = ac.Config(env, algorithm=getattr(ac, method)(), num_envs=num_envs, total_steps=steps)
        except ac.ConfigError:
            return "does not apply"
        study, key = ac.sweep(config, jax.random.key(_FRESH_SEEDS[0]), seeds=4), jax.random.key(0)
        scores = [
            ac.evaluate(config, study.agent(0, seed), key, greedy=True).returns.mean() for seed in range(4)
        ]
        if sorted(scores)[1] >= TASKS[env][0]:
            timing = harness.alone(functools.partial(contenders.ours, lambda c=config: c), rounds=1)
            return f"{steps:,}, {timing.median:.2g}"
    return f"not within {lengths[-1]:,}"
