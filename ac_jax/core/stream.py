"""The bounded step rule of streaming actor-critic."""

from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp

from ac_jax.core.updates import Params, Scalar

if TYPE_CHECKING:
    import optax


class StreamState(NamedTuple):
    """The largest recent gradient of each weight."""

    peak: Params


def stream(step: Scalar, decay: float = 0.99995, epsilon: float = 1e-8) -> "optax.GradientTransformation":
    """m ← max(`decay` m, |g|), then w ← w − `step` g / (m + ε): no weight moves by more than `step`.

    From the 2026 revision of Elsayed et al., "Streaming Deep Reinforcement Learning Finally Works".
    """
    import optax  # only here, so that a stored agent opens without it

    def init(params: Params) -> StreamState:
        return StreamState(jax.tree.map(jnp.zeros_like, params))

    def update(gradient: Params, state: Any, params: Params = None) -> tuple[Params, StreamState]:
        peak = jax.tree.map(lambda m, g: jnp.maximum(decay * m, jnp.abs(g)), state.peak, gradient)
        return jax.tree.map(lambda m, g: -step * g / (m + epsilon), peak, gradient), StreamState(peak)

    return optax.GradientTransformation(init, update)
