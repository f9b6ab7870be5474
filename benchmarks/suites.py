"""Other suites: beside Brax's own PPO, beside Stable-Baselines3, and the cost of Craftax's resets."""

import functools
import time
from collections.abc import Callable
from typing import Any

from benchmarks import contenders, harness

_PENDULUM, _SOLVED, _FRESH_SEEDS = "brax/inverted_pendulum", 950, range(5000, 5008)
# Brax's training notebook, with an evaluation after every update.
_BRAX_PPO = {
    "num_envs": 2048,
    "unroll_length": 5,
    "batch_size": 1024,
    "num_minibatches": 32,
    "num_updates_per_batch": 4,
    "learning_rate": 3e-4,
    "discounting": 0.97,
    "entropy_cost": 1e-2,
    "reward_scaling": 10,
    "normalize_observations": True,
    "episode_length": 1000,
    "seed": 1,
}
_ENVS, _ROLLOUT, _EPOCHS, _MINIBATCHES = 16, 128, 10, 32  # 2,048 steps in batches of 64, as SB3's defaults


def brax(quick: bool) -> None:
    """Seconds to a return of 950, with neither compilation nor evaluation on either side."""
    with harness.worker(all_cores=True) as call:
        ours, solved = call(_our_pendulum, quick)
    with harness.worker(all_cores=True) as call:
        steps, peer = call(_brax_pendulum, quick)
    harness.heading("Task", "Seeds that reach 950", "ac_jax, s", "Brax's PPO, s (steps)", "Sooner", "Target")
    times = f"{ours:.2f}", f"{peer:.1f} ({steps:,})", f"{peer / ours:.0f}×"
    harness.row(_PENDULUM, f"{solved} of {len(_FRESH_SEEDS)}", *times, "30×")


def _our_pendulum(quick: bool) -> tuple[float, int]:
    import jax

    import ac_jax as ac

    config, keys = ac.preset(_PENDULUM, "quick"), map(jax.random.key, _FRESH_SEEDS)
    scores = [
        ac.evaluate(config, ac.train(config, key).agent, key, 4 if quick else 128).returns for key in keys
    ]
    timing = harness.alone(functools.partial(contenders.ours, lambda: config), rounds=5)
    return timing.median, sum(float(returns.mean()) >= _SOLVED for returns in scores)


def _brax_pendulum(quick: bool) -> tuple[int, float]:
    import jax
    from brax import envs
    from brax.training.agents.ppo import train

    def replicated(tree: Any, devices: list[Any]) -> Any:
        return jax.pmap(lambda _: tree, devices=devices)(jax.numpy.arange(len(devices)))

    jax.device_put_replicated = replicated  # Brax still calls it, and JAX has dropped it
    rates = []

    def progress(steps: int, metrics: dict[str, Any]) -> None:
        rates.append(metrics.get("training/sps", 0.0))
        if len(rates) > 2 and (quick or metrics["eval/episode_reward"] >= _SOLVED):
            raise StopIteration(steps, steps / float(max(rates)))  # all at the rate of its fastest update

    env = envs.get_environment("inverted_pendulum", backend="positional")
    try:
        train.train(env, num_timesteps=20 * 163_840, num_evals=21, progress_fn=progress, **_BRAX_PPO)
    except StopIteration as solved:
        return solved.args
    raise SystemExit("Brax's PPO did not reach the threshold")


def gymnasium(quick: bool) -> None:
    """PPO on the same work. It needs stable-baselines3."""
    harness.heading("Task", "ac_jax", "Stable-Baselines3", "Ratio", "Environments alone", "Share of that")
    for env, updates in (("CartPole-v1", 16), ("Hopper-v5", 12)):
        steps = (1 if quick else updates) * _ENVS * _ROLLOUT
        racers = [functools.partial(contenders.ours, functools.partial(_config, env, steps))]
        racers += [functools.partial(each, env, steps) for each in (_stable_baselines, _environments_alone)]
        ours, peer, alone = (timing.median for timing in harness.race(racers, rounds=1 if quick else 3))
        rates = [harness.rate(steps, seconds) for seconds in (ours, peer, alone)]
        harness.row(env, *rates[:2], f"{peer / ours:.1f}×", rates[2], f"{alone / ours:.0%}")


def _config(env: str, steps: int) -> Any:
    import ac_jax as ac

    method = ac.PPO(rollout_steps=_ROLLOUT, epochs=_EPOCHS, minibatches=_MINIBATCHES)
    return ac.Config(f"gymnasium/{env}", algorithm=method, model=ac.MLP(), num_envs=_ENVS, total_steps=steps)


def _stable_baselines(env: str, steps: int) -> Callable:
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env

    settings = {"n_steps": _ROLLOUT, "n_epochs": _EPOCHS, "batch_size": _ENVS * _ROLLOUT // _MINIBATCHES}
    return lambda seed: PPO("MlpPolicy", make_vec_env(env, _ENVS), seed=seed, device="cpu", **settings).learn(
        steps
    )


def _environments_alone(env: str, steps: int) -> Callable:
    """Gymnasium's own vector of them, with random actions that are drawn beforehand."""
    import gymnasium

    vector = gymnasium.make_vec(env, _ENVS, vectorization_mode="sync")
    actions = [vector.action_space.sample() for _ in range(steps // _ENVS)]
    return lambda seed: (vector.reset(seed=seed), [vector.step(action)[1] for action in actions])


def resets(quick: bool) -> None:
    """Craftax-Classic under random play: the steps as ac_jax takes them, beside steps that never reset."""
    with harness.worker() as call:
        ours, raw, endings = call(_craftax_seconds, 20 if quick else 600)
    harness.heading("Task", "With resets, s", "Without, s", "Episodes", "Share of the resets", "Target")
    harness.row(
        "Craftax-Classic, 64 environments",
        f"{ours:.2f}",
        f"{raw:.2f}",
        endings,
        f"{1 - raw / ours:.0%}",
        "33%",
    )


def _craftax_seconds(length: int) -> tuple[float, float, int]:
    import jax

    import ac_jax as ac
    from ac_jax.backend.keys import fast_key

    environment = ac.Config("craftax/Craftax-Classic-Symbolic-v1").plan().environment

    def with_resets(state: Any, key: Any) -> Any:
        transition, position = environment.step(key, state, jax.random.randint(key, (), 0, 17))
        return position.state, (transition.ended, position.observation[0].sum())

    def without(state: Any, key: Any) -> Any:
        action = jax.random.randint(key, (), 0, 17)
        moved = environment.env.move(environment.interface.key(key), state, action, environment.params)
        return moved.state, (moved.terminated, moved.observation.sum())

    keys = jax.random.split(fast_key(jax.random.PRNGKey(0)), (64, length))
    states = jax.jit(jax.vmap(environment.reset))(keys[:, 0]).state
    walks = [jax.jit(jax.vmap(functools.partial(jax.lax.scan, step))) for step in (with_resets, without)]
    seconds: list[list[float]] = [[], []]
    for _ in range(4):
        for walk, times in zip(walks, seconds, strict=True):
            began = time.perf_counter()
            jax.block_until_ready(walk(states, keys))
            times.append(time.perf_counter() - began)
    return min(seconds[0]), min(seconds[1]), int(walks[0](states, keys)[1][0].sum())
