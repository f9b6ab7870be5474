"""`env_options`, params that each episode draws, and `record`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ac_jax as ac
from ac_jax.backend.loops import seldom
from tests.environments import Changed
from tests.helpers import KEY, assert_close, config_of, same_bits
from tests.toys import Toy, tiny

SHOWS_PRIZE = Toy(
    show=lambda state, params: jnp.array([params.prize]), pay=lambda state, action, params: params.prize
)


@pytest.mark.parametrize(
    ("drawn", "mean"), [(ac.Uniform(1, 9), 5), (ac.LogUniform(1, np.e**2), (np.e**2 - 1) / 2)]
)
def test_each_episode_draws_its_own_params_and_keeps_them(drawn, mean, tmp_path):
    config = tiny(
        SHOWS_PRIZE, {"prize": drawn}, algorithm=ac.ActorCritic(gamma=0.0), num_envs=64, total_steps=25_600
    )
    result = ac.train(config, KEY)
    assert_close(result.metrics["reward"], np.full(4, mean), rtol=0.04)
    assert_close(
        result.agent.value([[2.0], [6.0]]), np.array([2.0, 6.0]), rtol=0.01
    )  # the first observation too
    prizes = ac.evaluate(config, result.agent, KEY, 2000).returns / 4
    assert_close(np.quantile(prizes, [0.01, 0.5, 0.99]), drawn.at(np.array([0.01, 0.5, 0.99])), rtol=0.06)

    ac.save(tmp_path, result)
    loaded = ac.load(tmp_path, env=SHOWS_PRIZE)
    assert loaded.config.env_params.prize == drawn and same_bits(loaded.state, result.state)


def test_ranges_are_typed_swept_and_checked(tmp_path):
    config = config_of("train CartPole-v1 --env-params.gravity {uniform=[5,15]}")
    assert config.env_params.gravity == ac.Uniform(5, 15)
    assert config.replace(env_params={"gravity": 3}).env_params.gravity == 3.0
    grid = {"env_params.prize": [ac.Uniform(1, 2), ac.Uniform(5, 6)]}
    ac.sweep(tiny(SHOWS_PRIZE), KEY, seeds=2, grid=grid, directory=tmp_path, score="reward")
    assert_close(
        ac.load_study(tmp_path, env=SHOWS_PRIZE).scores().mean(axis=1), np.array([1.5, 5.5]), atol=0.1
    )
    for params in ({"max_steps_in_episode": ac.Uniform(1, 5)}, {"extra": ac.Uniform(1, 5)}):
        with pytest.raises(ac.ConfigError, match=next(iter(params))):
            tiny(params=params)


def test_options_reach_the_constructor_and_are_stored(tmp_path, compilations):
    config = config_of(
        "train Catch-bsuite --env-options.rows 6 --model Linear --total-steps 640 --log-points 1"
    )
    assert config.replace(env_options={"columns": 3}).plan().environment.observations.size == 6 * 3
    result = ac.train(config, KEY, directory=tmp_path)
    compilations.clear()
    assert same_bits(ac.train(ac.load(tmp_path).config, KEY).state, result.state) and not compilations
    with pytest.raises(ac.StorageError, match=r"env_options\.rows is 6 there and 7 here"):
        ac.train(config.replace(env_options={"rows": 7}), KEY, directory=tmp_path)
    with pytest.raises(ac.ConfigError, match=r"Catch-bsuite.*'rowz'"):
        config.replace(env_options={"rowz": 1})
    with pytest.raises(ac.ConfigError, match="an id, a class or a function"):
        ac.Config(SHOWS_PRIZE, env_options={"rows": 1})


def test_recorded_scalars_are_means_over_steps_and_over_endings():
    def reporting(key, observation, state, *rest):
        time = jnp.where(state.time == 0, 4, state.time)
        return (
            observation,
            state,
            *rest[:-1],
            rest[-1] | {"time": time, "at": {"end": time == 4}, "row": jnp.ones(2)},
        )

    config = tiny(Changed(Toy(), reporting), record=("time", "at/end"), num_envs=515, total_steps=515 * 16)
    for metrics in (ac.train(config, KEY).metrics, ac.sweep(config, KEY, seeds=2).metrics):
        names = "info/time", "final_info/time", "info/at/end", "final_info/at/end"
        assert [np.unique(metrics[name]).item() for name in names] == [2.5, 4, 0.25, 1]
    for name in ("tme", "row"):
        with pytest.raises(ac.ConfigError, match="unknown info entry"):
            config.replace(record=name)


def test_seldom_is_a_select_under_any_vmaps():
    def choose(needed, x, scale):
        return seldom(needed, lambda x, scale: {"y": x * scale}, (x, scale), {"y": -x})["y"]

    needed, x = (
        np.random.default_rng(0).random((3, 70)) < 0.3,
        np.arange(420.0, dtype=np.float32).reshape(3, 70, 2),
    )
    found = jax.vmap(jax.vmap(choose, (0, 0, None)))(needed, x, np.float32([2, 3, 4]))
    assert (found == np.where(needed[..., None], x * np.array([2, 3, 4])[:, None, None], -x)).all()
    assert choose(True, x[0, 1], 2.0).tolist() == [4, 6]
