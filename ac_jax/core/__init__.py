"""The mathematics, as pure functions of one sample. Batch them with `jax.vmap`."""

from ac_jax.core.policies import Gaussian, Policy, Softmax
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
    "Gaussian",
    "Policy",
    "RunningMoments",
    "Softmax",
    "accumulate_trace",
    "actor_objective",
    "advantages",
    "clipped_objective",
    "critic_objective",
    "lambda_returns",
    "log_policy_gradient",
    "probability_ratio",
    "relative_weight",
    "stream",
    "stretched",
    "td_error",
    "update_parameters",
]
