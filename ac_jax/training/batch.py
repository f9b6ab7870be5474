"""The only code that knows how a batch is cut into chunks and summed over devices."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree

from ac_jax.algorithms import Experience
from ac_jax.core.hardware import on_cpu
from ac_jax.core.lockstep import largest
from ac_jax.errors import ConfigError
from ac_jax.models.base import Model
from ac_jax.training.placement import AXIS, cache_factor
from ac_jax.training.plan import Plan


def chunked_map(function: Callable, samples: Any, model: Model, steps_each: int = 1) -> Any:
    """`jax.vmap(function)(samples)`, a few at a time on CPU so that activations stay in cache."""
    count, chunks, size = _cut(samples, model, steps_each)
    if chunks == 1:
        return jax.vmap(function)(samples)

    def joined(array: Array) -> Array:
        rows, last = array.reshape(chunks * size, *array.shape[2:]), (chunks - 1) * size
        return rows if len(rows) == count else jnp.concatenate([rows[:last], rows[last - count :]])

    outputs = jax.lax.map(
        lambda index: jax.vmap(function)(_chunk(samples, index, size)[0]), jnp.arange(chunks)
    )
    return jax.tree.map(joined, outputs)


def _chunk(samples: Any, index: Array, size: int) -> tuple[Any, Array | bool]:
    """One chunk's samples, and which of them are new: the last chunk may overlap the one before."""
    count = len(jax.tree.leaves(samples)[0])
    start = jnp.minimum(index * size, count - size)
    chunk = jax.tree.map(lambda array: jax.lax.dynamic_slice_in_dim(array, start, size), samples)
    return chunk, count % size == 0 or start + jnp.arange(size) >= index * size


def _cut(samples: Any, model: Model, steps_each: int) -> tuple[int, int, int]:
    """The number of samples, the number of chunks, and the samples in a chunk."""
    count = len(jax.tree.leaves(samples)[0])
    # A recurrent model's matrix products take one step of each sample at a time.
    largest_size = (
        cache_factor() * model.chunk_steps // (8 if model.recurrent else steps_each) if on_cpu() else count
    )
    # Two chunks gain less from the cache than the loop over them costs.
    chunks = 1 if count <= 2 * largest_size else math.ceil(count / max(largest_size, 1))
    return count, chunks, math.ceil(count / chunks)


def _steps_each(samples: Any) -> int:
    """The steps in one sample: its smallest leaves, such as the rewards, hold one number a step."""
    return min(leaf.size // len(leaf) for leaf in jax.tree.leaves(samples))


@dataclasses.dataclass(frozen=True)
class DeviceBatch:
    """The `Batch` that algorithms get: one device's share of the environments, at one update."""

    plan: Plan
    shards: int
    clock: Array
    common_key: Array

    @property
    def keys(self) -> Array:
        """See `Batch`."""
        return jax.vmap(jax.random.fold_in, (None, 0))(self.common_key, self.numbers)

    @property
    def numbers(self) -> Array:
        """Each of this device's environments' number in the whole run."""
        return self._shard * self._share + jnp.arange(self._share)

    @property
    def has_spares(self) -> bool:
        """Whether spare environments were added to make the devices' shares equal."""
        return self.plan.num_envs % self.shards > 0

    def without_spares(self, per_environment: Any) -> Any:
        """With zeros for the spare environments, which makes their experience padding."""
        return (
            _masked(self.numbers < self.plan.num_envs, per_environment)
            if self.has_spares
            else per_environment
        )

    def remaining(self, part: Array | int = 0, parts: int = 1) -> Array:
        """See `Batch`. A run of a single gradient step takes it whole."""
        last_tick = self.plan.deadlines[-1] - 1
        left = (last_tick - self.clock).astype(float) * parts + (parts - 1 - part)
        whole = last_tick.astype(float) * parts + (parts - 1)
        return jnp.where(whole > 0, left / whole, 1.0)

    def map(self, function: Callable, samples: Any) -> Any:
        """See `Batch`."""
        return chunked_map(function, samples, self.plan.model, _steps_each(samples))

    def mean(self, per_environment: Any, weights: Array | None = None) -> Any:
        """See `Batch`."""
        weights = (
            self.without_spares(jnp.ones(self._share) if weights is None else weights) / self.plan.num_envs
        )
        return self.total(jax.tree.map(lambda array: jnp.tensordot(weights, array, axes=1), per_environment))

    def mean_gradient(
        self, objective: Callable, params: Any, samples: Any, live: Array | None = None
    ) -> tuple[Any, Any]:
        """See `Batch`."""
        count, chunks, size = _cut(samples, self.plan.model, _steps_each(samples))
        real_samples = count / self._share * self.plan.num_envs  # over all devices

        def share_of_mean(params: Any, chunk: Any, counted: Array | bool) -> Any:
            outputs = jax.vmap(objective, (None, 0))(params, chunk)
            outputs = _masked(counted & _is_real(chunk) if self.has_spares else counted, outputs)
            return jax.tree.map(lambda array: array.sum(axis=0) / real_samples, outputs)

        gradient = jax.grad(share_of_mean, has_aux=True)
        if chunks == 1:
            return self.total(gradient(params, samples, True))

        @jax.jit  # traced once, for its shapes and for the loop
        def chunk_gradient(index: Array) -> Any:
            return gradient(params, *_chunk(samples, index, size))

        def add_chunk(index: Array, sums: Any) -> Any:
            return jax.tree.map(jnp.add, sums, chunk_gradient(jnp.int32(index)))

        zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(chunk_gradient, jnp.int32(0)))
        needed = chunks if live is None else jnp.minimum(largest(-(-live // size)), chunks)
        return self.total(jax.lax.fori_loop(0, needed, add_chunk, zeros))

    def in_own_slot(self, number: Array) -> Array:
        """A vector whose `total` has each device's number."""
        return jnp.where(jnp.arange(self.shards) == self._shard, number, 0.0)

    def total(self, tree: Any) -> Any:
        """The sum over devices, in one exchange."""
        if self.shards == 1:
            return tree
        flat, unravel = ravel_pytree(tree)
        return unravel(jax.lax.psum(flat, AXIS))

    @property
    def _shard(self) -> Array | int:
        return jax.lax.axis_index(AXIS) if self.shards > 1 else 0

    @property
    def _share(self) -> int:
        return math.ceil(self.plan.num_envs / self.shards)


def _masked(keep: Array | bool, samples: Any) -> Any:
    return jax.tree.map(
        lambda x: jnp.where(jnp.reshape(keep, (-1,) + (1,) * (x.ndim - 1)), x, jnp.zeros_like(x)), samples
    )


def _is_real(samples: Any) -> Array:
    for part in jax.tree.leaves(samples, is_leaf=lambda part: isinstance(part, Experience)):
        if isinstance(part, Experience):
            return part.valid.reshape(len(part.valid), -1).any(axis=1)
    raise ConfigError("the samples of mean_gradient must include the Experience that they come from")
