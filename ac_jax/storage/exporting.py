"""An agent as a self-contained function, in ONNX or StableHLO."""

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
    """Write the policy, with its normalisation, bounds and masks, for a process without ac_jax.

    A path that ends in .onnx gives ONNX. Any other gives StableHLO, for `jax.export.deserialize`.

    The function maps a batch of raw observations, of any length and of the environment's types, to their
    most likely actions. Observations with named fields come as a dict. With `sample` it also takes a raw key,
    last. For an agent with memory it maps (memory, observations) to (memory, actions); the memory has shape
    (batch, memory_size), and is zeros as an episode begins.
    """
    if not isinstance(agent, Agent):
        raise ConfigError(f"export(path, agent) takes result.agent, not a {type(agent).__name__}")
    if jax.numpy.ndim(agent.average_reward):
        raise ConfigError("this is a stack of agents: export one, as jax.tree.map(lambda x: x[i], agents)")
    if files.located(path).suffix.lower() != ".onnx":
        files.write(path, _stablehlo(agent, sample, platforms))
    elif sample:
        raise ConfigError(
            "an ONNX policy gives the most likely actions; for sample=True choose another ending"
        )
    else:
        files.write(path, _onnx(agent))


def _onnx(agent: Agent) -> bytes:
    try:
        from ac_jax.backend import onnx_graphs
    except ImportError:
        raise ConfigError("ONNX needs its extra: in ac_jax's folder, run pip install '.[onnx]'") from None
    space, memory = agent.observations, agent.initial_memory().actor
    inputs = _by_name("observation", space.exportable(list(range(len(space.parts)))))
    names = sorted(inputs, key=inputs.__getitem__)

    def policy(*arrays: Any) -> Any:
        parts = space.split(space.structure.unflatten(arrays[: len(names)]))
        distribution, later = agent.actor(agent.params.actor, parts, None if memory is None else arrays[-1])
        action = _by_name("action", agent.actions.for_environment(distribution.mode()))
        return action if memory is None else action | {"next_memory": later}

    rows = dict(zip(names, _example(agent), strict=True)) | ({} if memory is None else {"memory": memory})
    try:
        return onnx_graphs.translated(policy, rows, sorted(jax.eval_shape(policy, *rows.values())))
    except onnx_graphs.Untranslatable as error:
        raise ConfigError(
            f"the model uses JAX's {error}, which ac_jax cannot write as ONNX; another ending gives StableHLO"
        ) from None


def _by_name(root: str, tree: Any) -> dict[str, Any]:
    """Each leaf under a name such as "observation", or "observation.position"."""
    return {
        ".".join([root, *(jax.tree_util.keystr((key,), simple=True) for key in path)]): leaf
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


def _example(agent: Agent) -> list[np.ndarray]:
    return [np.zeros(part.shape, part.given_as or part.dtype) for part in agent.observations.parts]


def _stablehlo(agent: Agent, sample: bool, platforms: Sequence[str]) -> bytes:
    (batch,) = jax.export.symbolic_shape("batch")
    space = agent.observations

    def batched(array: Any) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct((batch, *array.shape), array.dtype)

    def remembering(memory: Any, observations: Any, key: Any = None) -> Any:
        both, actions = agent.step(agent.initial_memory()._replace(actor=memory), observations, key)
        return both.actor, actions

    inputs = [jax.tree.map(batched, space.exportable(_example(agent)))]
    inputs += [jax.ShapeDtypeStruct((2,), np.uint32)] if sample else []
    policy: Any = agent.act
    if (memory := agent.initial_memory().actor) is not None:
        policy, inputs = remembering, [batched(memory), *inputs]
    return bytes(jax.export.export(jax.jit(policy), platforms=platforms)(*inputs).serialize())
