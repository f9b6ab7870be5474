"""SAC and TD3 beside Rejax's, on the same work: ReLU networks, and one update for each step."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

from benchmarks import contenders, harness

_WARMUP = 512  # Rejax's `fill_buffer`


@dataclasses.dataclass(frozen=True)
class Workload:
    """Both buffers have as many slots as the run has steps. Rejax's TD3 is fixed at 64 × 64."""

    method: str
    env: str
    batch: int
    steps: int
    seeds: int = 1
    hidden: tuple[int, ...] = (64, 64)
    envs: int = 1
    target: float = 2

    @property
    def name(self) -> str:
        shape = (
            f"{'×'.join(map(str, self.hidden))}, batch {self.batch}, {self.envs} env{'s' * (self.envs > 1)}"
        )
        return f"{self.method}, {self.env}, {shape}, {self.seeds} seed{'s' * (self.seeds > 1)}"

    def config(self) -> Any:
        """With ac_jax's metrics and normalisation on."""
        import ac_jax as ac

        algorithm = getattr(ac, self.method)(batch_size=self.batch, warmup_steps=_WARMUP, n_step=1)
        model = ac.MLP(self.hidden, "relu")
        return ac.Config(
            self.env, algorithm=algorithm, model=model, num_envs=self.envs, total_steps=self.steps
        )


WORKLOADS = (
    Workload("SAC", "Pendulum-v1", 256, 4096),
    Workload("TD3", "Pendulum-v1", 100, 8192),
    Workload("SAC", "Pendulum-v1", 256, 1024, seeds=16),
    Workload("TD3", "Pendulum-v1", 100, 1536, seeds=16),
    # Nothing was tuned for these.
    Workload("SAC", "Reacher-misc", 160, 2048, seeds=3, hidden=(96, 96), envs=4, target=1.7),
    Workload("SAC", "Acrobot-v1", 128, 4096, hidden=(128, 128), envs=2, target=1.7),
    Workload("TD3", "MountainCarContinuous-v0", 384, 4096, envs=8, target=1.7),
)


def compare(only: str, quick: bool) -> None:
    """One row for each workload."""
    harness.heading(
        "Workload", "Steps", "ac_jax, steps/s", "Rejax", "Ratio (range)", "Target", "Compile, s (Rejax)"
    )
    for work in harness.matching(WORKLOADS, only, quick):
        work = dataclasses.replace(work, steps=_WARMUP + 8) if quick else work
        racers = [functools.partial(contenders.ours, work.config, work.seeds), functools.partial(peer, work)]
        ours, theirs = harness.race(racers, rounds=1 if quick else 3)
        rates = (f"{work.steps * work.seeds / timing.median:,.0f}" for timing in (ours, theirs))
        compiles = f"{ours.compile:.1f} ({theirs.compile:.1f})"
        harness.row(
            work.name, f"{work.steps:,}", *rates, harness.ratio(ours, theirs), f"{work.target}×", compiles
        )


def peer(work: Workload) -> Callable:
    """Its updates for each step are its epochs over its environments."""
    relu = {"activation": "relu"}
    own = (
        {"hidden_layer_sizes": work.hidden}
        if work.method == "SAC"
        else {"actor_kwargs": relu, "critic_kwargs": dict(relu)}
    )
    shared = {
        "num_envs": work.envs,
        "num_epochs": work.envs,
        "batch_size": work.batch,
        "fill_buffer": _WARMUP,
    }
    agent = contenders.rejax_agent(work.method, work.env, work.steps, buffer_size=work.steps, **shared, **own)
    return contenders.trainer(agent, work.seeds)
