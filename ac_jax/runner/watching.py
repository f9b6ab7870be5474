"""Ways to watch a run while it goes."""

import functools
import math
from typing import Any

from ac_jax.errors import ConfigError
from ac_jax.storage import files


class TensorBoard:
    """A `callback` for `train` that writes each window's metrics. It needs the `tensorboard` extra."""

    def __init__(self, directory: files.PathLike) -> None:
        try:
            from tensorboardX import SummaryWriter
        except ImportError:
            raise ConfigError(
                "TensorBoard needs tensorboardX: install ac_jax's [tensorboard] extra"
            ) from None
        files.require_writable(directory, directory=True)
        # Made at the first window: the folder may lie inside a run's directory, which must begin empty.
        self._writer = functools.cache(
            lambda: SummaryWriter(str(files.located(directory).absolute()), flush_secs=2)
        )

    def __call__(self, window: dict[str, Any]) -> None:
        for name, value in window.items():
            if name != "steps" and math.isfinite(value):
                self._writer().add_scalar(name, value, window["steps"])

    def close(self) -> None:
        """Write what is still queued. `train` calls this; a later window opens a new file."""
        if self._writer.cache_info().currsize:
            self._writer().close()


def headline(window: dict[str, Any], endless: bool) -> str | None:
    """What the progress bar says about a window, unless no episode ended in it."""
    label, value = ("reward", window["reward"]) if endless else ("return", window["episode_return"])
    return f"{label} {value:.4g}" if math.isfinite(value) else None
