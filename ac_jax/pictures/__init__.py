"""Pictures of one run: its learning curve, its value and policy maps, and an episode."""

from ac_jax.pictures.episodes import episode_gif
from ac_jax.pictures.runs import learning_curve, maps

__all__ = ["episode_gif", "learning_curve", "maps"]
