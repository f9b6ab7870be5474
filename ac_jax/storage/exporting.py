"""An agent as a self-contained StableHLO function."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from ac_jax.errors import ConfigError
from ac_jax.models.agent import Agent
from ac_jax.storage import files


def export(
    path: files.PathLike,
    agent: Agent,
    *,
    sample: bool = False,
    platforms: Sequence[str] = ("cpu", "cuda", "tpu"),
) -> None:
    """Write the policy, normalisation included, for `jax.export.deserialize` to run without ac_jax.

    The function maps a batch of raw observations, of any length and of the environment's types, to their
    most likely actions. Observations with named fields come as a dict. With `sample` it also takes a raw key,
    last. For an agent with memory it maps (memory, observations) to (memory, actions); the memory has shape
    (batch, memory_size), and is zeros as an episode begins.
    """
    if not isinstance(agent, Agent):
        raise ConfigError(f"export(path, agent) takes result.agent, not a {type(agent).__name__}")
    if files.located(path).suffix.lower() == ".onnx":
        raise ConfigError(f"{path}: export writes StableHLO for jax.export, not ONNX; choose another ending")
    (batch,) = jax.export.symbolic_shape("batch")
    space = agent.observations

    def batched(array: Any) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct((batch, *array.shape), array.dtype)

    def remembering(memory: Any, observations: Any, key: Any = None) -> Any:
        both, actions = agent.step(agent.initial_memory()._replace(actor=memory), observations, key)
        return both.actor, actions

    example = [np.zeros(part.shape, part.given_as or part.dtype) for part in space.parts]
    inputs = [jax.tree.map(batched, space.exportable(example))]
    inputs += [jax.ShapeDtypeStruct((2,), np.uint32)] if sample else []
    policy: Any = agent.act
    if agent.model.recurrent:
        policy, inputs = remembering, [batched(agent.model.initial_memory()), *inputs]
    files.write(path, bytes(jax.export.export(jax.jit(policy), platforms=platforms)(*inputs).serialize()))
