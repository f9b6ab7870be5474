"""A study says what its ranks do not show."""

import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ac_jax as ac
from ac_jax.sweeps.labels import labels
from tests.helpers import KEY
from tests.toys import COIN, STEADY, Toy, tiny


@given(st.lists(st.floats(0.999, 1.0), min_size=1, max_size=6))
def test_different_values_have_different_labels(values):
    for wrapped in (values, [ac.A2C(gamma=value) for value in values]):
        assert len(set(labels(wrapped))) == len(set(values)) and "#" not in str(labels(wrapped))


def test_labels_are_as_typed_and_objects_that_look_alike_are_numbered():
    assert labels([0.9999, 1e-3, 0.123456789, 1e-3]) == ["0.9999", "0.001", "0.123", "0.001"]
    assert labels([COIN, STEADY, COIN]) == ["Toy #1", "Toy #2", "Toy #1"]


def test_each_task_has_its_own_ranks_and_its_own_best():
    grid = {"env": [COIN, STEADY], "algorithm.actor_step": [0.0, 0.1]}
    study = ac.sweep(tiny(), KEY, seeds=2, grid=grid, score="reward")
    assert [row.rank for row in study.summary()] == [2, 1, 1, 2] and "do not compare" in repr(study.summary())
    assert study.best(env=COIN) == study.configs[1]
    for ask in (study.best, lambda: study.probability_of_improvement(0, over=-1)):
        with pytest.raises(ac.ConfigError, match="do not compare"):
            ask()
    figure = study.plot("curves")
    assert "do not compare" in figure.get_suptitle()
    assert len({text.get_text() for text in figure.legends[0].get_texts()}) == 4
    plt.close("all")


def test_a_field_that_is_never_read_is_named_before_the_training_even_in_a_random_search():
    grid = {
        name: ac.Uniform(0.1, 0.9)
        for name in ("env_params.unit", "env_params.prize", "algorithm.reward_step")
    }
    with pytest.warns(UserWarning, match="never read") as caught:
        study = ac.sweep(tiny(STEADY), KEY, seeds=1, grid=grid, samples=2, score="reward")
    assert [str(warning.message).split()[0] for warning in caught] == [
        "env_params.unit",
        "algorithm.reward_step",
    ]
    assert repr(study.summary()).count("never read") == 2


def test_a_field_whose_values_all_give_the_same_runs_is_named():
    grid = {"algorithm.max_gradient_norm": [1e9, 1e10], "algorithm.gamma": [0.5, 0.9]}
    notes = ac.sweep(tiny(), KEY, seeds=1, grid=grid, score="reward").summary().notes
    assert notes == ("algorithm.max_gradient_norm had no effect: its values gave identical runs",)


def test_a_loaded_study_keeps_its_grid_over_what_is_handed_in(tmp_path):
    ac.sweep(tiny(), KEY, seeds=1, grid={"algorithm.gamma": [0.5, 0.9]}, directory=tmp_path)
    study = ac.load_study(tmp_path, env=COIN, algorithm=ac.ActorCritic())
    assert [config.algorithm.gamma for config in study.configs] == [0.5, 0.9]


def test_evaluations_that_never_ended_are_counted_and_never_win():
    env = Toy(is_truncated=lambda state, params: jnp.asarray(state.time >= params.unit))
    study = ac.sweep(tiny(env), KEY, seeds=1, grid={"env_params.unit": [1e9, 3.0]}, episodes=1)
    assert study.scores()[0, 0] == -np.inf and study.best() == study.configs[1]
    assert "1 runs in settings [0] score -inf: in evaluation, an episode had not ended" in repr(
        study.summary()
    )
    with pytest.raises(ac.TrainingError, match="had not ended"):
        ac.sweep(study.configs[0], KEY, seeds=1, episodes=1).best()
