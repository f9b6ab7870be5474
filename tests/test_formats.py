"""What was stored opens, whatever has happened to the code around it."""

import json
import shutil

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import struct
from gymnasium import spaces as gymnasium
from gymnax.environments import spaces

import ac_jax as ac
from ac_jax.envs import registry
from ac_jax.storage import checkpoints
from tests.environments import Match, match, seek
from tests.helpers import KEY, ROOT, assert_close, run_python, same_bits
from tests.toys import COIN, Toy, mean_return, tiny

FIXTURES = ROOT / "tests" / "fixtures" / "format-1"
EXPECTED = dict(np.load(FIXTURES / "expected.npz"))
EXPECTED["own-dict_observations"] = {"cue": np.int32([0, 1]), "rest": np.float32([[0, 1], [1, 0]])}
pytestmark = pytest.mark.filterwarnings("ignore:.*holds an unfinished run")


class Bits(Match):
    def _observe(self, cue):
        return jnp.array([cue, 1 - cue, 1])

    def observation_space(self, params):
        return gymnasium.MultiBinary(3)


OWN = {
    **{name: {} for name in ("traces", "recurrent", "tiles", "table", "catch")},
    "own-box": {"env": seek(True)},
    "own-grid": {"env": match("grid")},
    "own-flat-grid": {"env": match("grid")},
    "own-bits": {"env": Bits()},
    "own-dict": {"env": match("dict", "several"), "optimizer": optax.rmsprop},
}


def assert_acts_as_it_did(agent, name):
    observations = EXPECTED[f"{name}_observations"]
    assert_close(np.asarray(agent.step(agent.initial_memory(), observations)[1]), EXPECTED[f"{name}_actions"])
    assert_close(agent.value(observations), EXPECTED[f"{name}_values"])


@pytest.mark.filterwarnings("error:.*unfinished")
@pytest.mark.parametrize("name", OWN)
def test_format_1_opens_whole_and_saves_anew(name, tmp_path):
    result = ac.load(shutil.copytree(FIXTURES / name, tmp_path / "old [1]"), **OWN[name])
    assert_acts_as_it_did(result.agent, name)
    assert_close(result.metrics["reward"], EXPECTED[f"{name}_reward"])
    ac.save(tmp_path / "old [1]", result)
    assert [path.name for path in checkpoints.numbered(tmp_path / "old [1]")] == ["checkpoint-00000002"]
    assert same_bits(ac.load(tmp_path / "old [1]", **OWN[name]).state, result.state)
    assert_acts_as_it_did(ac.load_agent(tmp_path / "old [1]"), name)


@pytest.mark.filterwarnings("error:.*unfinished")
@pytest.mark.parametrize("name", [name for name in OWN if name != "own-dict"])
def test_an_agent_of_format_1_opens_with_no_environment(name, monkeypatch):
    with monkeypatch.context() as patch:
        patch.delattr(registry, "make")
        agent = ac.load_agent(FIXTURES / name)
    assert_acts_as_it_did(agent, name)
    if name in ("catch", "own-grid"):
        result = ac.load(FIXTURES / name, **OWN[name])
        assert mean_return(result.config, agent) == mean_return(result.config, result.agent)


def test_format_1_needs_the_environment_only_for_spaces_with_parts():
    with pytest.raises(ac.ConfigError, match="spaces of Match: pass it as env="):
        ac.load_agent(FIXTURES / "own-dict")
    assert_acts_as_it_did(ac.load_agent(FIXTURES / "own-dict", env=match("dict", "several")), "own-dict")


@pytest.mark.parametrize("name", ["stopped-table", "stopped-started"])
def test_the_call_that_began_a_run_of_format_1_finishes_it_as_that_release_would_have(name, tmp_path):
    method = ac.ActorCritic(estimator="action_value")
    config = tiny("FrozenLake-misc", algorithm=method, model=ac.Tabular(), total_steps=32_000, stagger=None)
    start = ac.load_agent(FIXTURES / "table") if name == "stopped-started" else None
    directory = shutil.copytree(FIXTURES / name, tmp_path / name)
    with pytest.warns(UserWarning, match="unfinished"):
        ac.load_agent(directory)
    with pytest.raises(ac.StorageError, match="max_steps_in_episode is 100 there and 50"):
        ac.train(
            config.replace(env_params={"max_steps_in_episode": 50}), KEY, start=start, directory=directory
        )
    resumed = ac.train(config, KEY, start=start, directory=directory)
    assert_close(resumed.agent.params.critic, EXPECTED[f"{name}_whole"], atol=1e-3)


def test_a_network_s_run_and_studies_of_format_1_go_on(tmp_path):
    shutil.copytree(FIXTURES, tmp_path, dirs_exist_ok=True)
    stopped = ac.load(tmp_path / "stopped")
    resumed = ac.train(
        ac.load_config(tmp_path / "stopped" / "config.toml"), KEY, directory=tmp_path / "stopped"
    )
    assert resumed.finished and not stopped.finished
    assert_close(
        {name: resumed.metrics[name][0] for name in stopped.metrics},
        {name: x[0] for name, x in stopped.metrics.items()},
    )
    assert_close(ac.load_study(tmp_path / "study").scores(), EXPECTED["study_scores"])
    grid = {"env_params.gravity": [5.0, 20.0]}
    ac.sweep(tiny("CartPole-v1"), KEY, seeds=2, grid=grid, score="reward", directory=tmp_path / "half-study")
    assert_close(ac.load_study(tmp_path / "half-study").scores(), EXPECTED["half-study_scores"])


def test_the_arrays_have_their_documented_names(tmp_path):
    ac.save(tmp_path, result := ac.train(tiny(model=ac.MLP((3,))), KEY))
    agent, resume = (np.load(tmp_path / "checkpoint-00000001" / name) for name in ("agent.npz", "resume.npz"))
    statistics = ("batches", "mean", "variance", "gain", "mean_residual")
    assert set(agent) == {
        *(f"rewards/{name}" for name in ("batches", "mean_log", "least", "largest")),
        *(
            f"weights/{net}/{layer}/{x}"
            for net in ("actor", "critic")
            for layer in ("hidden_0", "head")
            for x in ("kernel", "bias")
        ),
        *(f"{group}/{name}" for group in ("observations/0", "returns") for name in statistics),
        *("model/initial_std", "average_reward", "centring_horizon"),
    }
    assert {name.split("/")[0] for name in resume} == {
        "key",
        "clock",
        "totals",
        "fault",
        "optimizer",
        "squared_error",
        "environments",
    }
    assert same_bits(agent["weights/actor/head/kernel"], result.agent.params.actor["head"]["kernel"])
    assert json.loads((tmp_path / "checkpoint-00000001" / "agent.json").read_text())["model"]["hidden"] == [3]


def test_an_agent_outlives_a_change_to_its_environment_s_state(tmp_path):
    ac.save(tmp_path, result := ac.train(tiny(), KEY))
    grown = Toy(kept=jnp.zeros(3))
    with pytest.raises(ac.StorageError, match=r"environments/state/kept is not stored.*load_agent"):
        ac.load(tmp_path, env=grown)
    assert same_bits(ac.load_agent(tmp_path), result.agent)
    assert mean_return(tiny(grown), ac.load_agent(tmp_path)) == mean_return(tiny(COIN), result.agent)


class Sight(struct.PyTreeNode):
    side: jax.Array
    picture: jax.Array


class Eye(nn.Module):
    @nn.compact
    def __call__(self, sight):
        return nn.Dense(4)(jnp.concatenate([sight.side, sight.picture.ravel()]))


SEEING = Toy(
    observations=spaces.Dict({"picture": spaces.Box(0, 255, (2, 2), np.uint8), "side": spaces.Discrete(2)}),
    show=lambda state, params: Sight(jnp.int32(state.coin >= 0.5), jnp.full((2, 2), state.time, np.uint8)),
)
SIGHTS = Sight(np.int32([0, 1]), np.ones((2, 2, 2), np.uint8))


def test_an_agent_opens_where_its_environment_gymnax_and_optax_cannot_be_imported(tmp_path):
    config = tiny(
        SEEING, algorithm=ac.ActorCritic(optimizer=optax.lion), model=ac.MLP((4,)), total_steps=8000
    )
    ac.save(tmp_path / "agent", result := ac.train(config, KEY))
    ac.export(tmp_path / "policy", result.agent)
    script = """
import sys
sys.modules.update(dict.fromkeys(["tests", "gymnax", "gymnasium", "optax", "orbax"]))
import jax, numpy as np, ac_jax as ac
sights = {"side": np.int32([0, 1]), "picture": np.ones((2, 2, 2), np.uint8)}
print(ac.load_agent("agent").probabilities(sights).tolist())
print(jax.export.deserialize(bytearray(open("policy", "rb").read())).call(sights).tolist())
"""
    expected = [str(result.agent.probabilities(SIGHTS).tolist()), "[0, 1]"]
    assert run_python("-c", script, cwd=tmp_path).splitlines() == expected


def test_an_own_module_is_handed_in_again_and_the_agent_starts_a_new_run(tmp_path):
    config = tiny(SEEING, model=Eye())
    ac.save(tmp_path, result := ac.train(config, KEY))
    with pytest.raises(ac.ConfigError, match="own model, Eye"):
        ac.load_agent(tmp_path)
    agent = ac.load_agent(tmp_path, model=Eye())
    assert same_bits(agent.value(SIGHTS), result.agent.value(SIGHTS))
    assert_close(ac.train(config, KEY, start=agent).agent, ac.train(config, KEY, start=result).agent)


SECOND = FIXTURES.with_name("format-2")
CALLS = {
    "table": {"env": "AccessControl-v0", "algorithm": ac.A2C(), "model": ac.Tabular()},
    "pendulum": {"env": "Pendulum-v1", "algorithm": ac.A2C(), "model": ac.MLP((4,))},
    "lake": {"env": "FrozenLake-misc"},
}


@pytest.mark.parametrize("name", CALLS)
def test_a_run_of_format_2_keeps_the_defaults_that_it_began_with(name, tmp_path):
    directory, expected = shutil.copytree(SECOND / name, tmp_path / name), np.load(SECOND / "expected.npz")
    config = ac.Config(**CALLS[name], num_envs=4, total_steps=6400, log_points=4)
    resumed = ac.train(config, KEY, directory=directory)
    assert np.isnan(resumed.metrics["actor_gradient_norm"]).tolist() == [True, True, False, False]
    for result in (resumed, ac.train(ac.load_config(directory / "config.toml"), KEY)):
        weights = np.concatenate([x.ravel() for x in jax.tree.leaves(result.agent.params.critic)])[:64]
        assert_close(
            (weights, result.metrics["reward"]), (expected[name], expected[f"{name}_reward"]), atol=2e-3
        )
    with pytest.raises(ac.StorageError, match="stagger is False there and True here"):
        ac.train(config.replace(stagger=True), KEY, directory=directory)


def test_a_study_of_format_2_opens_and_is_found_finished(tmp_path):
    directory = shutil.copytree(SECOND / "study", tmp_path / "study")
    config = ac.Config(**CALLS["table"], num_envs=4, total_steps=6400, log_points=4)
    for study in (
        ac.load_study(directory),
        ac.sweep(config, KEY, seeds=2, directory=directory, score="reward"),
    ):
        assert_close(study.scores(), np.load(SECOND / "expected.npz")["study"])
