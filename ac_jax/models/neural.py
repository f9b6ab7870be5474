"""Neural networks: a body that makes features, and one linear head."""

from dataclasses import KW_ONLY
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from ac_jax.backend.chunks import Arithmetic
from ac_jax.core.updates import Params
from ac_jax.envs.environment import Environment
from ac_jax.envs.spaces import Space
from ac_jax.errors import ConfigError
from ac_jax.models.base import Head, Memory, Model
from ac_jax.models.layers import Activation, Dense, activate, gru, patches
from ac_jax.settings import Count, Fraction, Widths

# The first policy and the first values are nearly flat. A random slope in the values would steer the actor.
_HEAD_GAIN = 0.01
_JOINING_WIDTH = 64


class NeuralModel(Model):
    """A model whose `features` are computed by flax layers."""

    neural = True
    arithmetic: ClassVar[Arithmetic] = "dense"

    def features(self, space: Space, observation: list[Array], memory: Memory) -> tuple[Array, Memory]:
        """One observation's feature vector, and the memory after it."""
        raise NotImplementedError

    def init(self, key: Array, space: Space, head: Head) -> Params:
        network, action = _Network(head.outputs - head.spreads, head.spreads), jnp.zeros(head.reads)
        inputs = space, space.zeros(), self.initial_memory()
        return network.init(key, self, *inputs, action=action if head.reads else None)["params"]

    def features_with(self, space: Space, observation: list[Array], action: Array) -> Array:
        """The features of an observation and a continuous action. By default, one more layer joins them."""
        both = jnp.append(self.features(space, observation, None)[0], action)
        return activate(Dense(_JOINING_WIDTH, name="joining")(both), "relu", layer_norm=True)

    def apply_with(self, params: Params, space: Space, observation: list[Array], action: Array) -> Array:
        """The outputs of a network whose `Head` reads an action."""
        return self._through(params, space, observation, None, action=action)[0]

    def apply(
        self, params: Params, space: Space, observation: list[Array], memory: Memory
    ) -> tuple[Array, Memory]:
        return self._through(params, space, observation, memory)

    def _through(self, params: Params, *inputs: Any, action: Array | None = None) -> Any:
        network = _Network(len(params["head"]["bias"]), len(params.get("log_std", ())))
        return network.apply({"params": params}, self, *inputs, action=action)


class _Network(nn.Module):
    outputs: int
    spreads: int

    @nn.compact
    def __call__(self, model: NeuralModel, *inputs: Any, action: Array | None) -> tuple[Array, Memory]:
        if action is None:
            features, memory = model.features(*inputs)
        else:
            features, memory = model.features_with(inputs[0], inputs[1], action), None
        outputs = Dense(self.outputs, _HEAD_GAIN, name="head")(features)
        if self.spreads:  # the same in every state: a σ that the network computes collapses easily
            log_std = self.param("log_std", nn.initializers.zeros, (self.spreads,))
            outputs = jnp.append(outputs, jnp.broadcast_to(log_std, (*outputs.shape[:-1], self.spreads)), -1)
        return outputs, memory


class LayeredModel(NeuralModel):
    """What `MLP`, `Conv` and `Recurrent` share: a stack of dense layers."""

    hidden: Widths = (64, 64)
    activation: Activation = "tanh"
    _: KW_ONLY
    layer_norm: bool = False
    sparsity: Fraction | None = None
    shared: bool = False

    @property
    def shares_body(self) -> bool:
        return self.shared

    def _layer(self, inputs: Array, width: int, name: str, units: int | None = -1) -> Array:
        outputs = Dense(width, sparsity=self.sparsity, name=name)(inputs)
        return activate(outputs, self.activation, self.layer_norm, units)

    def _dense_layers(self, features: Array) -> Array:
        for index, width in enumerate(self.hidden):
            features = self._layer(features, width, f"hidden_{index}")
        return features


class MLP(LayeredModel):
    """Dense layers on the flattened observation.

    Attributes:
        hidden: The width of each layer.
        activation: "tanh", "relu", "leaky_relu", "swish", "gelu" or "elu".
        layer_norm: Normalise each layer before its activation.
        sparsity: The share of weights that start at 0. They are trained like the rest.
        shared: One body under the actor's head and the critic's. It learns from both, at the actor's step.
    """

    def features(self, space: Space, observation: list[Array], memory: Memory) -> tuple[Array, Memory]:
        return self._dense_layers(space.vector(observation)), None

    def features_with(self, space: Space, observation: list[Array], action: Array) -> Array:
        return self._dense_layers(jnp.append(space.vector(observation), action))


class Conv(LayeredModel):
    """Convolutions over a (height, width) or (height, width, channels) grid, then `MLP`'s layers.

    Attributes:
        channels: The channels of each convolution. The stride is 1, with no padding.
        kernel_size: The side of each convolution's window.
    """

    hidden: Widths = (128,)
    activation: Activation = "relu"
    channels: Widths = (16,)
    kernel_size: Count = 3

    arithmetic = "convolution"
    reads_mask = False

    def fits(self, space: Space) -> bool:
        """Whether the observations are one grid, large enough for the convolutions."""
        space = space.unmasked
        shape, side = space.parts[0].shape, len(self.channels) * (self.kernel_size - 1) + 1
        return (
            len(space.parts) == 1 and not space.discrete and len(shape) in (2, 3) and min(shape[:2]) >= side
        )

    def check_environment(self, environment: Environment) -> None:
        space = environment.observations
        if not self.fits(space):
            shapes = ", ".join(str(part.shape) for part in space.parts)
            raise ConfigError(f"Conv needs one Box grid no smaller than its windows, not {shapes}; use MLP")

    def features(self, space: Space, observation: list[Array], memory: Memory) -> tuple[Array, Memory]:
        grid = jnp.atleast_3d(observation[0].reshape(space.parts[0].shape))
        for index, channels in enumerate(self.channels):
            grid = self._layer(patches(grid, self.kernel_size), channels, f"convolution_{index}", units=None)
        return self._dense_layers(grid.ravel()), None


class Recurrent(LayeredModel):
    """`MLP`'s layers, then a GRU whose memory is cleared at the end of each episode.

    Attributes:
        memory_size: The GRU's width.
    """

    hidden: Widths = (64,)
    memory_size: Count = 64

    recurrent = True
    arithmetic = "recurrent"

    def initial_memory(self) -> Memory:
        return jnp.zeros(self.memory_size)

    def features(
        self, space: Space, observation: list[Array], memory: Memory, ended: Array | None = None
    ) -> tuple[Array, Memory]:
        vector = space.vector if ended is None else jax.vmap(space.vector)
        memory = gru(self._dense_layers(vector(observation)), memory, self.initial_memory(), ended)
        return memory, memory

    def apply_along(
        self, params: Params, space: Space, observations: list[Array], memory: Memory, ended: Array
    ) -> Array:
        """Only the GRU's own product waits for the step before. The other layers take all steps at once."""
        return self._through(params, space, observations, memory, ended)[0]
