"""Actor-critic reinforcement learning in JAX.

Names load on first use, so importing this is quick and starts no JAX backend.
"""

import importlib
from typing import TYPE_CHECKING, Any

from ac_jax.version import __version__ as __version__

if TYPE_CHECKING:
    from ac_jax import core as core
    from ac_jax import pictures as pictures
    from ac_jax.algorithms import A2C as A2C
    from ac_jax.algorithms import PPO as PPO
    from ac_jax.algorithms import SAC as SAC
    from ac_jax.algorithms import TD3 as TD3
    from ac_jax.algorithms import ActorCritic as ActorCritic
    from ac_jax.algorithms import Reinforce as Reinforce
    from ac_jax.backend.hardware import use_all_cores as use_all_cores
    from ac_jax.envs.adapters import make as make
    from ac_jax.envs.ranges import LogUniform as LogUniform
    from ac_jax.envs.ranges import Uniform as Uniform
    from ac_jax.errors import ConfigError as ConfigError
    from ac_jax.errors import Stop as Stop
    from ac_jax.errors import StorageError as StorageError
    from ac_jax.errors import TrainingError as TrainingError
    from ac_jax.models.agent import Agent as Agent
    from ac_jax.models.linear import Linear as Linear
    from ac_jax.models.linear import Tabular as Tabular
    from ac_jax.models.linear import TileCoding as TileCoding
    from ac_jax.models.neural import MLP as MLP
    from ac_jax.models.neural import Conv as Conv
    from ac_jax.models.neural import Recurrent as Recurrent
    from ac_jax.runner.train import train as train
    from ac_jax.runner.watching import TensorBoard as TensorBoard
    from ac_jax.storage.checkpoints import load_agent as load_agent
    from ac_jax.storage.config_files import load_config as load_config
    from ac_jax.storage.config_files import save_config as save_config
    from ac_jax.storage.exporting import export as export
    from ac_jax.storage.preset_files import preset as preset
    from ac_jax.storage.preset_files import presets as presets
    from ac_jax.storage.results import load as load
    from ac_jax.storage.results import save as save
    from ac_jax.sweeps.comparing import compare as compare
    from ac_jax.sweeps.comparison import Comparison as Comparison
    from ac_jax.sweeps.found import Search as Search
    from ac_jax.sweeps.running import load_study as load_study
    from ac_jax.sweeps.running import sweep as sweep
    from ac_jax.sweeps.searching import search as search
    from ac_jax.sweeps.study import Study as Study
    from ac_jax.training.config import Config as Config
    from ac_jax.training.evaluation import evaluate as evaluate
    from ac_jax.training.result import Result as Result

_HOMES = {
    "algorithms": "A2C ActorCritic PPO Reinforce SAC TD3",
    "backend.hardware": "use_all_cores",
    "runner.train": "train",
    "envs.adapters": "make",
    "errors": "ConfigError Stop StorageError TrainingError",
    "models.agent": "Agent",
    "models.linear": "Linear Tabular TileCoding",
    "models.neural": "Conv MLP Recurrent",
    "storage.checkpoints": "load_agent",
    "storage.config_files": "load_config save_config",
    "storage.exporting": "export",
    "storage.preset_files": "preset presets",
    "storage.results": "load save",
    "envs.ranges": "LogUniform Uniform",
    "sweeps.comparing": "compare",
    "sweeps.comparison": "Comparison",
    "sweeps.found": "Search",
    "sweeps.searching": "search",
    "sweeps.running": "load_study sweep",
    "sweeps.study": "Study",
    "training.config": "Config",
    "training.evaluation": "evaluate",
    "training.result": "Result",
    "runner.watching": "TensorBoard",
}
_HOME_OF = {name: module for module, names in _HOMES.items() for name in names.split()}
__all__ = sorted([*_HOME_OF, "core", "pictures"])


def __getattr__(name: str) -> Any:
    if name in _HOME_OF:
        return getattr(importlib.import_module(f"ac_jax.{_HOME_OF[name]}"), name)
    if name in __all__:
        return importlib.import_module(f"ac_jax.{name}")
    raise AttributeError(f"module 'ac_jax' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
