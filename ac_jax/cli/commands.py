"""What each command does."""

import math
import statistics
import time
from argparse import Namespace
from typing import Any

import jax
import numpy as np

import ac_jax as ac
from ac_jax.cli.configuring import config_from, environment, key_from, stored_task
from ac_jax.cli.output import check_picture_name, say, write_figure
from ac_jax.errors import ConfigError, folded
from ac_jax.settings import Count, validated
from ac_jax.storage import files
from ac_jax.storage.config_files import as_toml
from ac_jax.storage.tables import explicit, to_table

_RUN_OPTIONS = ("directory", "checkpoint_seconds", "evaluate_every", "stop_at", "keep")


def train(options: Namespace) -> None:
    """Train, evaluate, and say how fast it went."""
    config, key = config_from(options), key_from(options.seed)
    validated("episodes", Count, options.episodes)
    start = ac.load_agent(options.start, env=config.env) if options.start else None
    latest: dict[str, Any] = {"steps_per_second": None}
    result = ac.train(
        config,
        key,
        start=start,
        progress=False if options.json else None,
        callback=[latest.update, *([ac.TensorBoard(options.tensorboard)] if options.tensorboard else [])],
        **{name: getattr(options, name) for name in _RUN_OPTIONS},
    )
    steps, rate = int(result.metrics["steps"][-1]), latest["steps_per_second"]
    speed = (
        "the run had already finished" if rate is None else f"{rate:,.0f} steps per second, compilation apart"
    )
    trained = f"trained {steps:,} steps with num_envs={config.num_envs}: {speed}"
    facts, text = _evaluation(config, result.agent, key, options.episodes, greedy=False)
    facts |= {"steps": steps, "steps_per_second": rate, "diagnosis": result.diagnose()}
    say(options, facts, "\n".join([trained, text, *facts["diagnosis"]]))


def evaluate(options: Namespace) -> None:
    """Score a saved agent."""
    config = stored_task(options.directory, options.env)
    agent = ac.load_agent(options.directory, env=config.env)
    say(options, *_evaluation(config, agent, key_from(options.seed), options.episodes, options.greedy))


def bench(options: Namespace) -> None:
    """Time whole calls of `train` or `sweep`."""
    config, key = config_from(options), key_from(options.seed)
    seconds = []
    for _ in range(1 + validated("repeats", Count, options.repeats)):
        began = time.perf_counter()
        done = ac.train(config, key) if options.seeds == 1 else ac.sweep(config, key, seeds=options.seeds)
        seconds.append(time.perf_counter() - began)
    steps, median = int(done.metrics["steps"][..., -1].sum()), statistics.median(seconds[1:])
    devices, extra = f"{jax.device_count()} × {jax.devices()[0].device_kind}", max(seconds[0] - median, 0.0)
    facts = {
        "steps": steps,
        "seconds": seconds[1:],
        "steps_per_second": steps / median,
        "compile_seconds": extra,
    }
    text = f"{steps / median:,.0f} steps per second on {devices} ({steps:,} steps in {median:.3g} s)"
    say(options, {**facts, "devices": devices}, f"{text}\nthe first call took {extra:.1f} s longer")


def plot(options: Namespace) -> None:
    """Draw a saved run or sweep."""
    from ac_jax.sweeps.directory import MANIFEST

    directory, env = files.located(options.directory), options.env and environment(options.env)
    is_sweep, kind = (directory / MANIFEST).exists(), options.kind
    output = options.output or str(directory / f"{kind or 'plot'}.{'gif' if kind == 'episode' else 'png'}")
    if kind != "episode":
        check_picture_name(output)
    if is_sweep:
        write_figure(output, ac.load_study(directory, env=env).plot(kind, metric=options.metric))
    elif kind == "episode":
        result = ac.load(directory, env=env)
        ac.pictures.episode_gif(output, result.config, result.agent, key_from(options.seed))
    elif kind == "maps":
        result = ac.load(directory, env=env)
        write_figure(output, ac.pictures.maps(result.config, result.agent))
    elif kind == "diagnostics":
        write_figure(output, ac.pictures.diagnostics(ac.load(directory, env=env)))
    elif kind in (None, "curves"):
        write_figure(output, ac.pictures.learning_curve(ac.load(directory, env=env), options.metric))
    else:
        raise ConfigError(f"--kind {kind} needs a sweep, and {directory} holds none")
    say(options, {"output": output}, f"wrote {output}")


def presets(options: Namespace) -> None:
    """List the presets, or print one."""
    if options.name:
        config = ac.preset(options.env, options.name)
        return say(options, to_table(explicit(config)), as_toml(config).rstrip())
    names: dict[str, list[str]] = {}
    for env, name in ac.presets():
        if options.env is None or folded(env) == folded(options.env):
            names.setdefault(env, []).append(name)
    if not names:
        ac.preset(options.env)  # raises, naming the presets that there are
    return say(options, names, "\n".join(f"{env:26}{', '.join(known)}" for env, known in names.items()))


def _evaluation(config: Any, agent: Any, key: Any, episodes: int, greedy: bool) -> tuple[dict[str, Any], str]:
    returns, lengths = map(np.asarray, ac.evaluate(config, agent, key, episodes, greedy=greedy))
    mean, error = (
        float(returns.mean()),
        float(returns.std(ddof=1) / math.sqrt(episodes)) if episodes > 1 else math.nan,
    )
    what = "reward per step" if config.plan().environment.time_limit == "none" else "return"
    facts = {
        "return": mean,
        "standard_error": error,
        "episodes": episodes,
        "episode_length": float(lengths.mean()),
    }
    return (
        facts,
        f"evaluated {what}: {mean:.4g} ± {error:.2g} (mean and standard error of {episodes} episodes)",
    )
