"""Environments that do not keep gymnax's contract train rightly, and mistakes in them are named."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces as gymnasium
from gymnax import wrappers
from gymnax.environments import spaces
from gymnax.wrappers.compat import LegacyStepAPIWrapper
from gymnax.wrappers.purerl import GymnaxWrapper, LogWrapper, StickyActionWrapper

import ac_jax as ac
from ac_jax.envs.adapters import adapted
from tests.environments import Changed, Markov, match
from tests.helpers import KEY
from tests.test_environments import walk
from tests.toys import Toy, ToyParams, ToyState, last, tiny


def clock(**parts):
    return Toy(show=lambda state, params: jnp.float32(state.time[None]), **parts)


class Doubled(GymnaxWrapper):
    """Doubles the observations, and forgets the final one."""

    def reset(self, key, params):
        observation, state = self._env.reset(key, params)
        return 2 * observation, state

    def step(self, key, state, action, params):
        observation, *rest = self._env.step(key, state, action, params)
        return 2 * observation, *rest


class Raw(GymnaxWrapper):
    """Never resets."""

    def step(self, key, state, action, params):
        observation, state, reward, done, _ = self._env.step_env(key, state, action, params)
        return (
            observation,
            state,
            reward,
            done,
            self._env.is_truncated(state, params),
            {"final_observation": observation},
        )


def at_limit(state, params):
    return state.time >= params.max_steps_in_episode


def final_after_reset(key, observation, *rest):
    return observation, *rest[:-1], {"final_observation": observation}


def cut_at_two(key, observation, state, reward, terminated, truncated, info):
    return observation, state, reward, terminated, truncated | (state.time == 2), info


@pytest.mark.parametrize(
    ("env", "unit", "length", "terminates"),
    [
        (lambda: Doubled(clock()), 2, 4, False),
        (lambda: Changed(clock(), final_after_reset), 1, 4, False),
        (lambda: Raw(clock()), 1, 4, False),
        (lambda: Raw(clock(done=lambda state, params: state.time == 3)), 1, 3, True),
        (lambda: Changed(clock(), cut_at_two), 1, 2, False),
        (lambda: LogWrapper(Changed(clock(), cut_at_two)), 1, 2, False),
        (lambda: clock(done=at_limit), 1, 4, False),
        (lambda: Doubled(clock(done=at_limit)), 2, 4, False),
        (lambda: clock(done=lambda state, params: at_limit(state, params) | (state.time == 4)), 1, 4, True),
    ],
    ids=["stale final", "final after reset", "no reset", "no reset on termination", "a wrapper's own limit",
         "and logged", "limit in done", "both", "a true ending at the limit"],
)  # fmt: skip
def test_each_step_has_its_true_successor_and_kind_of_ending(env, unit, length, terminates):
    transitions, observations = walk(adapted(env()), np.zeros(2 * length, np.int32))
    times = np.tile(np.arange(1, length + 1), 2)
    assert transitions.next_observation[0].ravel().tolist() == (unit * times).tolist()
    assert observations.ravel().tolist() == (unit * (times % length)).tolist()
    assert transitions.terminated.tolist() == ((times == length) & terminates).tolist()
    assert transitions.truncated.tolist() == ((times == length) & (not terminates)).tolist()


def test_a_five_value_step_that_does_not_reset():
    env = Changed(
        Raw(clock()), lambda key, obs, state, reward, end, cut, info: (obs, state, reward, end | cut, {})
    )
    assert walk(adapted(env, None, "terminal"), np.zeros(6, np.int32))[1].ravel().tolist() == [
        1,
        2,
        3,
        0,
        1,
        2,
    ]


class Twice(Doubled):
    """Changes the observation's shape."""

    def reset(self, key, params):
        observation, state = self._env.reset(key, params)
        return jnp.tile(observation, 2), state

    def step(self, key, state, action, params):
        observation, *rest = self._env.step(key, state, action, params)
        return jnp.tile(observation, 2), *rest


def test_a_stale_final_observation_of_another_shape():
    transitions, _ = walk(adapted(Twice(clock())), np.zeros(5, np.int32))
    assert transitions.next_observation[0].tolist() == [[time, time] for time in (1, 2, 3, 4, 1)]
    with pytest.raises(ac.ConfigError, match="lacks the observation's shape"):
        adapted(Twice(clock(is_truncated=lambda state, params: state.time >= 3)))


def test_a_stale_final_observation_that_cannot_be_mended_is_an_error():
    env = Doubled(clock(is_truncated=lambda state, params: state.time >= 3))
    with pytest.raises(ac.TrainingError, match="final_observation"):
        ac.train(tiny(env), KEY)


@pytest.mark.parametrize(
    "wrapper",
    [
        LogWrapper,
        wrappers.FlattenObservationWrapper,
        LegacyStepAPIWrapper,
        lambda env: StickyActionWrapper(env, 0.2),
        lambda _: Markov(3, 2),
    ],
)
def test_environments_that_keep_the_contract_are_left_alone(wrapper):
    found = adapted(wrapper(ac.make("Breakout-MinAtar")), None, "bootstrap").interface
    assert not (found.never_resets or found.limit_terminates or found.doubtful_final)


@pytest.mark.parametrize(
    "space",
    [
        gymnasium.Discrete(3, start=5),
        gymnasium.MultiBinary((2, 2)),
        gymnasium.MultiDiscrete([[2, 3], [4, 1]], start=[[0, -1], [7, 3]]),
        gymnasium.Dict(a=gymnasium.Discrete(2, start=-4), b=gymnasium.Discrete(3)),
    ],
    ids=lambda space: type(space).__name__,
)
def test_actions_fill_gymnasium_s_spaces(space):
    agent = ac.train(tiny(Toy(actions=space, pay=lambda *_: 0.0), total_steps=4), KEY).agent
    actions = jax.device_get(agent.act(np.ones((400, 1)), KEY))
    each = [jax.tree.map(lambda array, row=row: array[row], actions) for row in range(400)]
    assert all(map(space.contains, each))
    assert len(set(map(str, each))) == len({str(space.sample()) for _ in range(2000)})


@pytest.mark.parametrize(
    ("space", "tails", "heads"),
    [
        (gymnasium.Discrete(2, start=7), 7, 8),
        (gymnasium.MultiBinary(1), [0], [1]),
        (gymnasium.MultiDiscrete([2, 3], start=[-1, 0]), [-1, 2], [0, 2]),
    ],
    ids=["Discrete", "MultiBinary", "MultiDiscrete"],
)
def test_gymnasium_s_observations_are_told_apart(space, tails, heads):
    env = Toy(
        observations=space,
        show=lambda state, params: jnp.where(state.coin < 0.5, np.array(tails), np.array(heads)),
    )
    assert ac.train(tiny(env, total_steps=2000), KEY).agent.act(np.array([tails, heads])).tolist() == [0, 1]


def test_an_observation_out_of_range_is_an_error_in_training_and_in_evaluation():
    env = Toy(
        observations=spaces.Discrete(2), show=lambda state, params: jnp.int32(params.unit * (state.time == 2))
    )
    agent = ac.train(tiny(env), KEY).agent
    for unit in (2.0, -1.0):
        with pytest.raises(ac.TrainingError, match=r"step 8, .*outside its Discrete space"):
            last(tiny(env, {"unit": unit}))
        with pytest.raises(ac.TrainingError, match="outside its Discrete space"):
            ac.evaluate(tiny(env, {"unit": unit}), agent, KEY)


class ParamsByMethod(Changed):
    def default_params(self):
        return ToyParams()


def changed(change):
    return Changed(match(), lambda key, *outcome: change(*outcome))


ENVIRONMENT_MISTAKES = {
    r"Toy.step failed in <lambda> \(test_stray_environments.py, line \d+\).*jnp.where": lambda: Toy(
        pay=lambda state, action, params: 1.0 if action else 0.0
    ),
    "Toy.reset failed in <lambda>.*AttributeError.*'speed'": lambda: Toy(
        show=lambda state, params: params.speed
    ),
    "same shapes and types": lambda: Toy(step_env=lambda *_: (jnp.ones(2), ToyState(0.0, 1), 0.0, False, {})),
    "step_env adds reward, terminated and info": lambda: Toy(
        step_env=lambda key, state, *_: (jnp.ones(1), state, 0.0)
    ),
    r"one number as reward, not float32 of shape \(2,\)": lambda: Toy(pay=lambda *_: jnp.ones(2)),
    r"reset must return \(observation, state\)": lambda: Toy(reset=lambda key, params: jnp.ones(1)),
    "where info is a dict": lambda: changed(lambda *outcome: outcome[:4]),
    r"state.time is int32 .* after reset and float32": lambda: changed(
        lambda obs, state, *rest: (obs, state.replace(time=0.5), *rest)
    ),
    r"observation is an array of shape \(2,\) after reset": lambda: changed(
        lambda obs, *rest: (obs[:1], *rest)
    ),
    "Toy.reset failed.*traced": lambda: Toy(reset=lambda key, params: params.unit > 0 or None),
    "Toy.action_space failed": lambda: Toy(actions=lambda params: gymnasium.Box(-params.unit, params.unit)),
    "not a method": lambda: ParamsByMethod(Toy(), None),
    "is empty": lambda: Toy(actions=spaces.Discrete(0)),
}


@pytest.mark.parametrize("message", ENVIRONMENT_MISTAKES)
def test_a_mistake_in_an_environment_gets_one_line(message):
    with pytest.raises(ac.ConfigError, match=message) as caught:
        ac.Config(ENVIRONMENT_MISTAKES[message]())
    assert "\n" not in str(caught.value)
