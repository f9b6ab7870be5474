"""Pictures of one run: its learning curve, its diagnostics, its value and policy maps, and an episode."""

from ac_jax.pictures.episodes import episode_gif
from ac_jax.pictures.runs import diagnostics, learning_curve, maps

__all__ = ["diagnostics", "episode_gif", "learning_curve", "maps"]
