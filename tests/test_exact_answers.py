"""Small MDPs, solved exactly."""

import functools

import numpy as np
import pytest

import ac_jax as ac
from tests import oracles
from tests.environments import log_of, markov, random_mdp
from tests.helpers import KEY, TEXTBOOK, assert_close, train_many, with_weights

TRANSITIONS, REWARDS, START = random_mdp(0)
THETA = np.random.default_rng(5).normal(size=REWARDS.shape)
MU, RATE, V, Q = oracles.solve_average_reward(TRANSITIONS, REWARDS, oracles.softmax(THETA))
FORMS = ["td_error", "no_baseline", "action_value"]
STILL_ACTOR = {"actor_step": 0.0, "optimizer": "sgd", "gamma": 0.9}
EVERY_METHOD = [
    ac.ActorCritic(critic_step=0.5, **STILL_ACTOR),
    ac.ActorCritic(critic_step=0.3, trace_decay=0.9, **STILL_ACTOR),
    ac.ActorCritic(critic_step=0.5, estimator="action_value", **STILL_ACTOR),
    ac.A2C(critic_step=0.9, rollout_steps=12, **STILL_ACTOR),
    ac.PPO(critic_step=0.3, rollout_steps=12, **STILL_ACTOR),
    ac.Reinforce(critic_step=0.1, **STILL_ACTOR),
]
every_method = pytest.mark.parametrize(
    "method", EVERY_METHOD, ids=["td", "traces", "sarsa", "a2c", "ppo", "reinforce"]
)


@functools.cache
def sampled_gradients(estimator):
    """One update each from the stationary distribution, with exact values plus a constant."""
    method = ac.ActorCritic(estimator=estimator, objective="average_reward", actor_step=1.0, **TEXTBOOK)
    config = markov(TRANSITIONS, REWARDS, MU, algorithm=method, total_steps=1)
    critic = 2 + (Q if estimator == "action_value" else V[:, None])
    exact = with_weights(ac.train(config, KEY).agent, THETA, critic, average_reward=np.float32(RATE))
    return np.asarray(train_many(config, 200_000, start=exact).agent.params.actor, float) - THETA


@pytest.mark.parametrize("estimator", FORMS)
def test_each_form_has_the_exact_policy_gradient_as_its_mean(estimator):
    samples, exact = sampled_gradients(estimator), oracles.reward_rate_gradient(TRANSITIONS, REWARDS, THETA)
    error = samples.std(axis=0) / np.sqrt(len(samples))
    assert (np.abs(samples.mean(axis=0) - exact) < 4 * error).all()
    assert np.abs(exact / error).max() > 40, "the check has the power to fail"


def test_the_baseline_lowers_the_variance():
    with_baseline, *without = (sampled_gradients(estimator).var(axis=0).sum() for estimator in FORMS)
    assert with_baseline < 0.5 * min(without)


def evaluate_policy(method, **fields):
    config = markov(
        TRANSITIONS, REWARDS, START, algorithm=method, num_envs=128, total_steps=6_000_000, **fields
    )
    blank = ac.train(config.replace(algorithm=method.replace(critic_step=0.0, reward_step=0.0)), KEY).agent
    return ac.train(config, KEY, start=with_weights(blank, THETA))


@pytest.mark.parametrize("method", EVERY_METHOD[:5], ids=["td", "traces", "sarsa", "a2c", "ppo"])
@pytest.mark.slow
def test_the_critic_and_the_average_reward_converge(method):
    result = evaluate_policy(method.replace(objective="average_reward", critic_step=0.05), scale_rewards=True)
    values = np.asarray(result.agent.value(np.arange(4)))
    assert_close(values - values.mean(), V - V.mean(), atol=0.015)
    assert result.metrics["average_reward"][-1] == pytest.approx(RATE, abs=0.01)


@pytest.mark.parametrize("fields", [{}, {"center_rewards": True}], ids=str)
def test_discounted_values_are_in_the_environment_s_units_whatever_training_did(fields):
    result = evaluate_policy(EVERY_METHOD[0].replace(**fields), scale_rewards=True)
    exact = oracles.solve_discounted(TRANSITIONS, REWARDS, oracles.softmax(THETA), 0.9)
    assert_close(result.agent.value(np.arange(4)), exact, atol=0.08)


@every_method
def test_a_time_limit_bootstraps_from_the_true_successor(method):
    """Two absorbing states pay 1 and 0. A terminal limit gives 3.57, and the reset observation a blend."""
    config = markov(np.eye(2), [1, 0], [0.5, 0.5], limit=5, algorithm=method, num_envs=8, total_steps=60_000)
    assert_close(ac.train(config, KEY).agent.value(np.arange(2)), np.array([10, 0]), atol=0.01)


def test_a_terminal_time_limit_does_not_bootstrap():
    config = markov(np.eye(2), [1, 0], [1, 0], limit=5, algorithm=EVERY_METHOD[0], total_steps=20_000)
    assert ac.train(config.replace(time_limit="terminal"), KEY).agent.value(0) == pytest.approx(
        3.57, abs=0.02
    )


@pytest.mark.parametrize(
    "method",
    [ac.ActorCritic(trace_decay=0.9, **TEXTBOOK), ac.A2C(rollout_steps=10, gae_lambda=0.9, **TEXTBOOK)],
    ids=["traces", "a2c"],
)
def test_credit_does_not_cross_a_time_limit(method):
    """The first episode stays in a state that pays 0, so any change to its value came from the second."""
    runs = train_many(
        markov(np.eye(2), [1, 0], [0.5, 0.5], limit=5, logged=10, algorithm=method, total_steps=10), 16
    )
    visited = np.asarray(runs.state.episodes.position.state["log"])[:, 0, :, 0]
    values = np.asarray(runs.agent.params.critic)[(visited[:, 0] == 1) & (visited[:, 5] == 0), :, 0]
    assert len(values) and (values[:, 0] > 0).all() and (values[:, 1] == 0).all()


def test_the_trace_survives_until_an_episode_s_last_update():
    method = ac.ActorCritic(trace_decay=1.0, gamma=1.0, critic_step=0.5, **TEXTBOOK)
    chain = markov(
        np.eye(4, k=1) + np.diag([0, 0, 0, 1]),
        [0, 0, 1, 0],
        [1, 0, 0, 0],
        [3],
        algorithm=method,
        total_steps=3,
    )
    assert ac.train(chain, KEY).agent.value(np.arange(3)).tolist() == [0.5, 0.5, 0.5]


def test_a_positive_delta_raises_the_taken_action_s_probability_through_train():
    for sign in (1, -1):
        config = markov(np.eye(2), [sign, 0], [1, 0], algorithm=ac.ActorCritic(**TEXTBOOK), total_steps=1)
        result = ac.train(config, KEY)
        assert np.sign(result.agent.probabilities(0)[int(log_of(result)[0][0, 1])] - 0.5) == sign


def test_evaluation_counts_each_episode_once_and_whole():
    """Half the episodes take 1 step and half take 3. Counting whatever ends first would favour the short."""
    config = markov(
        np.eye(4, k=1) + np.diag([0, 0, 0, 1]), [1, 1, 1, 0], [0.5, 0, 0.5, 0], [3], total_steps=1
    )
    returns, lengths = ac.evaluate(config, ac.train(config, KEY).agent, KEY, episodes=2001)
    assert returns.shape == (2001,) and set(lengths.tolist()) == {1, 3} and (returns == lengths).all()
    assert returns.mean() == pytest.approx(2, abs=0.08)
