"""An environment assembled from functions, for tests that each need one small oddity."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from gymnax.environments import environment, spaces

import ac_jax as ac
from tests.helpers import KEY


class ToyParams(struct.PyTreeNode):
    unit: float = 1.0
    prize: float = 1.0
    extra: Any = None
    fixed: Any = struct.field(pytree_node=False, default=None)
    max_steps_in_episode: int = 4


class ToyState(struct.PyTreeNode):
    coin: Any
    time: Any
    kept: Any = None


class Toy(environment.Environment):
    """Shows a coin as ±`unit`, and pays `prize` for naming it. Any of its parts can be given instead."""

    default_params = ToyParams()

    def __init__(self, **parts):
        vars(self).update(parts)

    observations, actions, kept = spaces.Box(-jnp.inf, jnp.inf, (1,)), spaces.Discrete(2), None
    show = staticmethod(lambda state, params: params.unit * jnp.where(state.coin[None] < 0.5, -1.0, 1.0))
    pay = staticmethod(lambda state, action, params: params.prize * (action == (state.coin >= 0.5)))
    done = staticmethod(lambda state, params: jnp.asarray(False))

    def reset_env(self, key, params):
        state = ToyState(jax.random.uniform(key), jnp.int32(0), self.kept)
        return self.show(state, params), state

    def step_env(self, key, state, action, params):
        after = state.replace(coin=jax.random.uniform(key), time=state.time + 1)
        return self.show(after, params), after, self.pay(state, action, params), self.done(after, params), {}

    def observation_space(self, params):
        return self.observations

    def action_space(self, params):
        return self.actions(params) if callable(self.actions) else self.actions


COIN = Toy()
STEADY = Toy(show=lambda state, params: jnp.ones(1), pay=lambda state, action, params: params.prize)


def tiny(env=COIN, params=None, **fields):
    plain = {"stagger": False, "hold_noise": False}  # exact counts, and less to compile
    return ac.Config(
        env,
        params,
        **{"model": ac.Linear(), "num_envs": 4, "total_steps": 400, "log_points": 4} | plain | fields,
    )


def last(config, metric="reward", **options):
    return float(ac.train(config, KEY, **options).metrics[metric][-1])


def mean_return(config, agent, episodes=64):
    return float(ac.evaluate(config, agent, KEY, episodes).returns.mean())
