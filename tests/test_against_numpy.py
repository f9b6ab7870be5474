"""`train` logs its steps; a plain NumPy agent replays them and must reach the same weights."""

import numpy as np
import pytest

import ac_jax as ac
from tests import oracles
from tests.environments import Echo, log_of, markov, random_mdp
from tests.helpers import KEY, TEXTBOOK, assert_close, with_weights

STEPS = {"actor_step": 0.3, "critic_step": 0.2, "gamma": 0.9, **TEXTBOOK}
AVERAGE = {"objective": "average_reward", "reward_step": 0.1}
EPISODIC = {"terminal": [3], "limit": 4}


def trained(method, task, steps):
    config = markov(
        *random_mdp(1),
        logged=2 * steps,
        algorithm=method,
        total_steps=steps * task.get("num_envs", 1),
        **task,
    )
    result = ac.train(config, KEY)
    return result, (*result.agent.params, result.agent.average_reward)


@pytest.mark.parametrize(
    ("fields", "task"),
    [
        ({}, EPISODIC),
        ({"discount_actor": True, "entropy": 0.3, "anneal": True}, EPISODIC | {"num_envs": 3}),
        (AVERAGE, {}),
        (AVERAGE | {"estimator": "no_baseline"}, {"limit": 5}),
        (AVERAGE | {"estimator": "action_value"}, {}),
        ({"estimator": "action_value"}, {"terminal": [3]}),
        ({"center_rewards": True, "reward_step": 0.1}, {}),
        ({"trace_decay": 0.8, "actor_trace_decay": 0.5, "discount_actor": True, "entropy": 0.3}, EPISODIC),
        (AVERAGE | {"trace_decay": 0.7}, {"num_envs": 3}),
        ({"trace_decay": 0.5}, EPISODIC | {"num_envs": 512}),  # on two devices
        (AVERAGE | {"trace_decay": 0.5}, {"num_envs": 513}),  # with a spare environment
        ({}, EPISODIC | {"num_envs": 4100}),  # in chunks that overlap
        (AVERAGE, {"num_envs": 4101}),  # in chunks, with a spare environment
    ],
    ids=str,
)
def test_actor_critic(fields, task):
    method, updates = ac.ActorCritic(**STEPS | fields), 60 if task.get("num_envs", 1) < 100 else 8
    result, learned = trained(method, task, updates)
    logs, last_actions = log_of(result), result.state.episodes.action
    if last_actions is not None:
        logs = [
            np.vstack([log, [0, action, 0, 0, 0, 0]]) for log, action in zip(logs, last_actions, strict=True)
        ]
    assert np.abs(learned[0]).max() > 0.05
    assert_close(learned, oracles.actor_critic(logs, (4, 3), method, updates))


@pytest.mark.parametrize(
    ("method", "task"),
    [
        (ac.A2C(rollout_steps=10, gae_lambda=0.7, **STEPS | {"entropy": 0.2}), EPISODIC | {"num_envs": 3}),
        (ac.A2C(rollout_steps=10, **STEPS | AVERAGE), {"limit": 3, "num_envs": 261}),
        (ac.PPO(rollout_steps=10, epochs=3, minibatches=1, clip=0.02, **STEPS | {"entropy": 0.2}), EPISODIC),
        (ac.PPO(rollout_steps=10, epochs=2, minibatches=1, **STEPS | AVERAGE), {"num_envs": 61}),
        (
            ac.PPO(rollout_steps=10, epochs=2, minibatches=1, **STEPS | {"actor_step": 30.0}),
            EPISODIC | {"num_envs": 8},
        ),
    ],
    ids=["a2c", "average a2c", "ppo", "average ppo", "ppo with ratios over 3"],
)
def test_rollout_methods(method, task):
    result, learned = trained(method, task, 40)
    assert_close(learned, oracles.rollout_method(log_of(result), (4, 3), method, 4))
    if method.actor_step > 10:
        uncapped = oracles.rollout_method(log_of(result), (4, 3), method, 4, cap=np.inf)
        assert np.abs(uncapped[0] - learned[0]).max() > 0.1, "this case must reach the cap"


@pytest.mark.parametrize("steps", [12, 10])
def test_ppo_uses_each_sample_once_an_epoch(steps):
    tiny = {"actor_step": 0.0, "critic_step": 1e-5}
    method = ac.PPO(rollout_steps=steps, epochs=2, minibatches=4, **STEPS | tiny)
    result, learned = trained(method, EPISODIC | {"num_envs": 4}, steps)
    expected = oracles.rollout_method(log_of(result), (4, 3), method.replace(epochs=8), 1)
    assert_close(learned[1], expected[1], rtol=1e-3, atol=0)


@pytest.mark.parametrize(
    ("fields", "num_envs"), [({"baseline": False}, 1), ({"discount_actor": True}, 3), ({}, 301)], ids=str
)
def test_reinforce(fields, num_envs):
    method = ac.Reinforce(**STEPS | {"actor_step": 0.05} | fields)
    result, learned = trained(method, {"terminal": [3], "limit": 8, "num_envs": num_envs}, 60)
    logs = log_of(result)
    assert_close(learned, oracles.reinforce(logs, (4, 3), method))
    assert result.metrics["steps"][-1] == sum(map(len, logs)) > num_envs * (60 - 8)


@pytest.mark.parametrize("trace_decay", [None, 0.0])
def test_linear_gaussian(trace_decay):
    method = ac.ActorCritic(trace_decay=trace_decay, **STEPS | {"actor_step": 0.005})
    config = ac.Config(
        Echo(), time_limit="none", algorithm=method, model=ac.Linear(), num_envs=1, total_steps=20
    )
    result = ac.train(config, KEY)
    theta, w = np.zeros((2, 2)), np.zeros(2)
    for entry in log_of(result)[0]:
        x, (action, reward), following = entry[:2], entry[2:4], entry[4:]
        mean, std = x @ theta[:, 0], np.exp(x @ theta[:, 1])
        delta = reward + 0.9 * following @ w - x @ w
        theta += 0.005 * delta * np.outer(x, [(action - mean) / std**2, (action - mean) ** 2 / std**2 - 1])
        w += 0.2 * delta * x
    assert_close(result.agent.params, (theta, w[:, None]))


def test_a_mean_far_outside_the_bounds_scores_the_sampled_action_and_sends_the_clipped_one():
    method = ac.ActorCritic(**STEPS | {"actor_step": 0.01, "critic_step": 0.0})
    config = ac.Config(
        Echo(0.5), time_limit="none", algorithm=method, model=ac.Linear(), num_envs=1, total_steps=20
    )
    far = with_weights(ac.train(config, KEY).agent, actor=[[1e4, 0], [0, 0]], critic=[[0], [0]])
    result = ac.train(config, KEY, start=far)
    assert set(log_of(result)[0][:, 2]) == {-0.5, 0.5}
    # Scoring the clipped action, thousands of σ from the mean, would move the weights by as much.
    assert 0 < np.abs(result.agent.params.actor - far.params.actor).max() < 0.5


def test_metrics_are_those_of_the_logged_steps_in_raw_units():
    config = markov(*random_mdp(2), **EPISODIC, logged=40, total_steps=40, log_points=4, scale_rewards=True)
    result = ac.train(config.replace(algorithm=ac.ActorCritic(actor_step=0.0, critic_step=0.0)), KEY)
    log = log_of(result)[0]
    ends = np.flatnonzero(log[:, 4] + log[:, 5])
    episodes = np.split(log[:, 2], ends + 1)[:-1]
    windows = [[e for e, end in zip(episodes, ends, strict=True) if end // 10 == index] for index in range(4)]
    expected = {
        "steps": np.array([10, 20, 30, 40]),
        "episodes": np.cumsum([len(window) for window in windows]),
        "reward": log[:, 2].reshape(4, 10).mean(axis=1),
        "episode_return": np.array([np.mean([e.sum() for e in window]) for window in windows]),
        "episode_length": np.array([np.mean([len(e) for e in window]) for window in windows]),
        "td_error": np.sqrt((log[:, 2] ** 2).reshape(4, 10).mean(axis=1)),  # the critic stays at 0
        "entropy": np.full(4, np.log(3)),
    }
    assert_close({name: result.metrics[name] for name in expected}, expected)
