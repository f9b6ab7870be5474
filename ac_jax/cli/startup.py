"""Starting JAX and gymnax so that a short run is over soon."""

import gc
import importlib
import os
import sys
import types
from pathlib import Path
from typing import Any

_DRAWING_LIBRARIES = ("matplotlib.pyplot", "seaborn")


def start() -> None:
    """Turn on the compilation cache and all the cores, and import what every command needs."""
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:  # a cap on the user's own cache would evict their work
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "ac-jax")
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(cache)
        os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(2**29))
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    gc.disable()  # importing makes a million objects, and none of them is garbage
    importlib.import_module("ac_jax.backend.hardware").use_all_cores()
    # gymnax imports these to draw with, which takes longer than all the rest of a short run.
    deferred = {name: _loaded_on_use(name) for name in _DRAWING_LIBRARIES if name not in sys.modules}
    sys.modules.update(deferred)
    importlib.import_module("gymnax")
    for name in deferred:
        del sys.modules[name]
    importlib.import_module("ac_jax.cli.commands")
    gc.freeze()
    gc.enable()


def _loaded_on_use(name: str) -> types.ModuleType:
    def load(attribute: str) -> Any:
        if attribute.startswith("__"):  # the import system's own probing
            raise AttributeError(attribute)
        return getattr(importlib.import_module(name), attribute)

    module = types.ModuleType(name)
    vars(module)["__getattr__"] = load
    return module
