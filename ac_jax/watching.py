"""Ways to watch a run while it goes."""

import math
from typing import Any

from ac_jax.errors import ConfigError
from ac_jax.storage.files import PathLike


class TensorBoard:
    """A `callback` for `train` that writes each window's metrics. It needs the `tensorboard` extra."""

    def __init__(self, directory: PathLike) -> None:
        try:
            from tensorboardX import SummaryWriter
        except ImportError:
            raise ConfigError(
                "TensorBoard needs tensorboardX: install ac_jax's [tensorboard] extra"
            ) from None
        self._writer = SummaryWriter(str(directory), flush_secs=2)

    def __call__(self, window: dict[str, Any]) -> None:
        for name, value in window.items():
            if name != "steps" and math.isfinite(value):
                self._writer.add_scalar(name, value, window["steps"])

    def close(self) -> None:
        """Write what is still queued. `train` calls this; a later window opens a new file."""
        self._writer.close()


def headline(window: dict[str, Any], endless: bool) -> str | None:
    """What the progress bar says about a window, unless no episode ended in it."""
    label, value = ("reward", window["reward"]) if endless else ("return", window["episode_return"])
    return f"{label} {value:.4g}" if math.isfinite(value) else None
