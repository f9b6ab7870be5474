"""One whole `Result` on disk. A checkpoint is the same thing, saved before the run's end."""

import tomllib
from typing import Any

import jax
import numpy as np

from ac_jax.errors import ConfigError, StorageError
from ac_jax.storage import agents, arrays, checkpoints, files, format_1, format_2
from ac_jax.storage.checkpoints import Checkpoint
from ac_jax.storage.config_files import as_toml
from ac_jax.storage.tables import from_table
from ac_jax.training.config import Config
from ac_jax.training.loop import State, initial_state
from ac_jax.training.result import Result


def save(path: files.PathLike, result: Result) -> None:
    """Write a result and its config to a directory. An earlier save there goes once this one is whole."""
    if not isinstance(result, Result):
        raise ConfigError(f"save(path, result) takes the Result of train, not a {type(result).__name__}")
    if np.ndim(result.state.clock):
        raise ConfigError("this is a stack of runs: save one, as jax.tree.map(lambda x: x[i], runs)")
    directory, checkpoint = files.located(path), as_checkpoint(result)
    with files.exclusive(directory):
        if (directory / checkpoints.CONFIG).exists():
            raise StorageError(f"{directory} holds a run or a config: save to another directory")
        if not checkpoints.ours(directory):
            files.require_empty(directory, "saved result")
        checkpoints.add(directory, checkpoint, keep=1)


def load(path: files.PathLike, **own: Any) -> Result:
    """Read what `save` wrote, or the latest checkpoint in a run's directory. It never runs code.

    Pass a user's own `env`, `env_params`, `model`, `algorithm` or `optimizer` again, by keyword. Each takes
    the place of the stored one. `load_agent` needs none of them but the model.
    """
    checkpoint = checkpoints.required(path)
    result = restored(from_table(tomllib.loads(checkpoint.config), **own), checkpoint)
    checkpoint._replace(finished=result.finished).say_if_unfinished(path)
    return result


def as_checkpoint(result: Result) -> Checkpoint:
    """The agent goes apart from all that only resuming needs."""
    agent, resume = arrays.named(agents.naming(result.agent)), arrays.named(_naming(result.state))
    metrics = {name: np.asarray(values) for name, values in result.metrics.items()}
    return Checkpoint(
        as_toml(result.config), agents.description(result.agent), agent, metrics, resume, result.finished
    )


def restored(config: Config, checkpoint: Checkpoint) -> Result:
    """The result of `config` that a checkpoint holds."""
    template = jax.eval_shape(initial_state, config.plan(), checkpoint.resume["key"])
    blank, described = template.learner.agent, checkpoint.description
    stored = checkpoint.resume | {f"agent/{name}": array for name, array in checkpoint.agent.items()}
    stored["totals"] = format_2.widened(stored["totals"])
    if described is None:
        stored = format_1.with_two_rows_a_bit(stored, blank.observations)
    elif not blank.fits(*(agents.space_from(described[role]) for role in ("observations", "actions"))):
        raise arrays.Misfit("the env has other observation or action spaces than the agent was trained on")
    try:
        state = arrays.rebuilt(template, naming, stored)
    except arrays.Misfit as error:
        raise arrays.Misfit(
            f"{error.args[0]}. Is this the same env, model and optimizer? load_agent opens the agent alone"
        ) from None
    return Result(config, checkpoint.metrics, jax.device_put(state))


def naming(state: State) -> dict[str, Any]:
    """The stored names of a whole state."""
    return _naming(state) | {"agent": agents.naming(state.learner.agent)}


def _naming(state: State) -> dict[str, Any]:
    """The stored names of all but the agent."""
    learner, episodes = state.learner, state.episodes
    return {
        "key": state.key,
        "clock": state.clock,
        "totals": state.history,
        "fault": {"cause": state.fault.cause, "clock": state.fault.clock},
        "optimizer": learner.optimizer,
        "method": {"shared": learner.shared, "per_environment": learner.per_environment},
        "squared_error": learner.squared_error,
        "environments": {
            "observation": episodes.position.observation,
            "state": episodes.position.state,
            "memory": episodes.memory,
            "time": episodes.time,
            "episode_return": episodes.episode_return,
            "return_residual": episodes.return_residual,
            "discounted_return": episodes.discounted_return,
            "action": episodes.action,
            "lull": episodes.lull,
        },
    }
