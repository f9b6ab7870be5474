"""The errors that ac_jax raises on purpose."""

import difflib
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any


class ConfigError(ValueError):
    """A value that the user handed in cannot work."""


class TrainingError(RuntimeError):
    """A run went wrong on the way: it diverged, or a task that must not end did."""


class StorageError(OSError):
    """Something stored cannot be read or written. What was there before is untouched."""

    result: Any = None  # the run so far, where it was a checkpoint that could not be written


class Stop(Exception):
    """Raise it in a callback of `train` to end the run after that window. `train` returns the run so far."""


def notice(message: str) -> None:
    """A warning that points at the user's own line."""
    warnings.warn(message, stacklevel=2, skip_file_prefixes=(str(Path(__file__).parent),))


def name_of(thing: object) -> str:
    """What to call a user's function, class or object, also where a wrapper stands for it."""
    return getattr(thing, "stands_for", None) or getattr(thing, "__name__", type(thing).__name__)


def folded(name: object) -> str:
    """A name without what people type differently: letter case, hyphens, underscores and spaces."""
    return "".join(letter for letter in str(name).lower() if letter not in "-_ ")


def spelled(name: Any, known: Iterable[str]) -> Any:
    """The known name that was meant, however it was typed; or else `name` as it is."""
    known = list(known)
    if not isinstance(name, str) or name in known:
        return name
    return next((option for option in known if folded(option) == folded(name)), name)


def chosen(kind: str, name: Any, known: Iterable[str]) -> str:
    """As `spelled`, but a name that is not known is an error."""
    known = list(known)
    if (name := spelled(name, known)) not in known:
        raise unknown(kind, name, known)
    return name


def unknown(kind: str, name: object, known: Iterable[str]) -> ConfigError:
    """The error for a name that does not exist, with the nearest one that does."""
    by_lowercase = {option.lower(): option for option in known}
    nearest = difflib.get_close_matches(str(name).lower(), by_lowercase, n=1, cutoff=0.5)
    if nearest:
        return ConfigError(f"unknown {kind} {name!r}; did you mean {by_lowercase[nearest[0]]!r}?")
    return ConfigError(f"unknown {kind} {name!r}; choose from: {', '.join(by_lowercase.values())}")
