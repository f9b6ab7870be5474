"""The errors that ac_jax raises on purpose."""

import difflib
from collections.abc import Iterable


class ConfigError(ValueError):
    """A value that the user handed in cannot work."""


class TrainingError(RuntimeError):
    """A run went wrong on the way: it diverged, or a task that must not end did."""


class StorageError(OSError):
    """Something stored cannot be read or written. What was there before is untouched."""


def unknown(kind: str, name: object, known: Iterable[str]) -> ConfigError:
    """The error for a name that does not exist, with the nearest one that does."""
    by_lowercase = {option.lower(): option for option in known}
    nearest = difflib.get_close_matches(str(name).lower(), by_lowercase, n=1, cutoff=0.5)
    if nearest:
        return ConfigError(f"unknown {kind} {name!r}; did you mean {by_lowercase[nearest[0]]!r}?")
    return ConfigError(f"unknown {kind} {name!r}; choose from: {', '.join(by_lowercase.values())}")
