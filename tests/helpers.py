import os
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np

import ac_jax as ac
from ac_jax.backend import programs
from ac_jax.cli import configuring, parser

ROOT = Path(__file__).parent.parent
KEY = np.array([0, 7], np.uint32)
TEXTBOOK = {"optimizer": "sgd", "entropy": 0.0, "anneal": False}


def keys(count, seed=0):
    return np.stack([np.full(count, seed + 100), np.arange(count)], axis=1).astype(np.uint32)


def train_many(config, count, seed=0, **options):
    return jax.vmap(lambda key: ac.train(config, key, **options))(keys(count, seed))


def same_bits(first, second):
    pairs = zip(jax.tree.leaves(first), jax.tree.leaves(second), strict=True)
    return all(np.asarray(a).tobytes() == np.asarray(b).tobytes() for a, b in pairs)


def assert_close(first, second, **tolerances):
    for a, b in zip(jax.tree.leaves(first), jax.tree.leaves(second), strict=True):
        np.testing.assert_allclose(a, b, **{"rtol": 1e-4, "atol": 1e-5} | tolerances)


def with_weights(agent, actor=None, critic=None, **fields):
    given = {
        name: np.float32(value)
        for name, value in {"actor": actor, "critic": critic}.items()
        if value is not None
    }
    return agent.replace(params=agent.params._replace(**given), **fields)


def start_python(*arguments, cwd=ROOT, **environment):
    return subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env=os.environ | environment,
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    )


def finish(process, timeout=900):
    try:
        output, errors = process.communicate(timeout=timeout)
    finally:
        process.kill()
    return subprocess.CompletedProcess(process.args, process.returncode, output, errors)


def run_python(*arguments, **options):
    done = finish(start_python(*arguments, **options))
    assert done.returncode == 0, done.stderr
    return done.stdout


def config_of(line):
    return configuring.config_from(parser.parse(line.split()))


def forget_programs():
    programs._entry.cache_clear()
    jax.clear_caches()
