"""What is chosen where a config leaves it open. It follows from the spaces, the time limit and the budget."""

from typing import Any

from ac_jax.algorithms import Algorithm
from ac_jax.envs.environment import Environment
from ac_jax.models.base import Model
from ac_jax.models.linear import Tabular
from ac_jax.models.neural import MLP, Conv

_LARGEST_TABLE = 4096  # weights; beyond that, a network's generalising pays
_USUAL_STEPS = 1_000_000 / 64  # of each environment


def model_for(environment: Environment, algorithm: Algorithm) -> Model:
    """A table where it is small, since that represents any policy exactly."""
    space, actions = environment.observations.unmasked, environment.actions
    is_table = actions.discrete and all(part.categories and not part.shape for part in space.parts)
    # A step size or an optimiser that the user has chosen was chosen for a network.
    if is_table and algorithm.optimizer == "adam" and algorithm.actor_step is None:
        return Tabular() if Tabular().feature_count(space) * (actions.size + 1) <= _LARGEST_TABLE else MLP()
    network = network_for(environment, sharp=environment.time_limit == "none")
    # Where rewards are rare, a plain convolution can unlearn them for good.
    return network.replace(layer_norm=True) if isinstance(network, Conv) else network


def network_for(environment: Environment, sharp: bool) -> Model:
    """Continuous control, and tasks that never end, need a sharper critic than tanh layers learn in time."""
    space = environment.observations.unmasked
    if len(space.parts[0].shape) == 3 and Conv().fits(space):
        return Conv()
    return MLP() if environment.actions.discrete and not sharp else MLP(activation="relu", layer_norm=True)


def by_the_book(model: Model, algorithm: Algorithm) -> bool:
    """A linear model under plain SGD gets nothing that the textbook's update lacks."""
    return not model.neural and algorithm.optimizer == "sgd"


def switches(model: Model, algorithm: Algorithm) -> dict[str, Any]:
    """By their names in `Config`. `Linear` has no bias, so it needs its constant features left constant."""
    on = not by_the_book(model, algorithm)
    return {
        "normalize_observations": model.neural or (on and not model.sparse and "scale"),
        "scale_rewards": on and "relative",
        "stagger": on,
        "hold_noise": on,
    }


def completed(algorithm: Algorithm, model: Model, environment: Environment, steps_each: float) -> Algorithm:
    """The method, with all its open fields settled, for a run of so many steps in each environment."""
    endless, limit, gamma = environment.time_limit == "none", environment.longest_episode, 0.99
    # A network's errors add up along the horizon, and steer the actor wrongly where they outweigh the
    # differences between actions. Those are smallest in smooth control, and in tasks with no ending.
    if model.neural and endless:
        gamma = 0.95
    elif model.neural and limit and not environment.actions.discrete:
        gamma = min(max(1 - 6 / limit, 0.95), 0.99)
    algorithm = algorithm.filled(gamma=gamma)
    # Where nothing ends, all values share an offset that would swamp their differences.
    centring = endless and algorithm.can_centre and not by_the_book(model, algorithm)
    algorithm = algorithm.filled(reward_step=0.1 if centring and algorithm.center_rewards is None else 0.01)
    settled: Any = algorithm.filled(center_rewards=centring).with_default_steps(model, environment)
    if getattr(algorithm, "slow_critic", 1) is None and settled.slow_critic:
        # A short run has no time to wait for a slow critic.
        return settled.replace(slow_critic=min(settled.slow_critic * max(_USUAL_STEPS / steps_each, 1), 1.0))
    return settled
