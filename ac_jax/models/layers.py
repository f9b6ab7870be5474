"""The flax layers that the neural models are made of."""

from collections.abc import Callable
from typing import Any, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from ac_jax.backend.tuning import matmul

Activation = Literal["tanh", "relu", "leaky_relu", "swish", "gelu", "elu"]


class Dense(nn.Module):
    """An affine layer. Weights start uniform, with variance gain² / inputs; a share of them at 0."""

    features: int
    gain: float = 1.0
    sparsity: Any = None

    @nn.compact
    def __call__(self, inputs: Array) -> Array:
        kernel = self.param("kernel", self._draw, (inputs.shape[-1], self.features))
        return matmul(inputs, kernel) + self.param("bias", nn.initializers.zeros, (self.features,))

    def _draw(self, key: Array, shape: tuple[int, int]) -> Array:
        # Not orthogonal: its QR decomposition is slow to compile, and can deadlock under vmap.
        kernel = jax.random.uniform(key, shape, minval=-1.0) * self.gain * (3 / shape[0]) ** 0.5
        if self.sparsity is None:
            return kernel
        luck = jax.random.uniform(jax.random.fold_in(key, 1), shape)
        kept = (luck >= self.sparsity) | (luck == luck.max(axis=0))  # every unit keeps an input
        return jnp.where(kept, kernel / 3**0.5, 0.0)


def activate(inputs: Array, activation: Activation, layer_norm: bool, units: int | None = -1) -> Array:
    """The nonlinearity, after normalising over the `units` axis, or all, with no learned scale or shift."""
    if layer_norm:
        centred = inputs - inputs.mean(units, keepdims=True)
        inputs = centred * jax.lax.rsqrt((centred**2).mean(units, keepdims=True) + 1e-5)
    function: Callable[[Array], Array] = getattr(nn, activation)
    return function(inputs)


def patches(grid: Array, size: int) -> Array:
    """Every size × size window of a grid, flattened: a convolution is then one matrix product."""
    height, width = grid.shape[0] - size + 1, grid.shape[1] - size + 1
    shifts = [(row, column) for row in range(size) for column in range(size)]
    return jnp.concatenate([grid[r : r + height, c : c + width] for r, c in shifts], axis=-1)


def gru(inputs: Array, memory: Array, cleared: Array, ended: Array | None) -> Array:
    """A gated recurrent unit (Cho et al. 2014): its next memory. Call it inside a compact module.

    With `ended`, it runs along the inputs' first axis, and each ending leaves the memory `cleared`.
    """
    from_inputs = Dense(3 * memory.size, name="gru_inputs")(inputs)
    from_memory = Dense(3 * memory.size, name="gru_memory")

    if ended is None:
        return _gated(memory, from_inputs, from_memory(memory))

    def advance(memory: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
        memory = _gated(memory, now[0], from_memory(memory))
        return jnp.where(now[1], cleared, memory), memory

    return jax.lax.scan(advance, memory, (from_inputs, ended))[1]


def _gated(memory: Array, from_inputs: Array, from_memory: Array) -> Array:
    new, old = jnp.split(from_inputs, 3), jnp.split(from_memory, 3)
    reset, keep = nn.sigmoid(new[0] + old[0]), nn.sigmoid(new[1] + old[1])
    return keep * memory + (1 - keep) * nn.tanh(new[2] + reset * old[2])
