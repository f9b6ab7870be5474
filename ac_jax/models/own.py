"""A user's own module, of flax's linen or nnx, as the body of a neural model."""

import dataclasses
import hashlib
import inspect
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from jax import Array

from ac_jax.envs.environment import Environment
from ac_jax.envs.spaces import Space
from ac_jax.errors import ConfigError, name_of
from ac_jax.models.base import Memory
from ac_jax.models.neural import NeuralModel


class FlaxModel(NeuralModel):
    """A user's flax module from one observation to a feature vector. `Config` wraps it in this.

    The module gets the observation in its own structure, normalised, with Discrete parts one-hot.
    """

    module: Any

    def check_environment(self, environment: Environment) -> None:
        space = environment.observations

        def first_call() -> Any:
            return self.module.init_with_output(jax.random.key(0), space.shaped(space.one_hot(space.zeros())))

        features, variables = jax.eval_shape(first_call)
        name = name_of(self.module)
        if getattr(features, "ndim", None) != 1:
            raise ConfigError(f"{name} must map one observation to a feature vector, but gives {features}")
        if extra := sorted(variables.keys() - {"params"}):
            raise _more_than_params(name, extra)

    def features(self, space: Space, observation: list[Array], memory: Memory) -> tuple[Array, Memory]:
        body = self.module.copy(name="body")
        return body(space.shaped(space.one_hot(observation))), None


class NnxBody(nn.Module):
    """An nnx module inside a linen one. `build` makes it from an `nnx.Rngs`."""

    build: Callable
    stands_for: str

    @nn.compact
    def __call__(self, observation: Any) -> Array:
        from flax import nnx  # slow to import

        graph, _ = _split(nnx.eval_shape(lambda: self.build(nnx.Rngs(0))))
        return nnx.merge(graph, self.param("nnx", lambda key: _split(self.build(nnx.Rngs(key)))[1]))(
            observation
        )


@dataclasses.dataclass(frozen=True)
class _Built:
    """Gives a module that the user has built, with the weights that it had then."""

    graph: Any
    digest: str
    weights: Any = dataclasses.field(compare=False, repr=False)

    def __call__(self, rngs: Any) -> Any:
        from flax import nnx

        return nnx.merge(self.graph, jax.tree.map(jax.numpy.asarray, self.weights))


def _split(module: Any) -> tuple[Any, Any]:
    from flax import nnx

    if not isinstance(module, nnx.Module):
        raise ConfigError(f"a function given as a model must make an nnx.Module, not {module!r:.60}")
    graph, weights, *rest = nnx.split(module, nnx.Param, ...)
    if extra := sorted(map(str, rest[0])):
        raise _more_than_params(type(module).__name__, extra)
    return graph, nnx.to_pure_dict(weights)


def _more_than_params(name: str, extra: list[str]) -> ConfigError:
    return ConfigError(f"{name} keeps {extra} beside its params, which is not supported")


def as_linen(given: Any) -> Any:
    """An nnx module, or a function from an `nnx.Rngs` to one, as a linen module. Anything else as it is."""
    kinds = given.__mro__ if isinstance(given, type) else type(given).__mro__
    is_nnx = any(kind.__module__.startswith("flax.nnx") for kind in kinds)
    if is_nnx and not isinstance(given, type):
        graph, weights = _split(given)
        weights = jax.device_get(weights)
        digest = hashlib.sha256(b"".join(map(np.ndarray.tobytes, jax.tree.leaves(weights)))).hexdigest()
        return NnxBody(_Built(graph, digest, weights), name_of(given))
    is_function = inspect.isfunction(getattr(given, "func", given)) or hasattr(given, "func")
    return NnxBody(given, name_of(getattr(given, "func", given))) if is_nnx or is_function else given


def as_model(given: Any) -> Any:
    """A flax module wrapped, and anything else as it is."""
    return FlaxModel(module) if isinstance(module := as_linen(given), nn.Module) else given
