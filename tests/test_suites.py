"""Every suite's adapter, against the suite's own raw steps. The slow tier has the real suites installed."""

import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ac_jax as ac
from ac_jax.backend.carrying import as_given
from ac_jax.backend.keys import fast_key
from ac_jax.envs import adapters
from tests.helpers import KEY, assert_close, same_bits

LIMIT, FAR = 6, 10**6


def brax_step(env, key, state, action):
    state = env.step(state, action)
    return state.obs, state.reward, state.done


def jumanji_step(env, key, state, action):
    step = env.step(state, action)[1]
    return step.observation, step.reward, step.last()


def craftax_step(env, key, state, action):
    observation, _, reward, done, _ = env.step(key, state, action, env.default_params)
    return observation, reward, done


def navix_step(env, key, state, action):
    step = env.step(state, action)
    return step.observation, step.reward, step.is_termination()


def pgx_step(env, key, state, action):
    state = env.step(state, action, key)
    return (
        {"observation": state.observation, "action_mask": state.legal_action_mask},
        state.rewards[0],
        state.terminated,
    )


# An id, its options, its raw step, and a limit under which random play meets both kinds of ending, if it can.
# The raw task's own limit is always far later.
SUITES = {
    "brax/inverted_pendulum": ({"backend": "positional"}, brax_step, 9, True),
    "playground/CartpoleBalance": ({}, brax_step, LIMIT, False),
    "jumanji/Snake-v1": ({"num_rows": 4, "num_cols": 4}, jumanji_step, 3, True),
    "craftax/Craftax-Classic-Symbolic-v1": ({}, craftax_step, LIMIT, False),
    "navix/Navix-Empty-Random-5x5-v0": ({}, navix_step, 12, True),
    "pgx/minatar-breakout": ({}, pgx_step, 10, True),
}


def config_for(name, **fields):
    options, _, limit, _ = SUITES[name]
    params = {"max_timesteps" if "craftax" in name else "max_steps_in_episode": limit}
    return ac.Config(name, params, env_options=options, **fields)


@pytest.mark.slow
@pytest.mark.parametrize("name", SUITES)
def test_an_adapter_gives_the_suite_s_own_steps(name):
    options, raw_step, limit, terminates = SUITES[name]
    environment, env = config_for(name).plan().environment, ac.make(name, **options)
    space, wrapped = environment.actions, environment.env.clock is None

    def step(position, key):
        part, state = space.parts[0], position.state["task"] if wrapped else position.state
        draw = jax.random.fold_in(key, 5)
        action = (
            jax.random.randint(draw, (), 0, part.categories)
            if space.discrete
            else jax.random.uniform(draw, part.shape, minval=-1)
        )
        transition, later = environment.step(key, position.state, action)
        move_key = jax.random.split(environment.interface.key(key))[0]
        observation, reward, done = raw_step(env, move_key, as_given(state), action)
        return later, (
            transition,
            later.observation,
            environment.observations.split(observation),
            reward,
            done,
        )

    def walk(key):
        return jax.lax.scan(step, environment.reset(key), jax.random.split(key, 3 * limit))[1]

    ours, going_on, observations, rewards, done = jax.device_get(
        jax.jit(jax.vmap(walk))(jax.random.split(fast_key(KEY), 40))
    )
    assert_close((ours.next_observation, ours.reward), (observations, rewards), rtol=1e-3, atol=1e-4)
    assert (ours.terminated == (done != 0)).all() and ours.terminated.any() == terminates
    time = np.zeros(40, int)
    for index in range(3 * limit):
        time += 1
        assert (ours.truncated[:, index] == ((time == limit) & ~ours.terminated[:, index])).all()
        time[ours.ended[:, index]] = 0
    assert ours.truncated.any()
    assert same_bits(*([part[~ours.ended] for part in parts] for parts in (going_on, ours.next_observation)))
    starts = np.concatenate([part[ours.ended].reshape(ours.ended.sum(), -1) for part in going_on], axis=1)
    variety = {"pgx": 2, "navix": 20, "jumanji": 100}.get(name.split("/")[0], len(starts))
    assert len(np.unique(starts, axis=0)) >= variety, "each episode gets a fresh start"


@pytest.mark.slow
@pytest.mark.parametrize("name", SUITES)
def test_a_suite_s_task_trains_saves_loads_sweeps_and_evaluates(name, tmp_path):
    model, method = ac.MLP((8,)), ac.A2C(rollout_steps=2)
    config = config_for(name, model=model, algorithm=method, num_envs=2, total_steps=160, log_points=2)
    study = ac.sweep(config, KEY, seeds=2, directory=tmp_path / "study", score="reward")
    result = ac.train(config, study.keys[1])
    assert result.metrics["episodes"][-1] >= 160 // SUITES[name][2] - 2
    assert_close(
        result.metrics["reward"][0], ac.load_study(tmp_path / "study").metrics["reward"][0, 1, 0], atol=0.01
    )
    ac.save(tmp_path / "run", result)
    loaded = ac.load(tmp_path / "run")
    assert same_bits(loaded.state, result.state) and loaded.config.env_options == config.env_options
    evaluation = ac.evaluate(loaded.config, ac.load_agent(tmp_path / "run"), KEY, 2)
    assert np.isfinite(evaluation.returns).all() and (evaluation.lengths <= SUITES[name][2]).all()


@pytest.mark.slow
def test_jumanji_s_masks_keep_every_action_legal():
    """An illegal action ends Knapsack with no reward, and Minesweeper's mask is joint."""
    result = ac.train(ac.preset("jumanji/Knapsack-v1", "ppo").replace(total_steps=100_000), KEY)
    assert result.metrics["episode_return"].min() > 12.5

    env = ac.make("jumanji/Minesweeper-v0")
    agent = ac.train(ac.Config(env, model=ac.Linear(), num_envs=4, total_steps=40), KEY).agent
    observation = env.reset(KEY)[1].observation._replace(
        action_mask=jnp.zeros((10, 10), bool).at[7, 2].set(True)
    )
    assert agent.act(observation, KEY).tolist() == [7, 2]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "message"),
    [
        (lambda: "jumanji/Connector-v3", "several agents"),
        (lambda: "pgx/tic_tac_toe", "2 players"),
        (lambda: "Brax/hoper", "did you mean 'hopper'"),
        (lambda: __import__("brax.envs").envs.create("fast"), "without its AutoResetWrapper"),
    ],
)
def test_a_task_that_cannot_work_says_why(env, message):
    with pytest.raises(ac.ConfigError, match=message):
        ac.Config(env())


@pytest.mark.parametrize("package", sorted(adapters._SUITES.keys() - {"gymnasium"}))
def test_a_missing_suite_names_its_install_command(package, monkeypatch):
    for name in [package, *(name for name in sys.modules if name.startswith(f"{package}."))]:
        monkeypatch.setitem(sys.modules, name, None)
    suite = adapters._SUITES[package]
    with pytest.raises(ac.ConfigError, match=f"uv sync --extra {suite}"):
        ac.Config(f"{suite}/Craftax-Symbolic-v1")
