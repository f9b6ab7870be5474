"""`critic_model`, `shared=True`, and nnx modules."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

import ac_jax as ac
from tests.environments import match
from tests.helpers import KEY, assert_close, same_bits
from tests.toys import tiny


class Body(nnx.Module):
    def __init__(self, rngs):
        self.layers = nnx.List([nnx.Linear(2, 8, rngs=rngs), nnx.Linear(8, 8, rngs=rngs)])

    def __call__(self, x):
        for layer in self.layers:
            x = jnp.tanh(layer(x))
        return x


class Normed(Body):
    def __init__(self, rngs):
        super().__init__(rngs)
        self.norm = nnx.BatchNorm(8, rngs=rngs)


@pytest.mark.parametrize(
    "fields",
    [
        {"model": ac.MLP((8,)), "critic_model": ac.TileCoding(2, 2), "scale_rewards": False},
        {
            "model": ac.Linear(),
            "critic_model": ac.Recurrent((8,), memory_size=4),
            "algorithm": ac.A2C(gamma=0.5),
        },
        {"model": Body, "critic_model": Body(nnx.Rngs(0))},
    ],
    ids=["tiles", "recurrent", "nnx"],
)
def test_two_models_learn_and_are_stored(fields, tmp_path):
    config = tiny(
        match(), **{"algorithm": ac.ActorCritic(gamma=0.5), "num_envs": 8, "total_steps": 24_000} | fields
    )
    result = ac.train(config, KEY)
    assert result.metrics["reward"][-1] > 0.9 and result.agent.act([[1.0, 0.0], [0.0, 1.0]]).tolist() == [
        1,
        0,
    ]
    assert result.agent.value([1.0, 0.0]) == pytest.approx(2, abs=0.3)
    ac.save(tmp_path, result)
    own = fields if fields["model"] is Body else {}
    assert same_bits(ac.load(tmp_path, env=match(), **own).state, result.state)
    assert_close(ac.load_agent(tmp_path, **own).value([1.0, 0.0]), result.agent.value([1.0, 0.0]))


def test_an_nnx_instance_starts_from_its_weights_and_a_class_from_the_key():
    built = Body(nnx.Rngs(5))
    config = tiny(match(), model=built, critic_model=Body)
    first, second = (config.plan().new_agent(jax.random.key(seed), [jnp.zeros(2)]).params for seed in (0, 1))
    assert same_bits(first.actor["body"], nnx.state(built)) and same_bits(
        first.actor["body"], second.actor["body"]
    )
    assert not same_bits(first.critic["body"], second.critic["body"])
    for model, message in ((Normed, "beside its params"), (lambda rngs: 3, "must make an nnx.Module")):
        with pytest.raises(ac.ConfigError, match=message):
            tiny(match(), model=model)


@pytest.mark.parametrize(
    ("method", "model"),
    [
        (ac.ActorCritic(), ac.MLP((5,))),
        (ac.ActorCritic(trace_decay=0.5), ac.MLP((5,))),
        (ac.A2C(rollout_steps=6), ac.Recurrent((5,), memory_size=3)),
    ],
    ids=["one step", "traces", "rollout"],
)
def test_a_shared_body_moves_by_the_sum_of_what_two_bodies_would(method, model):
    method = method.replace(optimizer="sgd", actor_step=0.5, critic_step=0.5, anneal=False)
    steps = 4 * getattr(method, "rollout_steps", 1)
    config = tiny(match(actions="box"), algorithm=method, model=model.replace(shared=True), total_steps=steps)
    before = ac.train(config.replace(algorithm=method.replace(actor_step=0.0, critic_step=0.0)), KEY).agent
    before = before.replace(
        params=jax.tree.map(lambda w: w + 0.3 * np.cos(np.arange(w.size)).reshape(w.shape), before.params)
    )
    assert before.params.critic.keys() == {"head"}
    twice = before.replace(model=model, params=before.tied(before.params))

    shared, separate = (
        jax.tree.map(
            jnp.subtract,
            ac.train(config.replace(model=start.model), KEY, start=start).agent.params,
            start.params,
        )
        for start in (before, twice)
    )
    assert_close([each["head"] for each in shared], [each["head"] for each in separate])
    assert_close(shared.actor["hidden_0"], jax.tree.map(jnp.add, *(each["hidden_0"] for each in separate)))
    assert min(np.abs(each["hidden_0"]["kernel"]).max() for each in separate) > 1e-3
