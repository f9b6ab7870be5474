"""What must hold on an accelerator. Without one, these are skipped."""

import pickle

import jax
import numpy as np
import pytest

import ac_jax as ac
from tests.helpers import KEY, assert_close, keys, run_python, same_bits

pytestmark = pytest.mark.gpu
STEADY = {"optimizer": "sgd", "actor_step": 0.01, "critic_step": 0.01}  # Adam magnifies rounding


@pytest.fixture(autouse=True)
def _needs_a_gpu():
    if jax.default_backend() != "gpu":
        pytest.skip("there is no GPU")


def short_run(name):
    env, algorithm, model = {
        "one-step": ("Pendulum-v1", ac.ActorCritic(**STEADY), ac.MLP()),
        "ppo": ("Pendulum-v1", ac.PPO(rollout_steps=8, **STEADY), ac.Recurrent()),
        "traces": ("MountainCarContinuous-v0", ac.ActorCritic(trace_decay=0.8, **STEADY), ac.Linear()),
        "tiles": ("MountainCar-v0", ac.ActorCritic(**STEADY), ac.TileCoding()),
    }[name]
    config = ac.Config(env, algorithm=algorithm, model=model, num_envs=512, log_points=2)
    return config.replace(total_steps=6 * config.plan().update_steps)


def outcome(name):
    result = ac.train(short_run(name), KEY)
    return jax.device_get(jax.tree.leaves((result.agent, result.metrics)))


def in_another_process(name, **environment):
    script = f"from tests.test_gpu import *; print(pickle.dumps(outcome({name!r})).hex())"
    return pickle.loads(bytes.fromhex(run_python("-c", script, **environment)))


@pytest.mark.parametrize("name", ["one-step", "ppo", "traces", "tiles"])
def test_a_run_agrees_with_the_plain_one_on_a_cpu(name):
    expected = in_another_process(name, JAX_PLATFORMS="cpu", AC_JAX_PLAIN="1")
    assert_close(outcome(name), expected, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("name", ["one-step", "tiles"])
def test_another_process_gets_the_same_bits(name):
    assert same_bits(outcome(name), in_another_process(name))


@pytest.mark.parametrize(("env", "least"), [("CartPole-v1", 475), ("Pendulum-v1", -200)])
def test_a_preset_learns_and_its_agent_opens_again(env, least, tmp_path):
    config = ac.preset(env, "quick")
    result = ac.train(config, KEY, directory=tmp_path)
    assert {device.platform for device in result.agent.average_reward.devices()} == {"gpu"}
    assert ac.evaluate(config, ac.load_agent(tmp_path), KEY).returns.mean() > least


def test_a_sweep_learns():
    study = ac.sweep(ac.preset("CartPole-v1", "quick"), KEY, seeds=64)
    assert study.summary()[0].score > 475


def test_train_goes_under_jit_and_vmap():
    config = short_run("one-step")
    runs = jax.jit(jax.vmap(lambda key: ac.train(config, key).metrics["reward"]))(keys(3))
    np.testing.assert_allclose(runs[1], ac.train(config, keys(3)[1]).metrics["reward"], rtol=1e-3)


def test_the_default_device_is_honoured():
    with jax.default_device(jax.devices("cpu")[0]):
        result = ac.train(short_run("one-step"), KEY)
        ac.sweep(short_run("one-step"), KEY, seeds=2)
    assert {device.platform for device in result.agent.average_reward.devices()} == {"cpu"}
