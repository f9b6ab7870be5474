"""The learning rules of soft actor-critic (Haarnoja et al. 2018) and of TD3 (Fujimoto et al. 2018)."""

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jax.lax import stop_gradient

from ac_jax.core.policies import Softmax
from ac_jax.core.updates import Params, Scalar


def n_step_target(
    rewards: Array, kept: Array, discount: Scalar, terminated: Array, next_value: Scalar
) -> Array:
    """y = R₀ + … + γᵐ⁻¹ Rₘ₋₁ + γᵐ V(S′), over the m steps that are `kept`. Termination drops V(S′).

    For average reward, γ is 1 and each reward is R − R̄. No gradient flows through y.

    >>> float(n_step_target(jnp.array([1.0, 2.0]), jnp.array([True, True]), 0.5, False, 8.0))
    4.0
    """
    chex.assert_rank([rewards, next_value], [1, 0])
    target = jnp.where(terminated, 0.0, next_value)
    for step in reversed(range(len(rewards))):
        target = jnp.where(kept[step], rewards[step] + discount * target, target)
    return stop_gradient(target)


def soft_value(first: Scalar, second: Scalar, log_prob: Scalar, temperature: Scalar) -> Array:
    """min(Q₁, Q₂) − α ln π(A|S), for an action that is drawn afresh. The lesser critic curbs optimism."""
    chex.assert_rank([first, second, log_prob], 0)
    return jnp.minimum(first, second) - temperature * log_prob


def expected_soft_value(first: Array, second: Array, policy: Softmax, temperature: Scalar) -> Array:
    """Σ π(a|S) (min(Q₁, Q₂)(S, a) − α ln π(a|S)), for discrete actions (Christodoulou 2019)."""
    chex.assert_equal_shape([first, second, policy.preferences])
    return (policy.probabilities * jnp.minimum(first, second)).sum() + temperature * policy.entropy()


def temperature_direction(entropy: Scalar, target_entropy: Scalar) -> Array:
    """What ln α climbs along: too little entropy raises it."""
    return jnp.asarray(target_entropy - entropy)


def smoothed(action: Array, noise: Array, largest: Scalar) -> Array:
    """clip(a + clip(ε, −c, c), −1, 1): a target that a narrow peak of the critic cannot lift."""
    return jnp.clip(action + jnp.clip(noise, -largest, largest), -1.0, 1.0)


def followed(target: Params, params: Params, tau: Scalar) -> Params:
    """w̄ ← w̄ + τ (w − w̄).

    >>> followed(0.0, 1.0, tau=0.25)
    0.25
    """
    return jax.tree.map(lambda old, new: old + tau * (new - old), target, params)
