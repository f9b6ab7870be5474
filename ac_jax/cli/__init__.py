"""The `ac-jax` command. JAX is imported only once there is work to do, so that help is instant."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

from ac_jax.cli.parser import parse
from ac_jax.errors import ConfigError, StorageError, TrainingError


def main(arguments: Sequence[str] | None = None) -> int:
    """Exit with 0 on success, 2 on bad input, 1 if the run or its files fail, and 130 on Ctrl-C."""
    options = parse(arguments)
    try:
        _start_jax()
        from ac_jax.cli import commands

        getattr(commands, options.command)(options)
    except (ConfigError, StorageError, TrainingError) as error:
        print(f"ac-jax: error: {error}", file=sys.stderr)
        return 2 if isinstance(error, ConfigError) else 1
    except (KeyboardInterrupt, SystemExit) as stop:
        resumable = getattr(options, "directory", None) and options.command in ("train", "sweep")
        print("ac-jax: stopped" + ("; run the same command to go on" if resumable else ""), file=sys.stderr)
        return int(stop.code or 0) if isinstance(stop, SystemExit) else 130
    return 0


def _start_jax() -> None:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "ac-jax")
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(cache))
    os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(2**29))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.05")
    from ac_jax.cores import use_all_cores

    use_all_cores()
