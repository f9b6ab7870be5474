"""The learning rules of Sutton & Barto, chapter 13.

Each rule comes as a gradient, for a trace to store, and as an objective that has the rule as its
gradient. A batch differentiates the mean objective, and so never holds one gradient per sample.
"""

from collections.abc import Callable
from typing import Any

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jax.lax import stop_gradient

from ac_jax.core.policies import Policy

Scalar = Array | float
Params = Any


def td_error(
    value: Scalar, reward: Scalar, discount: Scalar, next_value: Scalar, average_reward: Scalar = 0.0
) -> Array:
    """δ = R − R̄ + γ v(S′) − v(S). `discount` is γ, or 0 after termination.

    >>> float(td_error(value=1.0, reward=2.0, discount=0.5, next_value=4.0))
    3.0
    """
    chex.assert_rank([value, reward, discount, next_value], 0)
    return jnp.asarray(reward - average_reward + discount * next_value - value)


def actor_objective(policy: Policy, action: Array, signal: Scalar, entropy: Scalar = 0.0) -> Array:
    """Has the gradient `signal` ∇ln π(A|S) + `entropy` ∇H. The signal is δ, a return or an advantage."""
    chex.assert_rank(signal, 0)
    return stop_gradient(signal) * policy.log_prob(action) + stop_gradient(entropy) * policy.entropy()


def critic_objective(value: Scalar, error: Scalar) -> Array:
    """Has the semi-gradient `error` ∇v(S): nothing flows through the target."""
    chex.assert_rank([value, error], 0)
    return jnp.asarray(stop_gradient(error) * value)


def stretched(output: Array, knee: Scalar = 1.0) -> Array:
    """v = k sinh(y / k), with the gradient ∇y / cosh(y / k). So δ ∇v moves y by the relative error.

    Below the knee k, v is about y. Beyond it, a critic's output y spans values of any size with the same
    relative precision. The weight depends only on the state, so values are still the means of their targets.

    >>> round(float(stretched(jnp.arcsinh(1000.0))))
    1000
    """
    value = stop_gradient(knee * jnp.sinh(jnp.clip(output / knee, -30, 30)))
    return value + (output - stop_gradient(output)) * relative_weight(value, knee)


def relative_weight(value: Scalar, knee: Scalar = 1.0) -> Array:
    """1 / √(1 + (v / k)²), which turns an error of the value v into a relative one."""
    return stop_gradient(jax.lax.rsqrt(1 + (value / knee) ** 2))


def clipped_objective(ratio: Scalar, advantage: Scalar, clip: Scalar) -> Array:
    """min(ρ A, clip(ρ, 1 − ε, 1 + ε) A), with ρ = π / π_old (Schulman et al. 2017, eq. 7)."""
    chex.assert_rank([ratio, advantage], 0)
    advantage = stop_gradient(advantage)
    return jnp.minimum(ratio * advantage, jnp.clip(ratio, 1 - clip, 1 + clip) * advantage)


def probability_ratio(log_prob: Scalar, old_log_prob: Scalar, largest: Scalar = 3.0) -> Array:
    """ρ = π / π_old, which stops growing at `largest`: the dual clip of Ye et al. (2020).

    Where A < 0 `clipped_objective` leaves ρ unbounded, and under a narrow Gaussian one sample's gradient
    can then wreck the policy for good.
    """
    return jnp.exp(jnp.minimum(log_prob - old_log_prob, jnp.log(largest)))


def log_policy_gradient(
    policy: Callable[[Params, Any], Policy],
    params: Params,
    observation: Any,
    action: Array,
    entropy: Scalar = 0.0,
) -> Params:
    """∇ln π(A|S, θ) + `entropy` ∇H, where `policy(params, observation)` gives π(·|S, θ).

    >>> from ac_jax.core import Softmax
    >>> log_policy_gradient(lambda table, state: Softmax(table[state]), jnp.zeros((1, 2)), 0, 1).tolist()
    [[-0.5, 0.5]]
    """
    return jax.grad(lambda params: actor_objective(policy(params, observation), action, 1.0, entropy))(params)


def accumulate_trace(trace: Params, gradient: Params, decay: Scalar, weight: Scalar = 1.0) -> Params:
    """z ← `decay` z + `weight` ∇. `decay` is γλ, or 0 on an episode's first step."""
    return jax.tree.map(lambda z, g: decay * z + weight * g, trace, gradient)


def update_parameters(params: Params, direction: Params, step: Scalar = 1.0) -> Params:
    """θ ← θ + `step` · `direction`: the update of the actor and of the critic.

    The step is α δ. The direction is ∇ln π(A|S) for the actor, ∇v(S) for the critic, or their traces.

    >>> update_parameters({"w": 1.0}, {"w": 2.0}, step=0.25)
    {'w': 1.5}
    """
    return jax.tree.map(lambda weights, change: weights + step * change, params, direction)
