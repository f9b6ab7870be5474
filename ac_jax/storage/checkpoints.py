"""The numbered checkpoints in a directory. A saved result is one of them."""

import contextlib
import hashlib
import json
import re
import shutil
import tomllib
from pathlib import Path
from typing import Any, NamedTuple

from ac_jax.errors import StorageError, notice
from ac_jax.models.agent import Agent
from ac_jax.storage import agents, arrays, files, format_1
from ac_jax.storage.plain import Table

CONFIG, _MANIFEST, _DESCRIPTION = "config.toml", "manifest.json", "agent.json"
_GROUPS = ("agent", "metrics", "resume")  # each is an .npz file
_OUR_FILES = (_MANIFEST, CONFIG, _DESCRIPTION, *(f"{group}.npz" for group in _GROUPS))
_PREFIX = "checkpoint-"


class Checkpoint(NamedTuple):
    """What one holds."""

    config: str  # as TOML
    description: Table | None  # of the agent; format 1 has none
    agent: arrays.Arrays
    metrics: arrays.Arrays
    resume: arrays.Arrays
    finished: bool

    def say_if_unfinished(self, path: files.PathLike) -> None:
        """So that nobody takes it for the end of its run."""
        if not self.finished:
            done, wanted = self.metrics["steps"][-1], tomllib.loads(self.config)["total_steps"]
            notice(f"{path} holds an unfinished run, at {done:,} of {wanted:,} steps")


def load_agent(
    path: files.PathLike, *, model: Any = None, critic_model: Any = None, env: Any = None
) -> Agent:
    """The agent alone, from a saved result or a run's directory. It builds no environment or optimiser.

    Args:
        path: The directory.
        model: The user's own module or model, if the agent has one.
        critic_model: Likewise, for a critic with a model of its own.
        env: Only for format 1, which did not record the spaces, where its arrays do not show them.
    """
    checkpoint = required(path)
    checkpoint.say_if_unfinished(path)
    if checkpoint.description is not None:
        return agents.rebuilt(checkpoint.description, checkpoint.agent, model, critic_model)
    return format_1.agent(tomllib.loads(checkpoint.config), checkpoint.agent, checkpoint.resume, model, env)


def required(path: files.PathLike) -> Checkpoint:
    """The latest in a directory, or the one that the path itself is."""
    directory = files.located(path)
    checkpoint = _read(directory) if _is_ours(directory) else latest(directory)
    if checkpoint is None:
        raise StorageError(f"{path} holds no saved result")
    return checkpoint


def numbered(directory: Path) -> list[Path]:
    """All that is named like a checkpoint, oldest first."""
    entries = directory.iterdir() if directory.is_dir() else ()
    return sorted(path for path in entries if re.fullmatch(rf"{_PREFIX}\d{{8}}", path.name))


def ours(directory: Path) -> list[Path]:
    """Those that ac_jax wrote."""
    return [path for path in numbered(directory) if _is_ours(path)]


def add(directory: Path, checkpoint: Checkpoint, keep: int) -> None:
    """Write under a temporary name, rename, and only then delete all but the newest `keep`."""
    earlier, taken = ours(directory), numbered(directory)
    number = int(taken[-1].name.removeprefix(_PREFIX)) + 1 if taken else 1
    contents = {
        CONFIG: checkpoint.config.encode(),
        _DESCRIPTION: json.dumps(checkpoint.description, indent=1).encode(),
        **{f"{group}.npz": arrays.as_npz(getattr(checkpoint, group)) for group in _GROUPS},
    }
    digests = {name: hashlib.sha256(content).hexdigest() for name, content in contents.items()}
    final, partial = directory / f"{_PREFIX}{number:08d}", files.partial_in(directory)
    try:
        with files.reporting_failure(final):
            for name, content in contents.items():
                files.write(partial / name, content)
            files.write_manifest(partial / _MANIFEST, {"finished": checkpoint.finished, "sha256": digests})
            partial.rename(final)
        for old in earlier[: max(len(earlier) + 1 - keep, 0)]:
            _remove(old)
    finally:
        for leftover in directory.glob(f"{files.PARTIAL}*/"):  # also of a process that was killed
            shutil.rmtree(leftover, ignore_errors=True)


def latest(directory: Path, set_aside: bool = False) -> Checkpoint | None:
    """The newest sound one. Damaged ones are reported, and never deleted."""
    damaged: dict[Path, StorageError] = {}
    for path in reversed(numbered(directory)):
        if not any((path / name).exists() for name in _OUR_FILES):
            continue
        try:
            checkpoint = _read(path)
        except files.NewerFormatError:
            raise
        except StorageError as error:
            damaged[path] = error
            continue
        for later, reason in damaged.items():
            notice(f"{reason}; using the earlier {path.name}")
            if set_aside:
                files.set_aside(later)
        return checkpoint
    if damaged:
        raise StorageError(f"{next(iter(damaged.values()))}, and there is no earlier checkpoint to use")
    return None


def _is_ours(path: Path) -> bool:
    try:
        return bool(files.read_manifest(path / _MANIFEST))
    except files.NewerFormatError:
        raise
    except StorageError:
        return False


def _remove(path: Path) -> None:
    """What a user has put inside stays. The rest is renamed first, so that a kill leaves no half of one."""
    inside = {entry.name for entry in path.iterdir()}
    written = inside & {*_OUR_FILES, *([format_1.ARRAYS] if _DESCRIPTION not in inside else [])}
    bin_ = files.partial_in(path.parent)
    with contextlib.suppress(OSError):  # the new checkpoint is whole, and that is what matters
        if path.is_symlink():
            return
        if inside == written:
            path.rename(bin_)
            return
        bin_.mkdir()
        for name in written:
            (path / name).rename(bin_ / name)


def _read(path: Path) -> Checkpoint:
    manifest = files.read_manifest(path / _MANIFEST)
    try:
        if manifest["format"] == 1:
            config = (path / CONFIG).read_text(encoding="utf-8")
            return Checkpoint(config, None, *format_1.read_checkpoint(path, manifest, config))
        contents = {name: (path / name).read_bytes() for name in _OUR_FILES[1:]}
        for name, content in contents.items():
            if hashlib.sha256(content).hexdigest() != manifest["sha256"][name]:
                raise ValueError(f"the checksum of {name} does not match")
        agent, metrics, resume = (arrays.from_npz(contents[f"{group}.npz"]) for group in _GROUPS)
        config, description = contents[CONFIG].decode(), json.loads(contents[_DESCRIPTION])
        return Checkpoint(config, description, agent, metrics, resume, manifest["finished"])
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise StorageError(f"{path} is damaged: {str(error).partition(chr(10))[0]}") from error
