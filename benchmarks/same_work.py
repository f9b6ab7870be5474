"""ac_jax beside Rejax, on the same work."""

import dataclasses
import functools
import itertools
import random
import statistics
from collections.abc import Callable, Sequence

from benchmarks import contenders, harness
from benchmarks.contenders import Workload

CARTPOLE = "CartPole-v1"
WORKLOADS = (
    Workload("One-step, CartPole", CARTPOLE, 4096, 1, 1, 1, updates=1000, target=2.5),
    Workload("A2C, CartPole", CARTPOLE, 4096, 8, 1, 1, updates=120, target=2.5),
    Workload("PPO, CartPole, wide", CARTPOLE, 2048, 32, 4, 32, updates=16, target=2.5),
    Workload("PPO, CartPole, 32 seeds", CARTPOLE, 4, 128, 4, 4, updates=80, seeds=32, target=2.3),
    Workload("PPO, CartPole, one small run", CARTPOLE, 4, 128, 4, 4, updates=800, target=2),
    Workload("PPO, Pendulum", "Pendulum-v1", 100, 100, 10, 10, updates=40, target=2.5),
    Workload("PPO, Breakout-MinAtar, flattened", "Breakout-MinAtar", 64, 128, 4, 8, updates=30, target=1.8),
)
ONE_ENVIRONMENT = (
    Workload("One-step, CartPole", CARTPOLE, 1, 1, 1, 1, updates=50_000, target=2.5),
    Workload("One-step, Acrobot, 48×48×48", "Acrobot-v1", 1, 1, 1, 1, 40_000, hidden=(48, 48, 48), target=2),
)
_OTHER_ENVIRONMENTS = [
    "Acrobot-v1",
    "MountainCar-v0",
    "MountainCarContinuous-v0",
    "Asterix-MinAtar",
    "SpaceInvaders-MinAtar",
    "Freeway-MinAtar",
    "Catch-bsuite",
    "Reacher-misc",
]


def drawn_at_random(seed: int) -> list[Workload]:
    """Six workloads that nothing was tuned for."""
    draw = random.Random(seed)
    workloads = []
    for env in draw.sample(_OTHER_ENVIRONMENTS, 6):
        seeds = draw.choice([1, 1, 3, 7])
        envs = draw.randrange(20, 1500) if seeds == 1 else draw.randrange(5, 100)
        rollout, epochs, minibatches = draw.choice([(1, 1, 1), (5, 1, 1), (16, 2, 4), (32, 4, 8)])
        hidden = (draw.choice([32, 48, 96, 128, 256]),) * draw.choice([1, 2, 3])
        cost = envs * rollout * seeds * epochs * (sum(hidden) + 300 * ("MinAtar" in env)) * (hidden[0] + 50)
        name = f"{env}, {'×'.join(map(str, hidden))}, {seeds} seed{'s' * (seeds > 1)}"
        workloads.append(
            Workload(name, env, envs, rollout, epochs, minibatches, max(int(4e10 / cost), 2), seeds, hidden)
        )
    return workloads


def compare(workloads: Sequence[Workload], only: str, quick: bool) -> None:
    """One row for each workload, and the geometric mean of the ratios."""
    workloads = harness.matching(workloads, only, quick)
    with harness.worker(all_cores=True) as call:
        ceiling = call(_matrix_product_rate)
        flops = [call(_flops_per_step, work) for work in workloads]
    harness.heading(
        *("Workload", "Envs × steps, epochs, minibatches", "ac_jax", "Rejax", "Ratio (range)", "Target"),
        *("Without use_all_cores", "Share of ceiling", "Compile, s (Rejax)"),
    )
    ratios = []
    for work, cost in zip(workloads, flops, strict=True):
        work = dataclasses.replace(work, updates=2) if quick else work
        ours = functools.partial(contenders.ours, work.config, work.seeds)
        racers = [ours, functools.partial(contenders.peer, work), functools.partial(ours, all_cores=False)]
        fast, peer, plain = harness.race(racers, rounds=1 if quick else 5)
        ratios.append(peer.median / fast.median)
        steps = work.steps * work.seeds
        harness.row(
            work.name,
            f"{work.envs} × {work.rollout}, {work.epochs}, {work.minibatches}",
            harness.rate(steps, fast.median),
            harness.rate(steps, peer.median),
            harness.ratio(fast, peer),
            f"{work.target}×" if work.target else "",
            f"{peer.median / plain.median:.2f}×",
            f"{steps * cost / fast.median / ceiling:.0%}",
            f"{fast.compile:.1f} ({peer.compile:.1f})",
        )
    print(f"\nGeometric mean {statistics.geometric_mean(ratios):.2f}×; ceiling {ceiling / 1e9:.0f} GFLOP/s")


def _flops_per_step(work: Workload) -> int:
    """Matrix products only: one forward pass of each network, then a forward and a backward each epoch."""
    plan = work.config().plan()
    inputs, outputs = plan.environment.observations.size, plan.shapes.agent.actions.head.outputs
    body = sum(a * b for a, b in itertools.pairwise((inputs, *work.hidden)))
    forward = 2 * (2 * body + work.hidden[-1] * (outputs + 1))
    unneeded = 2 * 2 * inputs * work.hidden[0]  # no gradient flows to the observation
    return forward + work.epochs * (3 * forward - unneeded)


def _matrix_product_rate() -> float:
    """FLOP/s of float32 products that stay in cache, on all devices at once."""
    import jax
    import jax.numpy as jnp

    rows, side, repeats = (256, 64, 20_000) if jax.default_backend() == "cpu" else (8192, 8192, 10)

    def contender() -> Callable:
        weights = jnp.eye(side)
        chain = jax.jit(lambda x, w: jax.lax.fori_loop(0, repeats, lambda _, x: x @ w @ w, x))
        inputs = [jax.device_put((jnp.ones((rows, side)), weights), device) for device in jax.devices()]
        return lambda _: jax.block_until_ready([chain(*pair) for pair in inputs])

    return jax.device_count() * repeats * 4 * rows * side**2 / min(harness.alone(contender, rounds=3).seconds)
