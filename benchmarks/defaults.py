"""How close the untuned methods come to the optimum on users' kinds of task, beside Rejax's untuned PPO."""

import re
import time
from typing import Any

import numpy as np

from benchmarks import contenders, harness

_METHODS, _PEER = ("ActorCritic", "A2C", "PPO"), "Rejax's PPO"
_CLOSE, _SEEDS, _STEPS = 0.16, 4, 1_000_000
_REPORTING_SEED = 70_707  # never used for tuning
_EPISODES, _STRETCHES, _HORIZON = 2048, 16, 5000


def table(only: str, quick: bool) -> None:
    """For each task and method, every seed's shortfall from the optimum, as a share of the optimum's size."""
    harness.heading("Task", "Half", "Optimum", *_METHODS, _PEER, "Seconds, PPO (Rejax)")
    rows: dict[str, list[Any]] = {}
    with harness.worker(all_cores=True) as call:
        for name, half in call(_names, "cliff" if quick else only):
            optimum, found = call(_measure, name, 20_480 if quick else _STEPS)
            rows.setdefault(half, []).append(found)
            cells = (
                " ".join(f"{round(100 * share):d}%" for share in np.sort(found[each][0])) for each in found
            )
            harness.row(
                name, half, f"{optimum:.4g}", *cells, f"{found['PPO'][1]:.1f} ({found[_PEER][1]:.1f})"
            )
    harness.heading("Half", "Method", f"Within {_CLOSE:.0%}", "Off by more than the optimum's size")
    for half, tasks in rows.items():
        for method in tasks[0]:
            shares = np.concatenate([found[method][0] for found in tasks])
            harness.row(half, method, f"{(shares <= _CLOSE).sum()} of {len(shares)}", (shares > 1).sum())


def _names(only: str) -> list[tuple[str, str]]:
    from benchmarks import tasks

    halves = {"tuning": tasks.TUNING, "unseen": tasks.UNSEEN}
    pairs = ((make.__name__, half) for half, makers in halves.items() for make in makers)
    return [pair for pair in pairs if re.search(only, " ".join(pair))]


def _measure(name: str, steps: int) -> tuple[float, dict[str, Any]]:
    from benchmarks import tasks

    task = getattr(tasks, name)()
    scored = {method: _ours(task, method, steps) for method in _METHODS} | {_PEER: _peer(task, steps)}
    shortfalls = {
        method: (np.nan_to_num((task.optimum - np.array(scores)) / abs(task.optimum), nan=1e9), seconds)
        for method, (scores, seconds) in scored.items()
    }
    return task.optimum, shortfalls


def _ours(task: Any, method: str, steps: int) -> tuple[list[float], float]:
    """The greedy policies' scores, and the seconds of one compiled run."""
    import jax

    import ac_jax as ac

    limit = "bootstrap" if task.limit else "none"
    config = ac.Config(task, algorithm=getattr(ac, method)(), time_limit=limit, total_steps=steps)
    scores, seconds = [], []
    for key in jax.random.split(jax.random.key(_REPORTING_SEED), _SEEDS):
        began = time.perf_counter()
        try:
            agent = ac.train(config, key).agent
            seconds.append(time.perf_counter() - began)
            episodes = _EPISODES if task.limit else _STRETCHES
            scores.append(
                ac.evaluate(config, agent, key, episodes, greedy=True, horizon=_HORIZON).returns.mean()
            )
        except ac.TrainingError:
            scores.append(np.nan)
    return scores, min(seconds, default=np.nan)


def _peer(task: Any, steps: int) -> tuple[list[float], float]:
    """It gets Discrete observations one-hot."""
    import jax
    import jax.numpy as jnp
    from gymnax.environments import spaces
    from gymnax.wrappers.purerl import GymnaxWrapper

    def seen(observation: Any) -> Any:
        return (
            jax.nn.one_hot(observation, task.observations.n)
            if hasattr(task.observations, "n")
            else observation
        )

    class Seen(GymnaxWrapper):
        def observation_space(self, params: Any) -> Any:
            return spaces.Box(-np.inf, np.inf, self.reset(jax.random.key(0), params)[0].shape)

        def reset(self, key: Any, params: Any) -> Any:
            observation, state = task.reset(key, params)
            return seen(observation), state

        def step(self, key: Any, state: Any, action: Any, params: Any) -> Any:
            observation, *rest = task.step(key, state, action, params)
            return seen(observation), *rest

    env, params = Seen(task), task.default_params
    peer = contenders.rejax_agent("PPO", env, steps)

    def episode(weights: Any, key: Any) -> Any:
        def step(carry: Any, key: Any) -> Any:
            observation, state, going = carry
            action = peer.actor.apply(weights, observation[None], method="_action_dist").mode()[0]
            if hasattr(task.actions, "low"):
                action = jnp.clip(action, task.actions.low, task.actions.high)
            observation, state, reward, terminated, *_ = env.step(key, state, action, params)
            return (observation, state, going & ~terminated), going * reward

        rewards = jax.lax.scan(
            step, (*env.reset(key, params), True), jax.random.split(key, task.limit or _HORIZON)
        )[1]
        return rewards.sum() if task.limit else rewards.mean()

    train, score = jax.jit(peer.train), jax.jit(jax.vmap(episode, (None, 0)))
    scores, seconds = [], []
    for key in jax.random.split(jax.random.PRNGKey(_REPORTING_SEED), _SEEDS):
        began = time.perf_counter()
        weights = jax.block_until_ready(train(key)[0].actor_ts.params)
        seconds.append(time.perf_counter() - began)
        scores.append(score(weights, jax.random.split(key, _EPISODES if task.limit else _STRETCHES)).mean())
    return scores, min(seconds)
