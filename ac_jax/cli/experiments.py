"""The commands that train many runs. Whatever fails after the training, its outcome is still printed."""

from argparse import Namespace
from typing import Any

import ac_jax as ac
from ac_jax.cli.configuring import (
    config_from,
    environment,
    grid_from,
    key_from,
    methods_from,
    references_from,
)
from ac_jax.cli.output import check_picture_name, say, write_figure
from ac_jax.errors import ConfigError
from ac_jax.settings import Count, Whole, validated
from ac_jax.storage import files
from ac_jax.storage.tables import explicit, to_table


def sweep(options: Namespace) -> None:
    """Train a grid, and print its summary."""
    config, fresh_seeds = config_from(options), validated("rescore", Count | None, options.rescore)
    grid, arguments = grid_from(options), _arguments(options, "seeds", "samples", "score", "last")
    if fresh_seeds and grid.keys() & {"env", "time_limit"}:
        raise ConfigError("--rescore needs one winner, and returns of different tasks do not compare")
    study = ac.sweep(config, grid=grid, **arguments)
    summary = study.summary()
    facts, text = _facts(summary) | {"best": None}, repr(summary)
    try:
        _write(options, study)
        if sum(row.rank == 1 for row in summary) == 1:  # each task has its own winner
            facts["best"] = to_table(explicit(study.best()))
        if fresh_seeds:
            fresh = study.rescore_best(fresh_seeds)
            facts["rescored"] = fresh._asdict()
            text += f"\nthe best setting on {fresh_seeds} fresh seeds: {fresh:.4g}"
    finally:
        say(options, facts, text)


def search(options: Namespace) -> None:
    """Tune a config, and report the winner on fresh seeds."""
    config, fresh_seeds = config_from(options), validated("rescore", Whole, options.rescore)
    if options.save:
        if options.method == "population":
            raise ConfigError(
                "a population finds a schedule, which no config holds: drop --save, and use --json"
            )
        files.require_writable(options.save)
    arguments = _arguments(options, "budget", "method", "score", "last")
    found = ac.search(config, space=grid_from(options), **arguments)
    summary = found.summary(0)
    facts: dict[str, Any] = {"steps": found.steps, "diverged": found.diverged}
    try:
        facts["schedule"] = [{"step": step, "setting": setting} for step, setting in found.schedule]
        if options.method != "population":
            facts["best"] = to_table(explicit(found.best()))
        if options.save:
            ac.save_config(options.save, found.best())
        _write(options, found)
        if fresh_seeds:
            summary, facts["rescored"] = found.summary(fresh_seeds), found.rescore_best(fresh_seeds)._asdict()
    finally:
        say(options, facts | _facts(summary), repr(summary))


def compare(options: Namespace) -> None:
    """Compare methods over tasks."""
    envs = {text: environment(text) for text in options.envs}
    arguments = _arguments(options, "seeds", "total_steps", "episodes")
    methods, references = methods_from(options.method), references_from(options.reference, envs)
    comparison = ac.compare(methods, list(envs.values()), references=references, **arguments)
    summary = comparison.summary()
    try:
        _write(options, comparison, options.kind)
    finally:
        say(
            options,
            _facts(summary) | {"envs": comparison.envs, "scores": comparison.scores.tolist()},
            repr(summary),
        )


def _arguments(options: Namespace, *names: str) -> dict[str, Any]:
    """These options and the shared ones, as keywords, once it is clear that the outputs can be written."""
    if options.plot:
        check_picture_name(options.plot)
    for output in filter(None, (options.csv, options.plot)):
        files.require_writable(output)
    shared = {"key": key_from(options.seed), "progress": False if options.json else None}
    return shared | {name: getattr(options, name) for name in (*names, "directory")}


def _facts(summary: Any) -> dict[str, Any]:
    return {"summary": [row._asdict() for row in summary], "notes": summary.notes}


def _write(options: Namespace, outcome: Any, *kind: str) -> None:
    if options.csv:
        outcome.to_csv(options.csv)
    if options.plot:
        write_figure(options.plot, outcome.plot(*kind))
