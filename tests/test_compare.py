"""`compare`, and its statistics against a worked example."""

import functools
from unittest import mock

import numpy as np
import pytest
from scipy import stats

import ac_jax as ac
from ac_jax.sweeps import statistics
from tests.helpers import KEY
from tests.toys import COIN, STEADY, tiny

RETURNS = [[[500, 500, 404, 116], [-200, -300, -100, -400]], [[500, 308, 260, 212], [-200, -400, -500, -700]]]


def made_up(returns, references=((20, 500), (-1200, -200))):
    studies = [
        [mock.Mock(configs=[tiny()], scores=mock.Mock(return_value=[np.float64(runs)])) for runs in row]
        for row in returns
    ]
    return ac.Comparison(["X", "Y"], ["A", "B"], np.array(references), studies)


def test_the_worked_example():
    table = made_up(RETURNS)
    x, y = table.scores
    np.testing.assert_allclose(x, [[1, 1, 0.8, 0.2], [1, 0.9, 1.1, 0.8]])
    rows = table.summary()
    np.testing.assert_allclose([row.interquartile_mean.value for row in rows], [0.925, 0.65])
    np.testing.assert_allclose([row.optimality_gap.value for row in rows], [0.1625, 0.3125])
    profiles = [[statistics.share_above(t, z.ravel()) for t in (0.25, 0.75, 0.95)] for z in (x, y)]
    assert profiles == [[0.875, 0.875, 0.5], [1, 0.375, 0.25]] and statistics.share_above(1, y.ravel()) == 0
    assert table.probability_of_improvement("X", over="Y").value == 0.71875
    plain = [statistics.estimate(z, 50_000, widened=False)[1:] for z in (x, y)]
    np.testing.assert_allclose(plain, [[0.7, 1.0], [0.5, 0.9]], atol=0.0251)
    chance = statistics.probability_of_improvement(x, y, widened=False)
    np.testing.assert_allclose(chance[1:], [0.4375, 0.96875], atol=0.032)
    assert "do not tell X and Y apart" in repr(rows) and "too few" in repr(rows)


def test_a_winner_is_named_only_when_the_runs_show_one():
    noise = np.random.default_rng(0).normal(0, 30, (2, 2, 10)) + np.array([[300], [-500]])
    assert "do not tell" in made_up(noise).summary().notes[0]
    assert made_up(noise + np.array([0, 100])[:, None, None]).summary().notes[0].startswith("Y beats X")


def test_a_failed_run_is_counted_and_beats_no_other():
    returns = np.float64(RETURNS)
    returns[0, :, 0], returns[1, 1, 3] = -np.inf, -1400
    table = made_up(returns)
    assert table.scores[0, :, 0].tolist() == [0, -0.2] and [row.failed for row in table.summary()] == [2, 0]


TASKS = stats.norm(0.5, 0.2), stats.expon(0, 0.4), stats.uniform(0.2, 1)


@pytest.mark.parametrize(
    "statistic",
    [
        statistics.interquartile_mean,
        statistics.optimality_gap,
        functools.partial(statistics.share_above, 0.5),
    ],
)
def test_pooled_intervals_cover_the_truth_about_95_percent_of_the_time(statistic):
    truth = statistic(np.concatenate([task.ppf((np.arange(10**5) + 0.5) / 10**5) for task in TASKS]))
    tables = np.stack([task.rvs((600, 10), random_state=seed) for seed, task in enumerate(TASKS)], axis=1)
    estimates = (statistics.estimate(table, 1000, statistic) for table in tables)
    assert 0.92 < np.mean([low <= truth <= high for _, low, high in estimates]) < 0.985


@pytest.mark.slow
def test_the_chance_s_interval_covers_the_truth():
    shifts, pairs = np.array([[0.0], [0.5], [1.0]]), np.random.default_rng(0).normal(size=(200, 2, 3, 10))
    truth = stats.norm.cdf(shifts / np.sqrt(2)).mean()
    estimates = (statistics.probability_of_improvement(first + shifts, second) for first, second in pairs)
    assert 0.91 < np.mean([low <= truth <= high for _, low, high in estimates]) < 0.99


def test_methods_are_trained_on_each_task_and_a_directory_keeps_them(tmp_path):
    frozen = ac.ActorCritic(actor_step=0.0)
    methods = {"learns": tiny, "$frozen$": tiny(algorithm=frozen)}
    call = functools.partial(
        ac.compare, methods, [COIN], KEY, seeds=6, total_steps=2000, directory=tmp_path / "c"
    )
    table = call(references={COIN: (2, 4)})
    assert table.scores.shape == (2, 1, 6) and table.summary().notes[0].startswith("learns beats")
    np.testing.assert_allclose(table.scores.mean(axis=(1, 2)), [1, 0], atol=0.1)
    for kind in ("intervals", "profiles", "curves"):
        table.plot(kind).savefig(tmp_path / "figure.png")
    table.to_csv(tmp_path / "runs.csv")
    assert len((tmp_path / "runs.csv").read_text().splitlines()) == 13
    with mock.patch("ac_jax.runner.many._advancing", side_effect=AssertionError):
        assert np.array_equal(call(references={"Toy": (0, 4)}).returns, table.returns)


@pytest.mark.parametrize(
    ("methods", "envs", "references", "message"),
    [
        ({"a": ac.PPO()}, ["CartPole-v1", STEADY], None, "Toy has no reference: pass references="),
        ({"a": ac.PPO()}, ["CartPole-v1"], {"cartpole-v1": (5, 5)}, "low must be less"),
        ({"a": ac.PPO}, ["CartPole-v1"], None, "must be an algorithm"),
        ({"a": "ppo"}, [STEADY], None, "your own environment has none"),
        ({"a": "pop"}, ["CartPole-v1"], None, "did you mean 'ppo'"),
        ({"a": ac.PPO()}, "CartPole-v1", None, "must be a list"),
        ({"a": ac.PPO()}, ["CartPole-v1", "cartpole-v1"], None, "twice"),
    ],
)
def test_a_mistake_gets_one_line_before_anything_runs(methods, envs, references, message, tmp_path):
    with pytest.raises(ac.ConfigError, match=message):
        ac.compare(methods, envs, KEY, references=references, directory=tmp_path / "comparison")
    assert not (tmp_path / "comparison").exists()


def test_every_task_with_a_preset_has_a_reference():
    assert ac.storage.preset_files.references().keys() == dict(ac.presets()).keys()


@pytest.mark.slow
def test_the_command_takes_algorithms_presets_and_files(command, tmp_path):
    (tmp_path / "idle.toml").write_text("algorithm.actor_step = 0\nmodel.hidden = [4]")
    methods = ["--method", "preset:quick", "--method", tmp_path / "idle.toml"]
    options = "--seeds 5 --total-steps 1e5 --reference cartpole-v1=0,500 --json"
    facts = command("compare", "CartPole-v1", *methods, *options.split(), "--plot", tmp_path / "table.png")
    assert facts["notes"][0].startswith("preset:quick beats idle")
    assert facts["scores"][1][0] == pytest.approx([22 / 500] * 5, abs=0.01)
