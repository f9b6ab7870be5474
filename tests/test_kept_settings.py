"""What a user set is still set at the other end."""

import enum
import functools

import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import struct

import ac_jax as ac
from ac_jax.envs.params import same_value
from ac_jax.sweeps.grid import configured
from tests.helpers import KEY, assert_close, config_of
from tests.toys import COIN, STEADY, Toy, ToyParams, last, mean_return, tiny


class Mood(enum.Enum):
    CALM = 1
    WILD = 2


class Weather(struct.PyTreeNode):
    rain: float = 0.0
    wind: float = 0.0


def with_defaults(**fields):
    return Toy(default_params=ToyParams(**fields))


def test_changes_to_env_params_add_up_at_any_depth():
    config = tiny(with_defaults(extra=Weather()), {"prize": 2.0, "extra": {"rain": 3.0}})
    expected = ToyParams(prize=2.0, extra=Weather(3.0, 4.0))
    assert config.replace(env_params={"extra": {"wind": 4}}).env_params == expected
    assert configured(config, {"env_params.extra.wind": 4}).env_params == expected
    assert configured(config, {"env_params": {"extra": {"wind": 4}}}).env_params == expected
    assert config.replace(env_params=None).env_params is None


def test_another_environment_keeps_its_own_defaults_but_for_what_was_changed(tmp_path):
    assert tiny(COIN, {"prize": 2.0}).replace(env=with_defaults(unit=5.0)).env_params == ToyParams(5.0, 2.0)
    ac.save_config(tmp_path / "c.toml", tiny("CartPole-v1", {"max_steps_in_episode": 9}))
    assert ac.load_config(tmp_path / "c.toml", env=COIN).env_params == ToyParams(max_steps_in_episode=9)


def test_another_kind_keeps_what_was_set_and_takes_its_own_defaults(tmp_path):
    config = tiny(algorithm=ac.A2C(gamma=0.5, anneal=False), model=ac.MLP((8,), "elu"))
    swept = configured(config, {"algorithm": "PPO", "model": "Recurrent"})
    assert (swept.algorithm, swept.model) == (ac.PPO(gamma=0.5, anneal=False), ac.Recurrent((8,), "elu"))
    (tmp_path / "c.toml").write_text('[algorithm]\nname = "PPO"\ngamma = 0.5\nepochs = 2')
    assert config_of(
        f"train CartPole-v1 --preset none --config {tmp_path}/c.toml --algorithm a2c"
    ).algorithm == ac.A2C(gamma=0.5)


@pytest.mark.parametrize(
    ("field", "default", "value"),
    [
        ("extra", np.array([1]), np.array([2.5])),
        ("extra", np.array([1.0]), np.array([2], np.int32)),
        ("extra", None, np.eye(2, dtype=np.float32)),
        ("extra", None, 2.5),
        ("extra", 1.0, None),
        ("extra", (np.zeros(2), np.zeros(1)), (np.ones(2), np.ones(1))),
        ("extra", {0: 1.0}, {0: 1.0}),
        ("extra", Weather(), Weather(wind=2.0)),
        ("fixed", ((1, 2),), ((3, 4), (5, 6))),
        ("fixed", Mood.CALM, Mood.WILD),
        ("fixed", Mood.CALM, Mood.CALM),
        ("fixed", "on", "default"),
        ("fixed", jnp.sin, jnp.sin),
    ],
)
def test_env_params_read_back_as_they_were(field, default, value, tmp_path):
    env = with_defaults(**{field: default})
    ac.save_config(tmp_path / "c.toml", tiny(env, {field: value}))
    assert same_value(getattr(ac.load_config(tmp_path / "c.toml", env=env).env_params, field), value)


def test_a_param_that_no_file_can_hold_is_asked_for_by_name(tmp_path):
    env = with_defaults(fixed=jnp.sin)
    ac.save_config(tmp_path / "c.toml", tiny(env, {"fixed": jnp.cos, "prize": 3.0}))
    with pytest.raises(ac.ConfigError, match=r"env_params\.fixed is its author's own cos"):
        ac.load_config(tmp_path / "c.toml", env=env)
    assert ac.load_config(
        tmp_path / "c.toml", env=env, env_params={"fixed": jnp.cos}
    ).env_params == ToyParams(prize=3.0, fixed=jnp.cos)


def test_an_environment_that_needs_its_limit_as_a_float_takes_params(tmp_path):
    config = ac.Config("BernoulliBandit-misc", {"reward_prob": 0.3, "max_steps_in_episode": 7})
    assert config.plan().environment.longest_episode == 7
    ac.save_config(tmp_path / "c.toml", config)
    assert ac.load_config(tmp_path / "c.toml").env_params == config.env_params


class Taxed(Toy):
    def __init__(self, tax, walls=(1,)):
        self.tax, self.walls = tax, list(walls)

    def pay(self, state, action, params):
        return params.prize - self.tax


def test_a_directory_knows_the_defaults_and_arguments_that_it_ran_with(tmp_path):
    def config(env, decay=0.9):
        return tiny(env, algorithm=ac.ActorCritic(optimizer=functools.partial(optax.rmsprop, decay=decay)))

    env, richer = Taxed(0.5), Taxed(0.5)
    richer.default_params = ToyParams(prize=2.0)
    ac.train(config(env), KEY, directory=tmp_path)
    others = {
        "prize is 1.0 there and 2.0": config(richer),
        "tax is 0.5 there": config(Taxed(0.1)),
        "walls": config(Taxed(0.5, [2])),
        "scale_rewards": config(env).replace(scale_rewards=False),
        "decay": config(env, 0.5),
    }
    for message, other in others.items():
        with pytest.raises(ac.StorageError, match=message):
            ac.train(other, KEY, directory=tmp_path)


def test_what_is_handed_to_load_takes_the_place_of_what_is_stored(tmp_path):
    ac.save_config(tmp_path / "c.toml", tiny("CartPole-v1", algorithm=ac.A2C(gamma=0.5)))
    loaded = ac.load_config(tmp_path / "c.toml", env=COIN, model=ac.MLP((3,)), optimizer=optax.rmsprop)
    assert (loaded.env, loaded.model) == (COIN, ac.MLP((3,)))
    assert (loaded.algorithm.optimizer, loaded.algorithm.gamma) == (optax.rmsprop, 0.5)
    assert ac.load_config(tmp_path / "c.toml", algorithm=ac.A2C(gamma=0.7)).algorithm == ac.A2C(gamma=0.7)
    ac.save(tmp_path / "run", ac.train(tiny(STEADY), KEY))
    result = ac.load(tmp_path / "run", env=Taxed(3.0))
    assert mean_return(result.config, result.agent) == -8


def test_annealing_is_the_same_for_an_optimiser_that_stores_its_step_size():
    plain, stored = (
        ac.train(tiny(algorithm=ac.ActorCritic(optimizer=optimizer)), KEY).agent
        for optimizer in ("adam", optax.inject_hyperparams(optax.adam))
    )
    assert_close(stored.params, plain.params, rtol=1e-3)


def test_start_fills_what_is_open_and_refuses_what_it_would_override():
    earlier = ac.train(tiny(model=ac.Linear(initial_preferences=(1, 0)), scale_rewards=False), KEY)
    assert (
        ac.train(earlier.config.replace(scale_rewards=None), KEY, start=earlier).config.scale_rewards is False
    )
    with pytest.raises(ac.ConfigError, match=r"model\.initial_preferences"):
        ac.train(tiny(model=ac.Linear(initial_preferences=(2, 0))), KEY, start=earlier)


def test_a_changed_param_that_is_never_read_is_named():
    with pytest.warns(UserWarning, match=r"env_params\.unit has no effect") as caught:
        assert last(tiny(STEADY, {"unit": 2.0, "prize": 3.0})) == 3
    assert [warning.filename.endswith("toys.py") for warning in caught] == [True]


def test_a_choice_may_be_typed_in_any_case():
    flags = "--model.activation RELU --algorithm.optimizer Adam --time-limit TERMINAL"
    clean = "--model.activation relu --time-limit terminal"
    assert config_of(f"train cartpole-v1 --algorithm Actor-Critic {flags}") == config_of(
        f"train CartPole-v1 {clean}"
    )
    assert (
        config_of("train CartPole-v1 --preset PPO --algorithm.actor-step Default").algorithm.actor_step
        is None
    )
