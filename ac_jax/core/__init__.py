"""The mathematics, as pure functions of one sample. Batch them with `jax.vmap`."""

from ac_jax.core import replay
from ac_jax.core.off_policy import (
    expected_soft_value,
    followed,
    n_step_target,
    smoothed,
    soft_value,
    temperature_direction,
)
from ac_jax.core.policies import Deterministic, Gaussian, Policy, Softmax, Squashed
from ac_jax.core.returns import advantages, lambda_returns
from ac_jax.core.statistics import RunningMoments
from ac_jax.core.stream import stream
from ac_jax.core.updates import (
    accumulate_trace,
    actor_objective,
    clipped_objective,
    critic_objective,
    log_policy_gradient,
    probability_ratio,
    relative_weight,
    stretched,
    td_error,
    update_parameters,
)

__all__ = [
    "Deterministic",
    "Gaussian",
    "Policy",
    "RunningMoments",
    "Softmax",
    "Squashed",
    "accumulate_trace",
    "actor_objective",
    "advantages",
    "clipped_objective",
    "critic_objective",
    "expected_soft_value",
    "followed",
    "lambda_returns",
    "log_policy_gradient",
    "n_step_target",
    "probability_ratio",
    "relative_weight",
    "replay",
    "smoothed",
    "soft_value",
    "stream",
    "stretched",
    "td_error",
    "temperature_direction",
    "update_parameters",
]
