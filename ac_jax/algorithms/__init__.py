"""One short file per method. None knows about scans over time, devices or logs."""

from ac_jax.algorithms.a2c import A2C
from ac_jax.algorithms.actor_critic import ActorCritic
from ac_jax.algorithms.base import Algorithm, moments
from ac_jax.algorithms.interface import Batch, Experience, Learner
from ac_jax.algorithms.ppo import PPO
from ac_jax.algorithms.reinforce import Reinforce
from ac_jax.algorithms.trajectories import RolloutAlgorithm

__all__ = [
    "A2C",
    "PPO",
    "ActorCritic",
    "Algorithm",
    "Batch",
    "Experience",
    "Learner",
    "Reinforce",
    "RolloutAlgorithm",
    "moments",
]
