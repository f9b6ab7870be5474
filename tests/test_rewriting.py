"""Rewriting a jaxpr changes how often work is done, and nothing else."""

import re

import gymnax
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ac_jax as ac
from ac_jax.backend.tuning import as_one_kernel, in_one_kernel, sines_and_flags_once, sparse_additions
from tests.helpers import KEY, assert_close, keys


def test_a_kernel_has_the_values_and_derivatives_of_its_function():
    x = np.linspace(-2, 2, 24, dtype=np.float32).reshape(2, 3, 4)
    both = jax.value_and_grad(lambda x: in_one_kernel(jnp.sin)(x))
    assert_close(jax.jit(jax.vmap(jax.vmap(jax.vmap(both)), 1, 1))(x), (np.sin(x), np.cos(x)))


def test_code_with_loops_branches_and_callbacks_gives_the_same():
    seen = []

    def awkward(x):
        flag = jnp.sin(x) > 0
        jax.debug.callback(seen.append, flag)
        looped = jax.lax.scan(lambda y, _: (jax.jit(jnp.cos)(y), y), x, length=3)[1]
        branched = jax.lax.cond(flag, jnp.sin, jax.checkpoint(jnp.cos), x)
        return {"sum": looped.sum() + branched + jnp.sin(1j * x).imag, "flag": flag, "none": None}

    rewritten = sines_and_flags_once(awkward)
    x = jnp.linspace(-3, 3, 6)
    assert_close(jax.jit(jax.vmap(rewritten))(x), jax.vmap(awkward)(x))
    jax.effects_barrier()
    assert len(seen) == 2 * len(x)
    assert_close(*(jax.grad(lambda x, f=f: f(x)["sum"])(0.5) for f in (rewritten, awkward)))


@pytest.mark.parametrize("name", ["Acrobot-v1", "Asterix-MinAtar"])
def test_a_task_steps_as_gymnax_does(name):
    (env, params), task = gymnax.make(name), ac.Config(name).plan().environment

    def step(state, key):
        action = jax.random.randint(key, (), 0, 3)
        transition, position = sines_and_flags_once(task.step)(key, state, action)
        observation, theirs, reward, terminated, *_ = env.step(key, state, action, params)
        ours = position.observation[0], position.state, transition.reward, transition.terminated
        return position.state, (ours, (observation.ravel(), theirs, reward, terminated))

    ours, theirs = jax.lax.scan(step, task.reset(KEY).state, keys(600))[1]
    assert_close(ours, theirs)
    assert (np.diff(theirs[1].time) < 0).any(), "an episode ended"


def test_a_step_of_mountain_car_takes_its_cosine_once():
    task = ac.Config("MountainCar-v0").plan().environment
    arguments = keys(64), jax.vmap(task.reset)(keys(64)).state, np.zeros(64, np.int32)
    assert (
        jax.jit(jax.vmap(sines_and_flags_once(task.step)))
        .lower(*arguments)
        .compile()
        .as_text()
        .count(" cosine(")
        == 1
    )


def test_a_sparse_gradient_is_added_without_a_pass_over_the_table():
    def ascend(table, rows, step):
        gradient = jax.grad(lambda table: (table[rows] ** 2).sum())(table)
        return table + step * -(gradient * 2), gradient + 1, gradient * table

    inputs = np.float32(np.arange(12).reshape(6, 2)), np.int32([1, 4, 1]), 0.25
    assert_close(jax.jit(sparse_additions(ascend))(*inputs), ascend(*inputs))
    run = jax.jit(lambda key: ac.train(ac.preset("PendulumSwingUp-v0"), key).agent)
    assert not re.search(r"f32\[2304(,\d)?\]\S* (multiply|negate)\(", run.lower(KEY).compile().as_text())


ROWS = np.array([2, 0, 2, 7])  # one twice, and one outside
SCATTERS = {
    "rows": lambda x: x.at[ROWS].add(x[:4]),
    "clipped": lambda x: x.at[ROWS[1:]].set(x[:3], mode="clip"),
    "cells": lambda x: x.at[ROWS[:, None], :, ROWS[:2]].add(x[:4, :, :2].swapaxes(1, 2)),
    "columns": lambda x: x.at[:, ROWS].add(x[:, :4] + 1),
    "mapped": lambda x: jax.vmap(lambda row, at: row.at[at].set(row[0]), (1, 0))(x, ROWS),
    "in a loop": lambda x: jax.lax.fori_loop(0, 3, lambda i, x: x.at[ROWS + i, i].add(1.0), x),
    "unknown": lambda x: x.at[ROWS].max(9.0),
}


@pytest.mark.parametrize("name", SCATTERS)
def test_one_kernel_gives_what_many_do(name):
    table, function = np.arange(60, dtype=np.float32).reshape(5, 4, 3), SCATTERS[name]
    options = {"xla_cpu_experimental_ynn_fusion_type": ""}
    whole = jax.jit(as_one_kernel(lambda x, unused: function(x)), compiler_options=options)
    np.testing.assert_array_equal(whole(table, 1.0), jax.jit(function)(table))
    assert ("xla_cpu_small_call" in whole.lower(table, 1.0).as_text()) == (name != "unknown")
