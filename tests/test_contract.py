"""What every algorithm, model and kind of space must do, over a set that holds every pair of them."""

import itertools

import flax.linen as nn
import jax
import numpy as np
import pytest

import ac_jax as ac
from tests.environments import match
from tests.helpers import KEY, assert_close, keys, same_bits
from tests.replay_method import Replay


class OwnModule(nn.Module):
    @nn.compact
    def __call__(self, observation):
        flat = jax.numpy.concatenate([leaf.ravel() for leaf in jax.tree.leaves(observation)])
        return nn.tanh(nn.Dense(16)(flat))


ALGORITHMS = {
    "replay": Replay(),
    "one_step": ac.ActorCritic(),
    "traces": ac.ActorCritic(trace_decay=0.5, optimizer="stream", actor_step=0.01, critic_step=0.01),
    "reinforce": ac.Reinforce(),
    "a2c": ac.A2C(rollout_steps=3),
    "ppo": ac.PPO(rollout_steps=6, epochs=2, minibatches=2),
}
_REPLAYING = {
    "batch_size": 32,
    "replay_size": 200,
    "warmup_steps": 80,
    "updates_per_step": 0.125,
    "gamma": 0.5,
}
OFF_POLICY = {"sac": ac.SAC(**_REPLAYING), "td3": ac.TD3(**_REPLAYING)}
# These take long to compile, so not every pair is covered.
OFF_POLICY_ROWS = [
    ("sac", "tabular", "discrete", "several"),
    ("sac", "conv", "grid", "bounded"),
    ("sac", "tiles", "box", "discrete"),
    ("td3", "own", "dict", "bounded"),
]
MODELS = {
    "tabular": ac.Tabular(),
    "linear": ac.Linear(),
    "tiles": ac.TileCoding(tilings=2, tiles=2),
    "mlp": ac.MLP((16,), layer_norm=True, sparsity=0.5),
    "conv": ac.Conv((16,), channels=(4,)),
    "recurrent": ac.Recurrent((16,), memory_size=16),
    "own": OwnModule(),
}
OBSERVATIONS, ACTIONS = ("box", "discrete", "dict", "grid"), ("discrete", "box", "several")
READS = {"tabular": ["discrete"], "tiles": ["box"], "conv": ["grid"]}


def refusal(algorithm, model, observations, actions):
    """The name that the error must give, or None if the combination works."""
    if observations not in READS.get(model, OBSERVATIONS):
        return type(MODELS[model]).__name__
    return "Recurrent" if model == "recurrent" and algorithm in ("one_step", "traces", "replay") else None


def covering_every_pair(combinations):
    uncovered = {pair for row in combinations for pair in itertools.combinations(enumerate(row), 2)}
    while uncovered:
        best = max(
            combinations, key=lambda row: len(uncovered & set(itertools.combinations(enumerate(row), 2)))
        )
        uncovered -= set(itertools.combinations(enumerate(best), 2))
        yield best


EVERYTHING = list(itertools.product(ALGORITHMS, MODELS, OBSERVATIONS, ACTIONS))
WORKING = list(covering_every_pair([row for row in EVERYTHING if not refusal(*row)])) + OFF_POLICY_ROWS


def config_for(algorithm, model, observations, actions):
    return ac.Config(
        match(observations, actions),
        {"bonus": 0.0},
        algorithm=(ALGORITHMS | OFF_POLICY)[algorithm],
        model=MODELS[model],
        num_envs=8,
        total_steps=24_007,
        log_points=5,
    )


@pytest.mark.parametrize(
    "row",
    [pytest.param(row, marks=[pytest.mark.slow] * (i % 20 > 0)) for i, row in enumerate(WORKING)],
    ids="-".join,
)
def test_contract(row, compilations, tmp_path):
    config = config_for(*row)
    result = ac.train(config, KEY)
    assert sum("advance" in str(entry) for entry in compilations) == 1
    assert result.metrics["steps"][-1] == 24_000 and not result.diverged
    assert result.metrics["episode_return"][-1] > 3, "chance earns at most 2"
    for name, values in result.metrics.items():
        assert values.shape == (5,) and (np.isfinite(values).all() or name == "explained_variance"), name

    compilations.clear()
    assert same_bits(ac.train(config, KEY), result)
    assert not same_bits(ac.train(config, keys(1)[0]).agent, result.agent)
    ac.train(config.replace(algorithm=config.algorithm.replace(gamma=1), env_params={"bonus": 2}), KEY)
    with pytest.raises(ac.TrainingError, match=r"at step \d+, .* reward"):
        ac.train(config.replace(env_params={"bonus": float("nan")}), KEY)
    short = config.replace(total_steps=240)
    alone = ac.train(short, KEY)
    assert not compilations, "other floats, and another budget, compile nothing"

    if WORKING.index(row) % 5 == 0:  # it compiles the loop a second time
        assert_one_bad_run_leaves_its_neighbour_alone(short, alone)

    ac.save(tmp_path, result)
    loaded = ac.load(tmp_path, env=config.env, model=config.model, algorithm=config.algorithm)
    assert same_bits((loaded.state, loaded.metrics), (result.state, result.metrics))
    observation = config.env.reset(KEY)[0]
    action = loaded.agent.step(loaded.agent.initial_memory(), observation, KEY)[1]
    assert config.env.action_space(None).contains(action)


def assert_one_bad_run_leaves_its_neighbour_alone(short, alone):
    stacked = jax.tree.map(lambda *x: np.float32(x), short, short.replace(env_params={"bonus": float("nan")}))
    runs = jax.jit(jax.vmap(ac.train, (0, None)))(stacked, KEY)
    assert runs.diverged.tolist() == [False, True]
    assert_close(
        {name: values[0] for name, values in runs.metrics.items()}, alone.metrics, rtol=0.02, atol=0.02
    )


def test_combinations_that_cannot_work_are_refused_by_name(compilations):
    refused = [row for row in EVERYTHING if refusal(*row)]
    for row in covering_every_pair(refused):
        with pytest.raises(ac.ConfigError, match=refusal(*row)):
            config_for(*row)
