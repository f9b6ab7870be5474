"""Every preset's return on fresh seeds, beside the untuned defaults and the published figures.

Finished runs are kept under output/returns, so it goes on where it stopped.
"""

import hashlib
import json
import math
import re
import time
from typing import Any

from benchmarks import harness

# What a preset should reach, and the published (gymnax's baselines, unless named) or best possible return.
REFERENCE = {
    "CartPole-v1": (495, "500"),
    "Acrobot-v1": (-80, "−80"),
    "MountainCar-v0": (-115, "−118"),
    "Pendulum-v1": (-160, "about −200 (PPO)"),
    "MountainCarContinuous-v0": (92, "92"),
    "Asterix-MinAtar": (30, "15; PQN 71"),
    "Breakout-MinAtar": (45, "28; PureJaxRL 40 to 43"),
    "Freeway-MinAtar": (60, "58"),
    "SpaceInvaders-MinAtar": (170, "131; PureJaxRL 168"),
    "Catch-bsuite": (0.95, "best 1"),
    "UmbrellaChain-bsuite": (0.95, "best 1"),
    "MemoryChain-bsuite": (0.95, "best 1"),
    "DeepSea-bsuite": (0.9, "0; best 0.99"),
    "DiscountingChain-bsuite": (1.09, "best 1.1"),
    "FrozenLake-misc": (0.70, "best 0.744"),
    "BernoulliBandit-misc": (86, "best 89.4"),
    "MetaMaze-misc": (32, "32"),
    "PointRobot-misc": (10, "10"),
    "AccessControl-v0": (2.70, "best 2.748"),
    "ShortCorridor-v0": (-12.5, "best −11.66"),
    "brax/hopper": (None, ""),
    "brax/ant": (None, ""),
    "playground/CartpoleBalance": (950, "best 1,000"),
    "jumanji/Knapsack-v1": (19, "random 13.5; greedy 20.05"),
    "craftax/Craftax-Classic-Symbolic-v1": (None, "DreamerV3 11.7 achievements of 22, after 1M"),
    "navix/Navix-DoorKey-5x5-v0": (0.95, "best 1"),
    "gymnasium/Hopper-v5": (2200, "on v4, SAC 1,103 and CrossQ 2,764 after 100k"),
}
_METHODS = ("actor_critic", "ppo", "a2c", "stream", "reinforce", "sac")  # each keeps one colour
_LUCKY = ("UmbrellaChain-bsuite", "FrozenLake-misc", "BernoulliBandit-misc")  # these get more episodes
_REPORTING_SEED = 90_210  # never used for tuning


def table(only: str, quick: bool) -> None:
    """One row for each preset."""
    harness.heading(
        "Task",
        "Preset",
        "Return (95% interval)",
        "Seeds",
        "Steps",
        "Seconds",
        "Goal",
        "Defaults",
        "Published",
    )
    with harness.worker(all_cores=True) as call:
        for env, names in call(_presets, "Catch" if quick else only).items():
            goal, published = REFERENCE.get(env, (None, ""))
            defaults = "" if "/" in env else f"{call(_measure, env, None, quick)['value']:.4g}"
            for name in names:
                row = call(_measure, env, name, quick)
                verdict = "" if goal is None else f"{goal:g} {'met' if row['value'] >= goal else 'missed'}"
                interval = f"{row['value']:.4g} ({row['low']:.4g} to {row['high']:.4g})"
                costs = row["seeds"], f"{row['steps'] / 1e3:,.0f}k", f"{row['seconds']:.1f}"
                harness.row(env, name, interval, *costs, verdict, defaults, published)
        call(_draw, "Catch" if quick else only, quick)


def classic(quick: bool) -> None:
    """The untuned on-policy methods over the classic control tasks, through `compare`."""
    with harness.worker(all_cores=True) as call:
        print(call(_compared, quick))


def _compared(quick: bool) -> str:
    import jax

    import ac_jax as ac

    methods = {kind.__name__: kind() for kind in (ac.ActorCritic, ac.A2C, ac.PPO)}
    envs, steps = list(REFERENCE)[: 1 if quick else 5], 20_000 if quick else 500_000
    table = ac.compare(
        methods, envs, jax.random.key(_REPORTING_SEED), seeds=2 if quick else 10, total_steps=steps
    )
    table.plot("profiles").savefig(harness.OUTPUT / "profiles.png", dpi=110)
    return repr(table.summary())


def _presets(only: str) -> dict[str, list[str]]:
    import ac_jax as ac

    envs = [env for env in dict.fromkeys([*REFERENCE, *dict(ac.presets())]) if re.search(only, env)]
    names = {env: [name for other, name in ac.presets() if other == env and name != "quick"] for env in envs}
    return {env: names[env] for env in envs if names[env]}


def _measure(env: str, name: str | None, quick: bool) -> dict[str, Any]:
    """The interquartile mean of `evaluate`. Seconds are the sweep's, compilation included, over its seeds."""
    import jax

    import ac_jax as ac
    from ac_jax.storage.config_files import as_toml
    from ac_jax.sweeps.statistics import estimate

    config, grid_game = ac.preset(env, name) if name else ac.Config(env), "MinAtar" in env
    seeds = 2 if quick or (grid_game and not name) else 3 if grid_game else 16 if name else 4
    seeds = 3 if name == "sac" else 2 if "/" in env else seeds
    config = config.replace(total_steps=50_000) if quick else config
    digest = hashlib.sha256(f"{as_toml(config)}{seeds}".encode()).hexdigest()[:8]
    directory = harness.OUTPUT / "returns" / f"{env.replace('/', '-')}-{name or 'defaults'}-{digest}"
    if not (record := directory / "row.json").exists():
        began = time.perf_counter()
        study = ac.sweep(config, jax.random.key(_REPORTING_SEED), seeds=seeds, directory=directory)
        seconds = (time.perf_counter() - began) / seeds
        episodes = 16 if config.plan().environment.time_limit == "none" else 4096 if env in _LUCKY else 256
        episodes = 32 if env.startswith(("brax", "playground", "craftax", "gymnasium")) else episodes
        facts = {"seeds": seeds, "steps": config.total_steps, "seconds": seconds, "directory": directory.name}
        record.write_text(json.dumps(estimate(study.scores(episodes=episodes)[0])._asdict() | facts))
    return json.loads(record.read_text())


def _draw(only: str, quick: bool) -> None:
    import ac_jax as ac
    from ac_jax.pictures import figures
    from ac_jax.pictures.studies import draw_curve

    presets = _presets(only)
    columns = min(len(presets), 4)
    figure, panels = figures.new_figure(columns, math.ceil(len(presets) / columns), size=(3.4, 2.5))
    for axes, (env, names) in zip(panels, presets.items(), strict=False):
        for name in names:
            study = ac.load_study(harness.OUTPUT / "returns" / _measure(env, name, quick)["directory"])
            metric = figures.chosen_metric(study.metrics, None)
            axes.set_prop_cycle(color=[figures.COLOURS[_METHODS.index(name)]])
            draw_curve(axes, study.metrics["steps"][0], study.metrics[metric][0], study.diverged[0], name)
        figures.label_curve_axes(axes, metric)
        axes.set_title(env, fontsize="medium")
        axes.legend(frameon=False, fontsize="small")
    for axes in panels[len(presets) :]:
        axes.set_visible(False)
    figure.savefig(harness.OUTPUT / "returns.png", dpi=90)
