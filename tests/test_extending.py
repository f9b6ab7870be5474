"""There is room for other methods and other environments, written outside the package."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ac_jax as ac
from ac_jax import core
from ac_jax.algorithms import Experience
from ac_jax.envs.environment import Environment, Position, Transition
from ac_jax.envs.spaces import Part, Space
from tests.helpers import KEY, assert_close, same_bits
from tests.replay_method import Replay
from tests.toys import COIN, mean_return, tiny


@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1"])
def test_the_one_step_box_is_the_step_written_by_hand(env):
    method = ac.ActorCritic(
        optimizer="sgd",
        actor_step=0.3,
        critic_step=0.2,
        entropy=0.0,
        anneal=False,
        discount_actor=True,
        gamma=0.99,
    )
    config = tiny(env, algorithm=method, model=ac.MLP((5,)), num_envs=1, total_steps=1)
    seen = []

    class Watched(ac.ActorCritic):
        def update(self, learner, rollout, batch):
            rollout = rollout._replace(
                time=rollout.time + 3, next_observation=[rollout.next_observation[0] + 1]
            )
            jax.debug.callback(
                lambda *both: seen.extend(both), learner.agent, jax.tree.map(lambda x: x[0, 0], rollout)
            )
            return super().update(learner, rollout, batch)

    fields = {
        "algorithm": Watched(**method.changes()),
        "normalize_observations": False,
        "scale_rewards": True,
    }
    after = ac.train(config.replace(**fields), KEY).agent
    jax.effects_barrier()
    (agent, step), (theta, w) = seen, seen[0].params
    assert isinstance(step, Experience)

    def v(w, observation):
        return agent.critic(w, observation)[0]

    delta = core.td_error(v(w, step.observation), step.reward, 0.99, v(w, step.next_observation))
    w = core.update_parameters(w, jax.grad(v)(w, step.observation), 0.2 * delta)
    score = core.log_policy_gradient(agent.policy, theta, step.observation, step.action)
    theta = core.update_parameters(theta, score, 0.3 * 0.99**3 * delta)
    assert_close(after.params, (theta, w), rtol=1e-6, atol=1e-7)
    assert abs(delta) > 0.5


@pytest.mark.filterwarnings("ignore:.*unfinished")
def test_a_method_with_a_replay_buffer_trains_sweeps_and_resumes(tmp_path):
    config = tiny(algorithm=Replay(gamma=0.5), model=ac.MLP((8,)), total_steps=40_000)
    whole = ac.train(config, KEY)
    assert mean_return(config, whole.agent) > 3.8
    assert_close(whole.agent.value([1.0]), 2.0, rtol=0.05)
    assert whole.state.learner.shared["buffer"].valid.all()

    with pytest.raises(ZeroDivisionError):
        ac.train(config, KEY, directory=tmp_path, callback=lambda window: 1 / 0, evaluate_every=1)
    assert not ac.load(tmp_path, env=COIN, algorithm=Replay()).finished
    assert same_bits(ac.train(config, KEY, directory=tmp_path).state, whole.state)
    assert same_bits(ac.load_agent(tmp_path).params.twin, whole.agent.params.twin)

    study = ac.sweep(config, KEY, seeds=2, grid={"algorithm.tau": [0.0, 0.1]}, score="reward")
    assert_close(
        np.array([study.agent(setting).value([1.0]) for setting in (0, 1)]), np.array([1.0, 2.0]), rtol=0.15
    )


class Bandit(Environment):
    """Arm 1 pays."""

    def reset(self, key):
        return Position([jnp.int32(0)], ())

    def step(self, key, state, action):
        position = self.reset(key)
        return Transition(
            jnp.float32(action == 1), position.observation, jnp.bool(True), jnp.bool(False)
        ), position


def test_an_environment_needs_nothing_of_gymnax(tmp_path):
    observations, actions = (Space(jax.tree.structure(0), (Part((), count),)) for count in (1, 3))
    config = tiny(Bandit(observations=observations, actions=actions), total_steps=2000)
    ac.train(config, KEY, directory=tmp_path)
    assert mean_return(config, ac.load(tmp_path, env=config.env).agent) > 0.95
