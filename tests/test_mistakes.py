"""Bad input gets one clear line, before anything compiles."""

import flax.linen as nn
import jax
import numpy as np
import optax
import pytest
from gymnax.environments import spaces

import ac_jax as ac
from tests.environments import Match, match
from tests.helpers import KEY

CARTPOLE = "CartPole-v1"


class IntegerActions(Match):
    def action_space(self, params):
        return spaces.Box(0, 5, (2,), np.int32)


def sweep(**options):
    return ac.sweep(ac.Config(CARTPOLE), KEY, **options)


MISTAKES = {
    "did you mean 'CartPole-v1'": lambda: ac.Config("Cartpole"),
    "env must be an id": lambda: ac.Config(object()),
    "did you mean 'ppo'": lambda: ac.preset(CARTPOLE, "pppo"),
    "presets are: .*Acrobot-v1": lambda: ac.preset("Pong-misc"),
    "did you mean 'num_envs'": lambda: ac.Config(CARTPOLE, n_envs=4),
    "did you mean 'actor_step'": lambda: ac.ActorCritic().replace(actor_steps=1.0),
    "did you mean 'gravity'": lambda: ac.Config(CARTPOLE, {"gravty": 1.0}),
    "env_params must be": lambda: ac.Config(CARTPOLE, ac.make("Acrobot-v1").default_params),
    "env_params.gravity='high'": lambda: ac.Config(CARTPOLE, {"gravity": "high"}),
    "gamma=1.5": lambda: ac.ActorCritic(gamma=1.5),
    "gamma=True": lambda: ac.ActorCritic(gamma=True),
    "gamma=2.0": lambda: ac.ActorCritic(gamma=np.array([0.5, 2.0])),
    "actor_step=-0.1": lambda: ac.PPO(actor_step=-0.1),
    "critic_step=nan": lambda: ac.A2C(critic_step=float("nan")),
    "did you mean 'adam'": lambda: ac.A2C(optimizer="adamw"),
    "uncalled": lambda: ac.Reinforce(optimizer=optax.adam(0.1)),
    "num_envs=0": lambda: ac.Config(CARTPOLE, num_envs=0),
    "num_envs=2.5": lambda: ac.Config(CARTPOLE, num_envs=2.5),
    "less than one update": lambda: ac.Config(CARTPOLE, total_steps=63),
    "total_steps=.* past the limit": lambda: ac.Config(CARTPOLE, num_envs=1, total_steps=2**31),
    "minibatches=5 must divide": lambda: ac.Config(CARTPOLE, algorithm=ac.PPO(minibatches=5)),
    "must divide num_envs=2": lambda: ac.Config(
        CARTPOLE, algorithm=ac.PPO(), model=ac.Recurrent(), num_envs=2
    ),
    "algorithm must be an object": lambda: ac.Config(CARTPOLE, algorithm=ac.PPO),
    "model must be an object": lambda: ac.Config(CARTPOLE, model="mlp"),
    "feature vector": lambda: ac.Config(match("grid"), model=nn.Dense(3)),
    "key must be one JAX key.* not 0": lambda: ac.train(ac.Config(CARTPOLE), 0),
    r"not an array of shape \(3, 2\)": lambda: ac.train(ac.Config(CARTPOLE), np.zeros((3, 2), np.uint32)),
    "train takes a Config": lambda: ac.train(CARTPOLE, KEY),
    "action space Box is not supported": lambda: ac.Config(IntegerActions()),
    r"traces would take 2\.2 GiB": lambda: ac.Config(
        CARTPOLE, algorithm=ac.ActorCritic(trace_decay=0.5), num_envs=65536
    ),
    "would be biased": lambda: ac.ActorCritic(estimator="no_baseline", trace_decay=0.5),
    "needs one Discrete": lambda: ac.Config(
        "Pendulum-v1", algorithm=ac.ActorCritic(estimator="action_value")
    ),
    "Reinforce needs episodes that end": lambda: ac.Config("AccessControl-v0", algorithm=ac.Reinforce()),
    "takes neither": lambda: ac.Reinforce(objective="average_reward"),
    "never terminates": lambda: ac.Config("MetaMaze-misc", algorithm=ac.A2C(center_rewards=True)),
    "did you mean 'algorithm.gamma'": lambda: sweep(grid={"gamma": [0.9]}),
    "did you mean 'gamma'": lambda: sweep(grid={"algorithm.gama": [0.9]}),
    "is empty": lambda: sweep(grid={"algorithm.gamma": []}),
    "must be a list": lambda: sweep(grid={"algorithm.gamma": 0.9}),
    "gamma=1.1": lambda: sweep(grid={"algorithm.gamma": [0.9, 1.1]}),
    "seeds=0": lambda: sweep(seeds=0),
    "did you mean 'score'": lambda: sweep(scores="reward"),
    "past the limit of": lambda: sweep(seeds=10**6, grid={"algorithm.gamma": [0.9, 0.99]}),
    "agents and metrics would take": lambda: sweep(seeds=10**6),
    "needs both samples": lambda: sweep(grid={"algorithm.gamma": ac.Uniform(0.9, 1.0)}),
    "low=0": lambda: ac.LogUniform(0, 1),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_mistake(message, compilations):
    for env in (CARTPOLE, "Acrobot-v1", "Pendulum-v1", "MetaMaze-misc"):
        assert ac.make(env).default_params  # gymnax's own constructors compile a little
    compilations.clear()
    with pytest.raises(ac.ConfigError, match=message) as caught:
        MISTAKES[message]()
    assert "\n" not in str(caught.value) and not compilations


def test_tile_coding_on_an_unbounded_space():
    with pytest.raises(ac.ConfigError, match=r"dimensions \[1, 3\] are unbounded"):
        ac.Config(CARTPOLE, model=ac.TileCoding())
    ac.Config(CARTPOLE, model=ac.TileCoding(low=(-1, -1, -1, -1), high=(1, 1, 1, 1)))


def test_x64_gets_one_message():
    config = ac.Config(CARTPOLE)
    with jax.enable_x64(), pytest.raises(ac.ConfigError, match="jax_enable_x64"):
        ac.train(config, KEY)


def test_numbers_as_people_type_them_are_no_mistake():
    typed = ac.Config(
        "cartpole-V1", {"gravity": 10}, algorithm=ac.A2C(gamma=1), num_envs=np.int64(8), total_steps=1e6
    )
    clean = ac.Config(CARTPOLE, {"gravity": 10.0}, algorithm=ac.A2C(gamma=1.0), num_envs=8, total_steps=10**6)
    assert repr(typed) == repr(clean) and jax.tree.structure(typed) == jax.tree.structure(clean)
