"""Environments written for gymnax 0.0.x train unchanged."""

import jax.numpy as jnp
import numpy as np
import pytest
from flax import struct
from gymnax.environments import environment, spaces

import ac_jax as ac
from ac_jax.envs.adapters import adapted
from tests.helpers import KEY
from tests.test_environments import walk


@struct.dataclass
class State:
    steps: int


@struct.dataclass
class Params:
    max_steps_in_episode: int = 5
    dies_at: int = 99


@struct.dataclass
class OtherName:
    max_steps: int = 5
    dies_at: int = 99


@struct.dataclass
class Inheriting(environment.EnvParams):
    dies_at: int = 5


class Old(environment.Environment):
    """Pays 1 a step, with the limit inside `done`, and no `time` in its state."""

    default_params = Params()

    def __init__(self, shows_steps=True):
        self.shows_steps = shows_steps

    def reset_env(self, key, params):
        return jnp.int32(0), State(0)

    def step_env(self, key, state, action, params):
        state = State(state.steps + 1)
        info = {"discount": self.discount(state, params)}
        return state.steps * self.shows_steps, state, 1.0, self.is_terminal(state, params), info

    def is_terminal(self, state, params):
        limit = 99 if isinstance(params, Inheriting) else getattr(params, "max_steps", None)
        return (state.steps >= (limit or params.max_steps_in_episode)) | (state.steps == params.dies_at)

    def observation_space(self, params):
        return spaces.Discrete(8)

    def action_space(self, params=None):
        return spaces.Discrete(2)


class ByMethod(Old):
    def default_params(self):
        return OtherName()


class WithoutLimit(Old):
    default_params = Inheriting()


class OwnBase(Old):
    """With the five-value `step` of gymnax 0.0.x itself."""

    is_terminated = Old.is_terminal

    def step(self, key, state, action, params):
        observation, state, reward, done, info = self.step_env(key, state, action, params)
        return jnp.where(done, 0, observation), State(jnp.where(done, 0, state.steps)), reward, done, info


@pytest.mark.parametrize(
    ("env", "params", "length", "terminates"),
    [
        (Old, None, 5, False),
        (Old, Params(dies_at=3), 3, True),
        (Old, Params(dies_at=5), 5, True),
        (ByMethod, None, 5, False),
        (WithoutLimit, None, 5, True),
        (WithoutLimit, Inheriting(max_steps_in_episode=2), 2, False),
        (OwnBase, None, 5, False),
        (OwnBase, Params(dies_at=3), 3, True),
    ],
)
def test_each_ending_has_its_kind_and_its_last_observation(env, params, length, terminates):
    transitions, observations = walk(adapted(env(), params), np.zeros(2 * length, np.int32))
    times = np.tile(np.arange(1, length + 1), 2)
    assert observations.tolist() == (times % length).tolist()
    assert transitions.terminated.tolist() == ((times == length) & terminates).tolist()
    assert transitions.truncated.tolist() == ((times == length) & (not terminates)).tolist()
    going_on = ~transitions.terminated
    assert (transitions.next_observation[0] == times)[going_on].all()


@pytest.mark.parametrize("kind", [Old, OwnBase])
def test_the_value_at_the_time_limit_is_that_of_going_on(kind):
    """Taken as termination, the limit would give 3.57."""
    method = ac.ActorCritic(gamma=0.9, optimizer="sgd")
    config = ac.Config(
        kind(shows_steps=False), algorithm=method, model=ac.Tabular(), num_envs=1, total_steps=5000
    )
    assert ac.train(config, KEY).agent.value(0) == pytest.approx(10, abs=0.01)
