"""The migration from format 1, whose arrays were one block of bytes, named by the classes of its day."""

import hashlib
import logging
import math
import shutil
import tempfile
from pathlib import Path
from typing import Any

import jax
import numpy as np

from ac_jax.envs.adapters import adapted, default_params
from ac_jax.envs.params import override
from ac_jax.envs.spaces import Part, Space
from ac_jax.errors import ConfigError
from ac_jax.models.agent import Agent
from ac_jax.models.base import Head
from ac_jax.storage import agents
from ac_jax.storage.arrays import Arrays, Misfit, checksum
from ac_jax.storage.plain import OWN, Table

ARRAYS = "arrays"
_AGENT_NAMES = {"params": "weights", "observation_moments": "observations", "return_moments": "returns"}
_RESUME_NAMES = {
    "learner.optimizer": "optimizer",
    "learner.traces": "method.per_environment",
    "learner.squared_error": "squared_error",
    "walkers.position": "environments",
    "walkers": "environments",
    "history": "totals",
}
_FIRST_LAYERS = ("convolution_0/kernel", "hidden_0/kernel", "gru_inputs/kernel", "head/kernel")


def read_checkpoint(path: Path, manifest: Table, config: str) -> tuple[Arrays, Arrays, Arrays, bool]:
    """The agent's arrays, the metrics, what resuming needs, and whether the last window was reached."""
    packed, stored, offset = _packed_bytes(path / ARRAYS), {}, 0
    for name, dtype, shape in manifest["arrays"]:
        stored[name] = np.frombuffer(packed, dtype, math.prod(shape), offset).reshape(shape).copy()
        offset += stored[name].nbytes
    if manifest["checksum"] != hashlib.sha256((checksum(stored) + config).encode()).hexdigest():
        raise ValueError("its checksum does not match")
    state = {
        name: array
        for name, array in _under("state.", stored).items()
        if array.size or name.startswith("learner")
    }
    resume = _renamed(
        {name: x for name, x in state.items() if not name.startswith("learner.agent.")}, _RESUME_NAMES
    )
    resume["environments/return_residual"] = np.zeros_like(resume["environments/episode_return"])
    resume["totals"] = _totals(resume["totals"])
    return (
        _agent(_under("learner.agent.", state)),
        _under("metrics.", stored),
        resume,
        _looks_finished(resume["totals"]),
    )


def sweep_batch(stored: Arrays) -> Arrays:
    """One batch of a sweep."""
    agent = {f"agent/{name}": array for name, array in _agent(_under("agent.", stored)).items()}
    return agent | {
        "runs": stored["runs"],
        "totals": _totals(stored["history"]),
        "diverged": stored["diverged"],
    }


def start_checksum(agent: Arrays) -> str:
    """How a run's directory recorded the agent that it started from."""
    old_names = {new: old for old, new in _AGENT_NAMES.items()}
    added = {
        name
        for name in agent
        if not name.startswith(("weights", "actions")) and name.endswith(("/gain", "_residual"))
    }
    kept = _renamed({name.replace("/", "."): agent[name] for name in agent.keys() - added}, old_names)
    return checksum({name.replace("/", "."): array for name, array in kept.items()})


def agent(config: Table, stored: Arrays, resume: Arrays, model: Any, env: Any) -> Agent:
    """With no environment, if the arrays show its spaces."""
    try:
        return agents.rebuilt(*_described(config, stored, resume, env), model)
    except (Misfit, TypeError, ValueError) as error:
        if env is not None or isinstance(config["env"], str) or isinstance(error, ConfigError):
            raise
        raise _needs_env(config) from error


def _needs_env(config: Table) -> ConfigError:
    return ConfigError(f"format 1 did not record the spaces of {config['env'][OWN]}: pass it as env=")


def _described(config: Table, agent: Arrays, resume: Arrays, env: Any) -> tuple[Table, Arrays]:
    """The description that format 1 lacked, and the arrays to go with it."""
    spaces = _inferred_spaces(config, agent, resume) if env is None else None
    if spaces is None:
        if env is None and not isinstance(config["env"], str):
            raise _needs_env(config)
        env, changes = config["env"] if env is None else env, config["env_params"]
        spaces = adapted(
            env, override(default_params(env), changes) if isinstance(changes, dict) else None, "terminal"
        ).spaces
    action_values, size = config["algorithm"].get("estimator") == "action_value", spaces[1].size
    policy = Head(size) if spaces[1].discrete else Head(2 * size, spreads=size)
    bounds = {side: [float(x) for x in _under(f"model/{side}/", agent).values()] for side in ("low", "high")}
    return {
        "model": config["model"] | {side: values for side, values in bounds.items() if values},
        "observations": agents.space_table(spaces[0]),
        "actions": agents.space_table(spaces[1]),
        "normalize_observations": config["normalize_observations"],
        "scale_rewards": config["scale_rewards"],
        "networks": {
            "actor": policy._asdict(),
            "critic": Head(_rows(agent, "critic", -1), 0, action_values)._asdict(),
        },
    }, with_two_rows_a_bit(agent, spaces[0])


def with_two_rows_a_bit(stored: Arrays, space: Space) -> Arrays:
    """Format 1 gave each of MultiBinary(n)'s bits n inputs, of which only the first two were ever on."""
    used = np.concatenate([
        np.tile(np.arange(part.shape[0]) < 2, part.shape[0])
        if part.categories == 2 and len(part.shape) == 1
        else np.ones(math.prod(part.shape) * (part.categories or 1), bool)
        for part in space.parts
    ])  # fmt: skip
    first = next((layer for layer in _FIRST_LAYERS if any(name.endswith(layer) for name in stored)), "")
    return {
        name: array[..., used, :]
        if name.endswith(first) and not name.startswith("environments") and array.shape[-2:-1] == used.shape
        else array
        for name, array in stored.items()
    }


def _inferred_spaces(config: Table, agent: Arrays, resume: Arrays) -> tuple[Space, Space] | None:
    """From the arrays' shapes, if an observation is one array. Discrete actions are taken as one choice."""
    observations, model, leaf = (
        _under("environments/observation/", resume),
        config["model"],
        jax.tree.structure(0),
    )
    if len(observations) > 1:
        return None
    shape, is_box = observations["0"].shape[1:], observations["0"].dtype == np.float32
    if OWN in model and (not is_box or isinstance(config["env"], str)):  # it may need the true shape
        return None
    if model.get("name") == "Conv" and model["channels"]:
        channels = _rows(agent, "actor") // model["kernel_size"] ** 2
        side, trimmed = math.isqrt(shape[0] // channels), len(model["channels"]) * (model["kernel_size"] - 1)
        after = agent.get("weights/actor/hidden_0/kernel", agent["weights/actor/head/kernel"])
        if (side * side * channels, (side - trimmed) ** 2 * model["channels"][-1]) != (shape[0], len(after)):
            return None  # not a square, so its height and width could be either way round
        shape = (side, side, channels)
    part = Part(shape, None if is_box else _rows(agent, "actor") // math.prod(shape))
    action = (
        Part(agent["actions/low"].shape) if "actions/low" in agent else Part((), _rows(agent, "actor", -1))
    )
    return Space(leaf, (part,), shape_unknown=is_box and bool(shape)), Space(leaf, (action,))


def _rows(agent: Arrays, network: str, end: int = 0) -> int:
    """A network's inputs; or at the end −1, its outputs."""
    layers = (f"weights/{network}/{layer}" for layer in (_FIRST_LAYERS[-1:] if end else _FIRST_LAYERS))
    return next(agent[name] for name in (f"weights/{network}", *layers) if name in agent).shape[end]


def _agent(stored: Arrays) -> Arrays:
    agent = _renamed(stored, _AGENT_NAMES)
    for name in [
        name for name in agent if name.startswith(("observations/", "returns/")) and name.endswith("/mean")
    ]:
        agent[name.removesuffix("mean") + "gain"] = np.ones_like(agent[name])
        agent[f"{name}_residual"] = np.zeros_like(agent[name])
    return agent


def _totals(history: np.ndarray) -> np.ndarray:
    """δ² gained two more columns, in units of 2⁻⁶⁰ and 2⁶⁰."""
    with np.errstate(over="ignore", under="ignore"):
        added = np.ldexp(history[..., 6:7], [120, -120]).clip(-1e30, 1e30)
    return np.concatenate([history, added], axis=-1, dtype=np.float32)


def _looks_finished(totals: np.ndarray) -> bool:
    """The last window has about as many steps as the others."""
    steps = totals[:, 0, 0]
    return bool(
        steps[-1] > 0 and steps[-1] >= steps[:-1].min(initial=steps[-1] if len(steps) == 1 else np.inf) * 0.9
    )


def _under(prefix: str, stored: Arrays) -> Arrays:
    return {name.removeprefix(prefix): array for name, array in stored.items() if name.startswith(prefix)}


def _renamed(stored: Arrays, prefixes: dict[str, str]) -> Arrays:
    def new_name(name: str) -> str:
        old = next((old for old in prefixes if f"{name}.".startswith(f"{old}.")), "")
        return (prefixes.get(old, "") + name.removeprefix(old)).replace(".", "/")

    return {new_name(name): array for name, array in stored.items()}


def _packed_bytes(folder: Path) -> np.ndarray:
    """Read from a copy, since orbax takes the brackets in a path for a pattern."""
    import orbax.checkpoint as ocp  # takes a second

    me, logger = jax.process_index(), logging.getLogger("absl")
    alone = ocp.options.MultiprocessingOptions(primary_host=me, active_processes={me})
    level = logger.level
    logger.setLevel(logging.CRITICAL)  # our own errors say it better
    try:
        handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone)
        with (
            tempfile.TemporaryDirectory() as scratch,
            ocp.Checkpointer(handler, multiprocessing_options=alone) as reader,
        ):
            return np.asarray(reader.restore(shutil.copytree(folder, Path(scratch, ARRAYS)))["bytes"])
    except Exception as error:  # orbax and tensorstore raise many kinds
        raise ValueError("it cannot be read") from error
    finally:
        logger.setLevel(level)
