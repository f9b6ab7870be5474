"""The `ac-jax` command. JAX is imported only once there is work to do, so that help is instant."""

import sys
import warnings
from collections.abc import Sequence

from ac_jax.cli import startup
from ac_jax.cli.parser import parse
from ac_jax.errors import ConfigError, StorageError, TrainingError

_EXPERIMENTS = ("sweep", "search", "compare")


def main(arguments: Sequence[str] | None = None) -> int:
    """Exit with 0 on success, 2 on bad input, 1 if the run or its files fail, and 130 on Ctrl-C."""
    options = parse(arguments)
    warnings.formatwarning = lambda message, *_, **__: f"ac-jax: note: {message}\n"
    try:
        startup.start()
        from ac_jax.cli import commands, experiments

        getattr(experiments if options.command in _EXPERIMENTS else commands, options.command)(options)
    except (ConfigError, StorageError, TrainingError) as error:
        print(f"ac-jax: error: {error}", file=sys.stderr)
        return 2 if isinstance(error, ConfigError) else 1
    except (KeyboardInterrupt, SystemExit) as stop:
        resumable = getattr(options, "directory", None) and options.command in ("train", *_EXPERIMENTS)
        print("ac-jax: stopped" + ("; run the same command to go on" if resumable else ""), file=sys.stderr)
        return int(stop.code or 0) if isinstance(stop, SystemExit) else 130
    return 0
