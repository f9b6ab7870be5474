"""The distributions of `core`, with the same formulas in kernels that suit a CPU."""

from typing import Any

import jax
from jax import Array

from ac_jax import core
from ac_jax.backend import tuning
from ac_jax.backend.hardware import PLAIN


@jax.custom_jvp
def _softmax(scores: Array) -> tuple[Array, Array]:
    # A maximum is slow when it is fused with the bias before it.
    return tuning.exponentials_once(core.Softmax._normalized)(tuning.fence(scores))


@_softmax.defjvp
def _softmax_change(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Any, Any]:
    """∇ln p(a) = ∇h(a) − Σ p(b) ∇h(b), and ∇p = p ∇ln p: fewer kernels than differentiating each line."""
    probabilities, logs = _softmax(*primals)
    change = tangents[0] - (probabilities * tangents[0]).sum(axis=-1, keepdims=True)
    return (probabilities, logs), (probabilities * change, change)


class _Softmax(core.Softmax):
    _normalized = staticmethod(_softmax)
    _gumbel = staticmethod(tuning.in_one_kernel(core.Softmax._gumbel))


class _Gaussian(core.Gaussian):
    def _noise(self, key: Array) -> Array:
        return tuning.fence(super()._noise(key))


Softmax: type[core.Softmax] = core.Softmax if PLAIN else _Softmax
Gaussian: type[core.Gaussian] = core.Gaussian if PLAIN else _Gaussian
