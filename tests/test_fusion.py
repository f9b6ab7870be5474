"""Setting work apart changes how often it is done, and nothing else."""

import gymnax
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ac_jax as ac
from ac_jax.core.fusion import apart, without_repeats
from tests.helpers import KEY, assert_close, keys


def test_apart_has_the_values_and_derivatives_of_its_function():
    x = np.linspace(-2, 2, 24, dtype=np.float32).reshape(2, 3, 4)
    both = jax.value_and_grad(lambda x: apart(jnp.sin, x))
    assert_close(jax.jit(jax.vmap(jax.vmap(jax.vmap(both)), 1, 1))(x), (np.sin(x), np.cos(x)))


def test_code_with_loops_branches_and_callbacks_gives_the_same():
    seen = []

    def awkward(x):
        flag = jnp.sin(x) > 0
        jax.debug.callback(seen.append, flag)
        looped = jax.lax.scan(lambda y, _: (jax.jit(jnp.cos)(y), y), x, length=3)[1]
        branched = jax.lax.cond(flag, jnp.sin, jax.checkpoint(jnp.cos), x)
        return {"sum": looped.sum() + branched + jnp.sin(1j * x).imag, "flag": flag, "none": None}

    def rewritten(x):
        return without_repeats(lambda: awkward(x))

    x = jnp.linspace(-3, 3, 6)
    assert_close(jax.jit(jax.vmap(rewritten))(x), jax.vmap(awkward)(x))
    jax.effects_barrier()
    assert len(seen) == 2 * len(x)
    assert_close(*(jax.grad(lambda x, f=f: f(x)["sum"])(0.5) for f in (rewritten, awkward)))


@pytest.mark.parametrize("name", ["Acrobot-v1", "Asterix-MinAtar"])
def test_a_task_steps_as_gymnax_does(name):
    (env, params), task = gymnax.make(name), ac.Config(name).task()

    def step(state, key):
        action = jax.random.randint(key, (), 0, 3)
        transition, position = task.step(key, state, action)
        observation, theirs, reward, terminated, *_ = env.step(key, state, action, params)
        ours = position.observation[0], position.state, transition.reward, transition.terminated
        return position.state, (ours, (observation.ravel(), theirs, reward, terminated))

    ours, theirs = jax.lax.scan(step, task.reset(KEY).state, keys(600))[1]
    assert_close(ours, theirs)
    assert (np.diff(theirs[1].time) < 0).any(), "an episode ended"


def test_a_step_of_mountain_car_takes_its_cosine_once():
    task = ac.Config("MountainCar-v0").task()
    arguments = keys(64), jax.vmap(task.reset)(keys(64)).state, np.zeros(64, np.int32)
    assert jax.jit(jax.vmap(task.step)).lower(*arguments).compile().as_text().count(" cosine(") == 1
