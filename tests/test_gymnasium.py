"""Gymnasium's environments, stepped on the host."""

import os
import threading

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium import spaces

import ac_jax as ac
from ac_jax.backend.keys import fast_key
from ac_jax.envs.adapters import adapted
from ac_jax.envs.adapters import gymnasium as adapter
from tests.helpers import KEY, assert_close, same_bits


class Corridor(gymnasium.Env):
    """Pays for naming a coin. Action 2 is illegal, and raises."""

    observation_space, action_space = spaces.Discrete(2, start=3), spaces.Discrete(3)

    def __init__(self, prize=1.0, breaks_after=np.inf):
        self.prize, self.breaks_after, self.steps = prize, breaks_after, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self._toss(), {"action_mask": np.int8([1, 1, 0])}

    def step(self, action):
        assert action != 2
        self.time, self.steps = self.time + 1, self.steps + 1
        if self.steps > self.breaks_after:
            raise OSError("the simulator broke")
        reward, ended = self.prize * (action == self.coin), self.time == 4
        info = {"action_mask": np.int8([1, 1, 0]), "process": os.getpid()} | (
            {"won": {"all": 7}} if ended else {}
        )
        return self._toss(), reward, ended, False, info

    def _toss(self):
        self.coin = self.np_random.integers(2)
        return self.coin + 3


def corridor(**fields):
    settings = {
        "model": ac.Tabular(),
        "algorithm": ac.ActorCritic(exploration=0.0),
        "num_envs": 4,
        "total_steps": 1600,
        "log_points": 4,
    }
    return ac.Config(Corridor, **settings | {"record": ("process", "won/all")} | fields)


@pytest.mark.parametrize(
    "name", ["CartPole-v1", "Blackjack-v1", pytest.param("Hopper-v5", marks=pytest.mark.slow)]
)
def test_the_adapter_gives_gymnasium_s_own_steps(name):
    environment, limit = adapted(f"gymnasium/{name}", adapter.Limit(12)), 12
    env = gymnasium.make(name, max_episode_steps=limit)
    env.action_space.seed(0)
    actions = np.array([[env.action_space.sample() for _ in range(60)] for _ in range(3)])

    def walk(key, actions):
        def step(position, inputs):
            transition, later = environment.step(inputs[0], position.state, inputs[1])
            return later, (position, transition)

        return jax.lax.scan(step, environment.reset(key), (jax.random.split(key, 60), actions))[1]

    with environment.running(3):
        positions, ours = jax.device_get(jax.jit(jax.vmap(walk))(jax.random.split(fast_key(KEY), 3), actions))
    for row in range(3):
        ended = True
        for t, action in enumerate(actions[row]):
            observation = env.reset(seed=int(positions.state["seed"][row, t]))[0] if ended else observation  # noqa: F821
            assert_close([part[row, t] for part in positions.observation], observation)
            observation, reward, terminated, truncated, _ = env.step(action)
            assert_close(
                ([part[row, t] for part in ours.next_observation], ours.reward[row, t]), (observation, reward)
            )
            assert (ours.terminated[row, t], ours.truncated[row, t]) == (
                terminated,
                truncated and not terminated,
            )
            ended = terminated or truncated
    assert ours.terminated.any() and (ours.truncated.any() or name == "Blackjack-v1")
    assert len(np.unique(positions.state["seed"])) == 3 + ours.ended[:, :-1].sum()


def test_a_factory_trains_under_its_mask_whether_or_not_there_are_workers(monkeypatch):
    config = corridor(env_options={"prize": 2.0})
    alone = ac.train(config, KEY, evaluate_every=2)
    assert alone.metrics["evaluation_return"][-1] > 7.5
    assert (alone.metrics["info/process"] == os.getpid()).all()
    assert (alone.metrics["info/won/all"] == 7 / 4).all() and (alone.metrics["final_info/won/all"] == 7).all()

    monkeypatch.setattr(adapter, "_SECONDS_PER_WORKER", 1e-9)
    monkeypatch.setattr(adapter, "cores", lambda: 3)
    shared = ac.train(config, KEY)
    assert same_bits(shared.agent, alone.agent) and (shared.metrics["info/process"] != os.getpid()).all()
    with pytest.raises(ac.TrainingError, match=r"Corridor failed: .*the simulator broke"):
        ac.train(config.replace(env_options={"breaks_after": 300}), KEY)


@pytest.mark.filterwarnings("ignore:.*unfinished")
def test_a_sweep_takes_its_seeds_in_turn_and_a_resumed_run_keeps_its_agent(tmp_path):
    config = corridor()
    study = ac.sweep(config, KEY, seeds=2, grid={"algorithm.actor_step": [0.0, 0.05]}, episodes=21)
    assert (study.scores()[0] < 2.8).all() and (study.scores()[1] > 3.7).all()
    assert same_bits(study.agent(1, 1).params, ac.train(config, study.keys[1]).agent.params)

    with pytest.raises(ZeroDivisionError):
        ac.train(
            config, KEY, directory=tmp_path, callback=lambda window: 1 / 0, evaluate_every=1, progress=False
        )
    first = ac.load(tmp_path, env=Corridor)
    resumed = ac.train(config, KEY, directory=tmp_path)
    assert not first.finished and resumed.metrics["steps"][-1] == 1600
    assert resumed.metrics["reward"][0] == first.metrics["reward"][0] < 0.9 < resumed.metrics["reward"][1]


def test_whole_episodes_and_an_object_that_cannot_be_pickled():
    lock = threading.Lock()
    config = ac.Config(
        lambda: gymnasium.wrappers.TimeLimit(Corridor() if lock else None, 3),
        {"max_steps_in_episode": 5},
        algorithm=ac.Reinforce(),
        model=ac.Tabular(),
        num_envs=3,
        total_steps=1500,
        log_points=2,
    )
    metrics = ac.train(config, KEY).metrics
    assert (metrics["episode_length"] == 3).all() and metrics["episode_return"][-1] > 2.5


def test_what_cannot_work_on_the_host_is_refused():
    config = ac.Config(gymnasium.make("CartPole-v1"))
    for transformed, key in ((jax.jit, KEY), (jax.vmap, KEY[None])):
        with pytest.raises(ac.ConfigError, match="use sweep"):
            transformed(lambda key: ac.train(config, key))(key)
    with pytest.raises(ac.ConfigError, match="not a vector"):
        ac.Config(gymnasium.make_vec("CartPole-v1", 2))
    with pytest.raises(ac.ConfigError, match="unknown gymnasium task"):
        ac.Config("gymnasium/this:CartPole-v1")  # Gymnasium would import the module
    with pytest.warns(UserWarning, match="did you mean 'process'"):
        corridor(record="proces")
