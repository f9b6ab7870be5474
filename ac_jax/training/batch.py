"""The `Batch` that a method gets: its means and minibatches, over chunks and devices."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from ac_jax.algorithms import Experience
from ac_jax.backend import chunks
from ac_jax.backend.keys import permutation
from ac_jax.backend.shards import Shards
from ac_jax.backend.tuning import fence
from ac_jax.errors import ConfigError
from ac_jax.training.plan import Plan


@dataclasses.dataclass(frozen=True)
class DeviceBatch:
    """One device's share of the environments, at one update. `Batch` documents the methods."""

    plan: Plan
    shards: Shards
    clock: Array
    key: Array

    @property
    def keys(self) -> Array:
        return jax.vmap(jax.random.fold_in, (None, 0))(self.key, self.shards.numbers)

    @property
    def has_padding(self) -> bool:
        """Whether any step of a rollout may not be `valid`."""
        return self.shards.padded or self.plan.collection.is_last is not None

    def remaining(self, part: Array | int = 0, parts: int = 1) -> Array:
        last = self.plan.deadlines[-1] - 1
        left = (last - self.clock).astype(float) * parts + (parts - 1 - part)
        whole = last.astype(float) * parts + (parts - 1)
        return jnp.where(whole > 0, left / whole, 1.0)  # a run of a single gradient step takes it whole

    def normal(self, key: Array, shape: tuple[int, ...]) -> Array:
        return fence(jax.random.normal(key, (math.prod(shape),))).reshape(shape)

    def portion(self, samples: Any, axis: int = 0) -> Any:
        return self.shards.portion(samples, axis)

    def map(self, function: Callable, samples: Any) -> Any:
        return chunks.chunked_map(function, samples, self.plan.model.arithmetic, _steps_each(samples))

    def mean(self, per_environment: Any, weights: Array | None = None) -> Any:
        weights = self.shards.without_padding(jnp.ones(self.shards.share) if weights is None else weights)
        weights /= self.plan.num_envs
        mean = functools.partial(jnp.tensordot, weights, axes=1, precision="highest")
        return self.shards.total(jax.tree.map(mean, per_environment))

    def mean_gradient(self, objective: Callable, params: Any, samples: Any) -> tuple[Any, Any]:
        count, total = self.shards.mean_over(len(jax.tree.leaves(samples)[0]))

        def share_of_mean(params: Any, chunk: Any, counted: Array | bool) -> Any:
            outputs = chunks.masked(counted, jax.vmap(objective, (None, 0))(params, chunk))
            return jax.tree.map(lambda array: array.sum(axis=0) / count, outputs)

        def gradient(chunk: Any, counted: Array | bool) -> Any:
            return jax.grad(share_of_mean, has_aux=True)(params, chunk, counted)

        counted = _is_real(samples) if self.has_padding else None
        return total(
            chunks.chunked_sum(gradient, samples, self.plan.model.arithmetic, _steps_each(samples), counted)
        )

    def segments(self, rollout: Any) -> Any:
        # With every first step before any second, the padding comes last, and its chunks are skipped.
        by_time = self.plan.collection.is_last and not self.plan.model.recurrent
        return self._segments(jax.tree.map(lambda x: x.swapaxes(0, 1), rollout) if by_time else rollout)

    def minibatches(self, rollout: Any, epochs: int, count: int) -> Callable[[Array], Any]:
        """Each smallest group of environments that divides evenly is shuffled on its own.

        So the minibatches are the same however many devices share the environments.
        """
        samples = self._segments(rollout)
        each = len(jax.tree.leaves(samples)[0]) // self.shards.share
        group = count // math.gcd(count, each)

        def shuffled(key: Array, first: Array) -> Array:
            orders = jax.vmap(lambda key: permutation(key, group * each))(jax.random.split(key, epochs))
            time, member = jnp.divmod(orders, group)
            return ((first + member) * each + time).reshape(epochs * count, -1)

        indices = jax.vmap(shuffled, out_axes=1)(self.keys[::group], jnp.arange(0, self.shards.share, group))
        indices = indices.reshape(epochs * count, -1)
        return lambda number: chunks.take_rows(samples, indices[number])

    def _segments(self, rollout: Any) -> Any:
        return (
            rollout
            if self.plan.model.recurrent
            else jax.tree.map(lambda x: x.reshape(-1, 1, *x.shape[2:]), rollout)
        )


def _steps_each(samples: Any) -> int:
    """The steps in one sample: its smallest leaves, such as the rewards, hold one number a step."""
    return min(leaf.size // len(leaf) for leaf in jax.tree.leaves(samples))


def _is_real(samples: Any) -> Array:
    for part in jax.tree.leaves(samples, is_leaf=lambda part: isinstance(part, Experience)):
        if isinstance(part, Experience):
            return part.valid.reshape(len(part.valid), -1).any(axis=1)
    raise ConfigError("the samples of mean_gradient must include the Experience that they come from")
