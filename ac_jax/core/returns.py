"""Multi-step targets along one trajectory."""

import chex
import jax
import jax.numpy as jnp
from jax import Array

from ac_jax.core.updates import td_error


def advantages(errors: Array, decays: Array) -> Array:
    """Aₜ = δₜ + decayₜ Aₜ₊₁ (GAE, Schulman et al. 2016). A decay is γλ, or 0 where an episode ends.

    With rewards for errors and λ = 1, these are the returns Gₜ.

    >>> advantages(jnp.ones(3), jnp.array([0.5, 0.0, 0.5])).tolist()
    [1.5, 1.0, 1.0]
    """
    chex.assert_rank([errors, decays], 1)

    def back_up(later: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
        error, decay = step
        advantage = error + decay * later
        return advantage, advantage

    return jax.lax.scan(
        back_up, jnp.zeros((), jnp.result_type(errors, decays)), (errors, decays), reverse=True
    )[1]


def lambda_returns(
    values: Array, rewards: Array, discounts: Array, next_values: Array, lambdas: Array | float
) -> Array:
    """Gₜ = Rₜ + γₜ ((1 − λₜ) v(S′ₜ) + λₜ Gₜ₊₁), bootstrapped after the last step.

    `discounts` is 0 after termination. `lambdas` is λ, or an array with 0 at each time limit.
    """
    errors = jax.vmap(td_error)(values, rewards, discounts, next_values)
    return values + advantages(errors, discounts * lambdas)
