"""The migration from formats 1 and 2: what they left unsaid, and the defaults of their day."""

from typing import Any

import numpy as np

from ac_jax.algorithms import A2C, PPO, ActorCritic
from ac_jax.storage.plain import DEFAULT, Table
from ac_jax.training import defaults
from ac_jax.training.config import Config
from ac_jax.training.plan import TOTALS

_SWITCHED_OFF = {"stagger": False, "hold_noise": False}
_NO_EXTRAS = {"actor_warmup": 0.0, "exploration": 0.0}
# For each field that has been added, the value that gives what a run did without it.
IMPLIED: dict[str, Any] = {
    **_SWITCHED_OFF,
    **dict.fromkeys(("env_options", "critic_model", "algorithm.target_kl", "algorithm.slow_critic"), DEFAULT),
    **{f"algorithm.{name}": value for name, value in _NO_EXTRAS.items()},
    "record": [],
    "model.shared": False,
}
_FIELDS = {"env", "env_params", "time_limit", "algorithm", "model", "normalize_observations"}
_FIELDS |= {"scale_rewards", "num_envs", "total_steps", "log_points"}
# Of each method: the step sizes of a network under Adam, and the fields whose own defaults have changed.
_METHODS: dict[type, tuple[dict[str, float], dict[str, float]]] = {
    ActorCritic: ({"actor_step": 6e-4, "critic_step": 3e-3}, {}),
    A2C: ({"actor_step": 4e-3, "critic_step": 1e-2}, {"gae_lambda": 0.85}),
    PPO: ({"actor_step": 1e-3, "critic_step": 5e-3}, {}),
}
_TOTALS = 10


def completed(table: Table) -> Table:
    """A stored config is known by having every field of its day, and none that came later."""
    if (
        table.keys() != _FIELDS
        or not isinstance(table["algorithm"], dict)
        or "anneal" not in table["algorithm"]
    ):
        return table
    return table | _SWITCHED_OFF | {"algorithm": _NO_EXTRAS | table["algorithm"]}


def as_begun(config: Config, format: int, stored: Table) -> Config:
    """The config with the defaults of an earlier format, for a run that began with this stored table."""
    if format > 2:
        return config
    if config.model is None:
        config = config.replace(model=defaults.network_for(config.plan().environment, sharp=False))
    plan, method = config.plan(), config.algorithm
    steps, fields = next((row for kind, row in _METHODS.items() if isinstance(method, kind)), ({}, {}))
    if not plan.model.neural or method.optimizer == "stream":
        steps = {}
    method = method.filled(gamma=0.99, center_rewards=False, **_NO_EXTRAS, **steps)
    unset = (name for name in fields if name not in method.changes())
    method = method.replace(
        **{name: fields[name] for name in unset if stored["algorithm"].get(name) == fields[name]}
    )
    raw = not plan.model.neural and (format == 1 or defaults.by_the_book(plan.model, method))
    unnormalized = {"normalize_observations": False} if raw else {}
    return config.replace(algorithm=method).filled(scale_rewards=not raw, **unnormalized, **_SWITCHED_OFF)


def widened(totals: np.ndarray) -> np.ndarray:
    """With the columns that have been added. They are NaN in the windows that had begun without them."""
    if totals.shape[-1] > _TOTALS:
        return totals
    begun = totals[..., :1, :1] > 0
    added = np.broadcast_to(np.where(begun, np.nan, 0.0), (*totals.shape[:-1], TOTALS - _TOTALS))
    return np.concatenate([totals, added], axis=-1, dtype=np.float32)
