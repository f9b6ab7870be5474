"""What a reader of a sweep's ranking must be told."""

import collections
from collections.abc import Iterator, Sequence

import jax
import numpy as np

from ac_jax.sweeps.grid import Setting
from ac_jax.sweeps.labels import labelled
from ac_jax.sweeps.outcomes import Outcomes
from ac_jax.training import evaluation


def never_read(settings: Sequence[Setting], outcomes: Outcomes) -> dict[str, str]:
    """A sentence for each swept field that no run would read. It is known before the training."""
    paths, unread = swept(settings), []
    for plan in (outcomes.plans[group[0]] for group in outcomes.groups):
        names = {f"algorithm.{name}" for name in plan.algorithm.unread_fields}
        names |= {"model.initial_std"} if plan.environment.actions.discrete else set()
        if any(path.startswith("env_params.") for path in paths):
            names |= {f"env_params.{name}" for name in plan.environment.unread_params()}
        unread.append(names)
    return {
        path: f"{path} has no effect: it is never read"
        for path in paths
        if all(path in names for names in unread)
    }


def without_effect(settings: Sequence[Setting], outcomes: Outcomes) -> list[str]:
    """As `never_read`, and each field whose values all gave the very same runs."""
    rows, sentences = labelled(settings), never_read(settings, outcomes)
    for path in swept(settings):
        alike = collections.defaultdict(list)
        for row, outcome in zip(rows, outcomes.of_setting, strict=True):
            alike[tuple(label for other, label in row.items() if other != path)].append(outcome)
        pairs = [(first, other) for first, *others in alike.values() for other in others]
        if pairs and all(
            _identical(*(jax.tree.leaves((x.history, x.agent.params)) for x in pair)) for pair in pairs
        ):
            sentences.setdefault(path, f"{path} had no effect: its values gave identical runs")
    return list(sentences.values())


def failed_evaluations(causes: np.ndarray, outcomes: Outcomes) -> Iterator[str]:
    """A sentence for each reason why runs that trained well have no evaluated return."""
    for cause in np.unique(causes[causes != 0]).tolist():
        settings = np.flatnonzero((causes == cause).any(axis=1)).tolist()
        reason = evaluation.describe(cause, outcomes.plans[settings[0]].environment)
        yield f"{(causes == cause).sum()} runs in settings {settings} score -inf: in evaluation, {reason}"


def swept(settings: Sequence[Setting]) -> list[str]:
    """The fields that take more than one value."""
    return [path for path in settings[0] if len({repr(setting[path]) for setting in settings}) > 1]


def _identical(first: list[np.ndarray], second: list[np.ndarray]) -> bool:
    return (
        len(first) == len(second)
        and bool(np.isfinite(first[0]).all())
        and all(np.array_equal(a, b, equal_nan=True) for a, b in zip(first, second, strict=True))
    )
