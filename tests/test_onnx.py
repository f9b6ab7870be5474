"""An exported ONNX policy gives the agent's actions, in a process with no JAX."""

import pickle

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ac_jax as ac
from ac_jax.backend.keys import fast_key
from tests.environments import match
from tests.helpers import KEY, run_python
from tests.test_bodies import Body
from tests.test_masks import masked

RUN = """
import pickle, sys
import numpy as np, onnxruntime
for path, (inputs, expected) in pickle.load(open(sys.argv[1], "rb")).items():
    session = onnxruntime.InferenceSession(path)
    for rows in (slice(None), slice(1)):
        outputs = session.run(list(expected), {name: x[rows] for name, x in inputs.items()})
        for found, wanted in zip(outputs, expected.values(), strict=True):
            np.testing.assert_allclose(found, wanted[rows], atol=1e-5, rtol=0, err_msg=path, strict=True)
assert "jax" not in sys.modules
"""


class Usual(nn.Module):
    @nn.compact
    def __call__(self, grid):
        return nn.gelu(nn.LayerNorm()(nn.Dense(6)(nn.Conv(3, (2, 3), strides=2)(grid).ravel())))


class Sorting(nn.Module):
    def __call__(self, x):
        return jnp.sort(x)


def cases():
    for activation in ("tanh", "relu", "leaky_relu", "swish", "gelu", "elu"):
        yield (
            "Pendulum-v1",
            ac.MLP((6,), activation, layer_norm=activation == "relu", shared=activation == "elu"),
        )
    yield match("box", "box"), ac.Linear()
    yield "Pendulum-v1", ac.TileCoding(3, 4, wrap=(True, False, False))
    yield match("discrete", "several"), ac.Tabular()
    yield match("grid", "box"), ac.Conv((6,), channels=(3, 2), kernel_size=2, layer_norm=True)
    yield match("dict", "box"), ac.Recurrent((6,), memory_size=5)
    yield match("grid", "box"), Usual()
    yield match("box", "box"), Body
    yield from ((masked(form), ac.MLP((6,))) for form in ("one", "joint", "rows"))
    yield from (("Pendulum-v1", ac.MLP((6,)), algorithm) for algorithm in (ac.SAC, ac.TD3))


def agent_for(env, model, generator, algorithm=ac.A2C):
    """Untrained, but with every number changed."""
    plan = ac.Config(env, model=model, algorithm=algorithm()).plan()
    agent = jax.jit(lambda: plan.new_agent(fast_key(KEY), plan.environment.observations.zeros()))()

    def noise(tree, low):
        return jax.tree.map(lambda x: np.float32(generator.uniform(low, 1, x.shape)), tree)

    return agent.replace(
        params=noise(agent.params, -1), observation_moments=noise(agent.observation_moments, 0.5)
    )


def drawn(part, generator):
    shape = (64, *part.shape)
    if part.categories or part.given_as == "bool":
        return generator.integers(part.categories or 2, size=shape).astype(part.given_as)
    return generator.normal(0, 2, shape).astype(part.given_as)


def by_name(root, tree):
    leaves = jax.tree.leaves_with_path(tree)
    return {
        f"{root}.{jax.tree_util.keystr(path, simple=True)}".rstrip("."): np.asarray(x) for path, x in leaves
    }


def test_every_model_s_policy_runs_without_jax(tmp_path):
    generator, expected = np.random.default_rng(0), {}
    for number, (env, model, *algorithm) in enumerate(cases()):
        agent, path = (
            agent_for(env, model, generator, *algorithm),
            str(tmp_path / f"{number}-{type(model).__name__}.ONNX"),
        )
        ac.export(path, agent)
        observations = agent.observations.exportable(
            [drawn(part, generator) for part in agent.observations.parts]
        )
        memory = jax.tree.map(
            lambda x: np.float32(generator.normal(size=(64, x.size))), agent.initial_memory()
        )
        later, actions = agent.step(memory, observations)
        assert len(np.unique(jax.tree.leaves(actions)[0])) > 1
        inputs = by_name("observation", observations) | by_name("memory", memory.actor)
        expected[path] = inputs, by_name("action", actions) | by_name("next_memory", later.actor)
    (tmp_path / "expected").write_bytes(pickle.dumps(expected))
    run_python("-c", RUN, tmp_path / "expected")


def test_what_onnx_cannot_hold_is_refused_and_writes_nothing(tmp_path):
    agent = agent_for(match(), Sorting(), np.random.default_rng(0))
    for options, message in (({}, "uses JAX's sort"), ({"sample": True}, "most likely")):
        with pytest.raises(ac.ConfigError, match=message):
            ac.export(tmp_path / "policy.onnx", agent, **options)
    assert not any(tmp_path.iterdir())
