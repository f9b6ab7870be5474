import collections

import gymnax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnax.wrappers import FlattenObservationWrapper
from gymnax.wrappers.compat import LegacyStepAPIWrapper

import ac_jax as ac
from ac_jax.backend.keys import fast_key
from ac_jax.envs import spaces
from ac_jax.envs.adapters import adapted
from tests import oracles
from tests.environments import Changed, match
from tests.helpers import KEY, assert_close, same_bits, with_weights
from tests.toys import Toy

EVERY_ID = [name for name in gymnax.registered_envs if "MNIST" not in name]


def walk(task, actions):
    def step(position, inputs):
        transition, position = task.step(inputs[0], position.state, inputs[1])
        return position, (transition, position.observation[0])

    keys = jax.random.split(fast_key(KEY), len(actions))
    return jax.device_get(jax.jit(lambda: jax.lax.scan(step, task.reset(keys[0]), (keys, actions))[1])())


def test_the_pendulum_follows_the_course_s_equations():
    actions = np.tile(np.repeat([0, 2], 30), 10)
    transitions, _ = walk(adapted("PendulumSwingUp-v0"), actions)
    angle, speed = -np.pi, 0.0
    for action, reward, observed in zip(
        actions, transitions.reward, transitions.next_observation[0], strict=True
    ):
        speed += 0.05 * (action - 1 + 4.9 * np.sin(angle))
        angle = (angle + 0.05 * speed + np.pi) % (2 * np.pi) - np.pi
        assert_close((observed, reward), (np.array([angle, speed]), -abs(angle)))
        angle, speed = observed.tolist()  # the dynamics are chaotic
    assert not (transitions.terminated | transitions.truncated).any()
    fast, _ = adapted("PendulumSwingUp-v0").step(fast_key(KEY), jnp.array([1.0, 6.2]), 2)
    assert_close((fast.next_observation[0], fast.reward), (np.array([-np.pi, 0]), -np.pi))
    assert not fast.terminated


def test_tile_coding_shares_tiles_exactly_where_the_course_s_does():
    plan = ac.preset("PendulumSwingUp-v0").plan()
    model, space = plan.model.adapted_to(plan.environment), plan.environment.observations
    points = np.random.default_rng(0).uniform([-np.pi, -2 * np.pi], [np.pi, 2 * np.pi], (300, 2))
    ours = np.asarray(jax.vmap(lambda x: model.active_features(space, [x]))(points))
    theirs = np.array([oracles.course_tiles(*point) for point in points])
    assert ((ours[:, None] == ours) == (theirs[:, None] == theirs).all(axis=-1)).all()
    assert ours.min() >= 0 and ours.max() < model.feature_count(space) == 2304 and (np.diff(ours) > 0).all()


def test_accepting_everyone_earns_the_exact_rate():
    config = ac.Config("AccessControl-v0", model=ac.Tabular(), total_steps=64)
    agent = with_weights(ac.train(config, KEY).agent, actor=np.tile([0, 50], (44, 1)))
    rates, lengths = ac.evaluate(config, agent, KEY, episodes=64, horizon=20_000)
    assert rates.mean() == pytest.approx(2.18141, abs=0.01) and (lengths == 20_000).all()


@pytest.mark.parametrize("right", [2 - np.sqrt(2), 0.2])
def test_the_corridor_has_the_book_s_values(right):
    config = ac.Config("ShortCorridor-v0", model=ac.Tabular(), total_steps=64)
    agent = with_weights(ac.train(config, KEY).agent, actor=np.log([[1 - right, right]]))
    exact = -2 * (2 - right) / (right * (1 - right))
    assert ac.evaluate(config, agent, KEY, episodes=40_000).returns.mean() == pytest.approx(exact, rel=0.015)


@pytest.mark.parametrize(
    ("env", "time_limit", "length", "terminated"),
    [
        ("DiscountingChain-bsuite", None, 100, True),
        ("BernoulliBandit-misc", None, 100, True),
        ("DeepSea-bsuite", None, 8, True),  # both flags are set, and termination wins
        ("MountainCar-v0", None, 200, False),
        ("MountainCar-v0", "terminal", 200, True),
    ],
)
def test_what_the_first_ending_means(env, time_limit, length, terminated):
    transitions, observations = walk(adapted(env, None, time_limit), np.ones(length, np.int32))
    assert not (transitions.terminated | transitions.truncated)[:-1].any()
    assert (transitions.terminated[-1], transitions.truncated[-1]) == (terminated, not terminated)
    assert transitions.reward.dtype == np.float32
    assert not np.array_equal(transitions.next_observation[0][-1], observations[-1])


def test_no_time_limit_lifts_gymnax_s():
    transitions, _ = walk(adapted("Pendulum-v1", None, "none"), np.zeros((300, 1), np.float32))
    assert not transitions.truncated.any()


def test_five_value_environments_train_like_six_value_ones():
    six = ac.Config(match(), total_steps=640, time_limit="terminal")
    bare = Changed(
        match(), lambda key, obs, state, reward, end, cut, info: (obs, state, reward, end | cut, {})
    )
    assert same_bits(ac.train(six.replace(env=bare), KEY).agent, ac.train(six, KEY).agent)
    with pytest.raises(ac.ConfigError, match=r"five-value.*time_limit='terminal'"):
        ac.Config(Changed(Toy(is_truncated=lambda state, params: state.time > 3), bare._change))
    transitions, _ = walk(adapted(LegacyStepAPIWrapper(match()), None, "bootstrap"), np.zeros(4, np.int32))
    assert transitions.truncated.tolist() == [False, False, False, True]


def test_wrappers_and_environments_that_need_threefry_train():
    def noisy(key, obs, state, reward, *rest):
        return obs, state, reward + jax.random.poisson(key, 3.0), *rest

    env = Changed(FlattenObservationWrapper(match("grid")), noisy)
    assert ac.train(ac.Config(env, total_steps=6400, log_points=1), KEY).metrics["reward"][
        0
    ] == pytest.approx(3.7, abs=0.35)


def test_a_dict_space_may_describe_a_named_tuple():
    declared = match("dict").observation_space(None)
    example = collections.namedtuple("Observation", ["rest", "cue"])(np.zeros(2), np.int32(0))
    assert spaces.observation_space(declared, example).parts == (spaces.Part((2,)), spaces.Part((), 2))


@pytest.mark.slow
@pytest.mark.parametrize("env", EVERY_ID)
def test_every_registered_environment_trains_and_stays_finite(env, compilations):
    config = ac.Config(env, total_steps=12_800, log_points=5)
    result = ac.train(config, KEY)
    assert all(
        np.isfinite(leaf).all() for leaf in jax.tree.leaves((result.agent.params, result.metrics["td_error"]))
    )
    assert sum("advance" in str(entry) for entry in compilations) == 1
    assert np.isfinite(ac.evaluate(config, result.agent, KEY, episodes=2).returns).all()
