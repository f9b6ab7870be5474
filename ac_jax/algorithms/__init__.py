"""One short file for each method, which reads like its box."""

from ac_jax.algorithms.a2c import A2C
from ac_jax.algorithms.actor_critic import ActorCritic
from ac_jax.algorithms.base import Algorithm, moments
from ac_jax.algorithms.collection import Episodes, Steps
from ac_jax.algorithms.interface import Batch, Experience, Learner, Run
from ac_jax.algorithms.off_policy import OffPolicyAlgorithm
from ac_jax.algorithms.ppo import PPO
from ac_jax.algorithms.reinforce import Reinforce
from ac_jax.algorithms.sac import SAC
from ac_jax.algorithms.td3 import TD3
from ac_jax.algorithms.trajectories import RolloutAlgorithm
from ac_jax.models.base import Head

__all__ = [
    "A2C",
    "PPO",
    "SAC",
    "TD3",
    "ActorCritic",
    "Algorithm",
    "Batch",
    "Episodes",
    "Experience",
    "Head",
    "Learner",
    "OffPolicyAlgorithm",
    "Reinforce",
    "RolloutAlgorithm",
    "Run",
    "Steps",
    "moments",
]
