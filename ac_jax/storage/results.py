"""One whole `Result` on disk. A checkpoint is the same thing, saved before the run's end."""

import contextlib
import hashlib
import logging
import re
import shutil
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from ac_jax.errors import ConfigError, StorageError
from ac_jax.storage import arrays, files
from ac_jax.storage.config_files import as_toml, load_config
from ac_jax.training.config import Config
from ac_jax.training.loop import initial_state
from ac_jax.training.result import Result

CONFIG = "config.toml"
_MANIFEST, _ARRAYS, _PREFIX = "manifest.json", "arrays", "checkpoint-"
_STATE, _METRICS = "state.", "metrics."


def save(path: files.PathLike, result: Result) -> None:
    """Write a result and its config to a directory. An earlier save there goes once this one is whole."""
    if not isinstance(result, Result):
        raise ConfigError(f"save(path, result) takes the Result of train, not a {type(result).__name__}")
    if np.ndim(result.state.clock):
        raise ConfigError("this is a stack of runs: save one, as jax.tree.map(lambda x: x[i], runs)")
    directory = Path(path)
    with files.exclusive(directory):
        if (directory / CONFIG).exists():
            raise StorageError(f"{directory} holds a run or a config: save to another directory")
        if not checkpoints(directory):
            files.require_empty(directory, "saved result")
        add_checkpoint(directory, result, keep=1)


def load(path: files.PathLike, **own: Any) -> Result:
    """Read what `save` wrote, or the latest checkpoint in a run's directory. It never runs code.

    Pass a user's own `env`, `model`, `algorithm` or `optimizer` again, by keyword.
    """
    found = latest_checkpoint(Path(path))
    if found is None:
        raise StorageError(f"{path} holds no saved result")
    return restored(load_config(found[0] / CONFIG, **own), found[1])


def checkpoints(directory: Path) -> list[Path]:
    """The complete checkpoints, oldest first."""
    return sorted(p for p in directory.glob(f"{_PREFIX}*") if re.fullmatch(rf"{_PREFIX}\d{{8}}", p.name))


def add_checkpoint(directory: Path, result: Result, keep: int) -> None:
    """Write under a temporary name, rename, and only then delete all but the newest `keep` sound ones."""
    earlier = checkpoints(directory)
    number = int(earlier[-1].name.removeprefix(_PREFIX)) + 1 if earlier else 1
    final, partial = directory / f"{_PREFIX}{number:08d}", directory / f"checkpoint{files.PARTIAL}"
    stored, text = arrays.named({"state": result.state, "metrics": result.metrics}), as_toml(result.config)
    shutil.rmtree(partial, ignore_errors=True)
    try:
        files.write(partial / CONFIG, text)
        with files.reporting_failure(final), _orbax() as checkpointer:
            # Orbax refuses empty arrays, and is slow with many: it gets all the bytes as one.
            packed = np.frombuffer(b"".join(array.tobytes() for array in stored.values()), np.uint8)
            checkpointer.save((partial / _ARRAYS).resolve(), {"bytes": packed})
        layout = [[name, array.dtype.name, array.shape] for name, array in stored.items()]
        files.write_manifest(partial / _MANIFEST, {"checksum": _checksum(stored, text), "arrays": layout})
        partial.rename(final)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
    for old in earlier[: max(len(earlier) + 1 - keep, 0)]:
        shutil.rmtree(old.rename(partial))  # renamed first, so that a kill leaves no half of one


def latest_checkpoint(directory: Path, set_aside: bool = False) -> tuple[Path, arrays.Arrays] | None:
    """The newest sound checkpoint with its arrays. Damaged ones are reported, and never deleted."""
    damaged: dict[Path, StorageError] = {}
    for checkpoint in reversed(checkpoints(directory)):
        try:
            stored = _read(checkpoint)
        except files.NewerFormatError:
            raise
        except StorageError as error:
            damaged[checkpoint] = error
            continue
        for path, reason in damaged.items():
            warnings.warn(f"{reason}; using the earlier {checkpoint.name}", stacklevel=4)
            if set_aside:
                files.set_aside(path)
        return checkpoint, stored
    if damaged:
        raise StorageError(f"{next(iter(damaged.values()))}, and there is no earlier checkpoint to use")
    return None


def restored(config: Config, stored: arrays.Arrays) -> Result:
    """The result of `config` that these arrays hold."""
    state, metrics = (
        {name.removeprefix(prefix): array for name, array in stored.items() if name.startswith(prefix)}
        for prefix in (_STATE, _METRICS)
    )
    template = jax.eval_shape(initial_state, config.plan(), state["key"])
    return Result(config, metrics, jax.device_put(arrays.rebuilt(template, state)))


def _read(checkpoint: Path) -> arrays.Arrays:
    manifest = files.read_manifest(checkpoint / _MANIFEST)
    try:
        with _orbax() as checkpointer:
            packed = np.asarray(checkpointer.restore((checkpoint / _ARRAYS).resolve())["bytes"])
        stored, offset = {}, 0
        for name, dtype, shape in manifest["arrays"]:
            stored[name] = np.frombuffer(packed, dtype, int(np.prod(shape)), offset).reshape(shape).copy()
            offset += stored[name].nbytes
        sound = manifest["checksum"] == _checksum(stored, (checkpoint / CONFIG).read_text(encoding="utf-8"))
    except Exception as error:  # orbax and tensorstore raise many kinds
        raise StorageError(f"{checkpoint} is damaged: it cannot be read") from error
    if not sound:
        raise StorageError(f"{checkpoint} is damaged: its checksum does not match")
    return stored


def _checksum(stored: arrays.Arrays, config_text: str) -> str:
    return hashlib.sha256((arrays.checksum(stored) + config_text).encode()).hexdigest()


@contextlib.contextmanager
def _orbax() -> Iterator[Any]:
    """A checkpointer for this process alone, kept from logging what our own errors say better."""
    import orbax.checkpoint as ocp  # takes a second, which a run with no directory should not pay

    me, logger = jax.process_index(), logging.getLogger("absl")
    alone = ocp.options.MultiprocessingOptions(primary_host=me, active_processes={me})
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone)
        with ocp.Checkpointer(handler, multiprocessing_options=alone) as checkpointer:
            yield checkpointer
    finally:
        logger.setLevel(level)
