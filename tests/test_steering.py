"""Seeing and steering a run: the metrics of the learning, schedules, stopping, and diagnoses."""

import jax.numpy as jnp
import numpy as np
import pytest

import ac_jax as ac
from ac_jax.training.diagnosis import findings
from tests.environments import markov
from tests.helpers import KEY, TEXTBOOK, assert_close, same_bits
from tests.toys import COIN, STEADY, Toy, mean_return, tiny

pytestmark = pytest.mark.filterwarnings("ignore:.*unfinished")
LEARNING = tiny(total_steps=4000, log_points=20, algorithm=ac.ActorCritic(actor_step=0.005))


@pytest.mark.parametrize("method", [ac.ActorCritic(), ac.A2C(), ac.PPO()], ids=lambda x: type(x).__name__)
def test_explained_variance_is_the_share_that_the_state_can_explain(method):
    """The state pays ±2, and a random action adds ±1: so 4 of 5."""
    method = method.replace(gamma=0.0, actor_step=0.0)
    config = markov(np.full((2, 2, 2), 0.5), [[-3, -1], [1, 3]], [0.5, 0.5], algorithm=method, num_envs=16)
    metrics = ac.train(config.replace(total_steps=100_000, log_points=4), KEY).metrics
    assert metrics["explained_variance"][-1] == pytest.approx(0.8, abs=0.01)
    assert isinstance(method, ac.PPO) == ("kl" in metrics) and np.abs(metrics.get("kl", 0)).max() < 1e-6


def test_gradient_norms_and_every_schedule_against_the_first_steps_by_hand():
    """δ is the prize, 3; ∇v̂ is 1; and ∇ln π is ±½ for each of two actions."""

    def trained(anneal, critic_step):
        method = ac.ActorCritic(
            **TEXTBOOK | {"anneal": anneal}, gamma=0.0, actor_step=0.0, critic_step=critic_step
        )
        return ac.train(tiny(STEADY, {"prize": 3.0}, algorithm=method, num_envs=1, total_steps=5), KEY)

    metrics = trained(False, 0.0).metrics
    assert_close(metrics["critic_gradient_norm"], np.full(4, 3.0))
    assert_close(metrics["actor_gradient_norm"], np.full(4, 3 / np.sqrt(2)))
    done = np.linspace(0, 1, 5)
    for anneal, factors in (("Cosine", (1 + np.cos(np.pi * done)) / 2), (lambda share: share**2, done**2)):
        assert_close(trained(anneal, 0.5).agent.value([1.0]), 3 * (1 - np.prod(1 - 0.5 * factors)))
    with pytest.raises(ac.ConfigError, match="anneal='sine'"):
        ac.A2C(anneal="sine")


def test_a_user_s_schedule_is_asked_for_again(tmp_path):
    config = tiny(algorithm=ac.ActorCritic(anneal=jnp.cos))
    ac.save_config(tmp_path / "run.toml", config)
    with pytest.raises(ac.ConfigError, match="own anneal, cos"):
        ac.load_config(tmp_path / "run.toml", env=COIN)
    assert (
        ac.load_config(tmp_path / "run.toml", env=COIN, algorithm=config.algorithm).algorithm.anneal
        is jnp.cos
    )


def test_target_kl_bounds_how_far_an_update_goes():
    def first_update(target):
        method = ac.PPO(epochs=30, minibatches=1, actor_step=0.05, target_kl=target, anneal=False, clip=0.3)
        result = ac.train(tiny(algorithm=method, total_steps=128), KEY)
        p = result.agent.probabilities([1.0])
        return -np.log(4 * p[0] * p[1]) / 2, result.metrics

    (far, free), (near, held) = first_update(10.0), first_update(0.01)
    assert 0.01 < near < 0.025 < far / 2 and held["kl"][0] < 0.01 < free["kl"][0]
    assert held["clip_fraction"][0] == 0 and 0.5 < free["clip_fraction"][0] < 1


def test_stop_at_ends_at_the_first_evaluation_that_reaches_it(tmp_path):
    whole = ac.train(LEARNING, KEY, evaluate_every=1)
    first = np.argmax(whole.metrics["evaluation_return"] >= 3)
    for _ in range(2):  # the second call finds it solved
        stopped = ac.train(LEARNING, KEY, stop_at=3, directory=tmp_path)
        assert 0 < first < 19 and not stopped.finished
        assert same_bits(stopped.metrics, {name: x[: first + 1] for name, x in whole.metrics.items()})


def test_a_callback_stops_the_run_at_its_window_and_it_can_go_on(tmp_path):
    def stop(window):
        if window["steps"] == 600:
            raise ac.Stop

    seen = []
    stopped = ac.train(LEARNING, KEY, callback=[stop, seen.append], directory=tmp_path)
    assert stopped.metrics["steps"].tolist() == [window["steps"] for window in seen] == [200, 400, 600]
    assert stopped.state.clock == 150 and same_bits(ac.load_agent(tmp_path).params, stopped.agent.params)
    assert same_bits(ac.train(LEARNING, KEY, directory=tmp_path).state, ac.train(LEARNING, KEY).state)


def test_keep_best_outlasts_a_collapse_and_a_restart(tmp_path):
    method = ac.ActorCritic(
        anneal=lambda done: jnp.where(done < 0.5, 0.2, -1.0), critic_step=0.0
    )  # it unlearns
    config = LEARNING.replace(algorithm=method, total_steps=8000)
    results = [ac.train(config, KEY, keep="best", directory=tmp_path) for _ in range(2)]
    agents = [result.agent for result in results] + [
        ac.load_agent(tmp_path / "best"),
        ac.load_agent(tmp_path),
    ]
    returns = [mean_return(config, agent) for agent in agents]
    assert returns[0] == returns[1] == returns[2] > 3.5 and returns[3] < 1
    (sentence,) = results[0].diagnose()
    assert "far below its best" in sentence and "keep='best'" in sentence


def test_diagnoses_of_real_runs(command):
    assert ac.train(LEARNING, KEY).diagnose() == []
    assert (
        "No reward was ever seen" in ac.train(LEARNING.replace(env_params={"prize": 0.0}), KEY).diagnose()[0]
    )
    unending = tiny(params={"max_steps_in_episode": 5000})
    assert "No episode ever ended, in 100 steps" in ac.train(unending, KEY).diagnose()[0]
    blind = Toy(show=lambda state, params: jnp.ones(1))
    for step, cause in ((0.0, "critic explains none"), (30.0, "entropy had collapsed")):
        result = ac.train(
            LEARNING.replace(env=blind, algorithm=ac.ActorCritic(gamma=0.0, actor_step=step)), KEY
        )
        assert [cause in sentence for sentence in result.diagnose()] == [True]
    assert len(ac.pictures.diagnostics(result).axes) == 6
    printed = command(
        "train",
        "MountainCar-v0",
        "--preset",
        "none",
        "--model",
        "Linear",
        "--total-steps",
        200,
        "--num-envs",
        2,
    )
    assert "No episode ever ended" in printed


def test_noise_alone_is_never_called_a_collapse():
    for seed in range(200):
        returns = np.minimum(np.linspace(0, 3, 100), 1) + np.random.default_rng(seed).normal(0, 0.5, 100)
        counts, ones = np.arange(1, 101), np.ones(100)
        metrics = {
            "steps": counts,
            "episodes": counts,
            "episode_return": returns,
            "reward": ones,
            "entropy": ones,
        }
        assert not list(findings(LEARNING, metrics))
