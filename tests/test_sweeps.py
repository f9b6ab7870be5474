import csv
import socket
from unittest import mock

import jax
import matplotlib.pyplot as plt
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import ac_jax as ac
from ac_jax.backend import stacks
from ac_jax.backend.placement import Work
from ac_jax.sweeps import directory, statistics
from ac_jax.sweeps.scores import mean_reward
from tests.environments import match
from tests.helpers import KEY, assert_close, finish, same_bits, start_python

BASE = ac.Config(match(), model=ac.Linear(), num_envs=4, total_steps=400, log_points=5)
GRID = {"algorithm.actor_step": [0.0, 0.1, 0.01], "env_params.bonus": [0.0, 10.0]}
PROGRAMS = 2  # that a group compiles: its start, and its loop


def assert_same_metrics(study, setting, seed, alone):
    for name, values in alone.metrics.items():
        rounding = 5e-3 if name == "explained_variance" else 1e-5  # it is a difference of near sums
        assert_close(study.metrics[name][setting, seed], values, rtol=2e-3, atol=rounding, err_msg=name)


@pytest.fixture(scope="module")
def study():
    return ac.sweep(BASE, KEY, seeds=5, grid=GRID)


def test_any_run_can_be_repeated_alone(study):
    assert study.metrics["reward"].shape == (6, 5, 5) and study.diverged.shape == (6, 5)
    assert [tuple(setting.values()) for setting in study.settings[:3]] == [(0, 0), (0, 10), (0.1, 0)]
    for setting, seed in [(0, 0), (3, 4), (4, 2)]:
        alone = ac.train(study.configs[setting], study.keys[seed])
        assert_close(study.agent(setting, seed), alone.agent)
        assert_same_metrics(study, setting, seed, alone)
        returns = ac.evaluate(study.configs[setting], alone.agent, study.keys[seed]).returns
        assert study.scores()[setting, seed] == pytest.approx(float(returns.mean()), abs=0.02)
    assert (study.scores()[1::2] > 40).all(), "evaluation uses each run's own params"


def test_keys_depend_on_neither_batches_nor_the_number_of_seeds(study, monkeypatch, compilations):
    monkeypatch.setattr(Work, "runs_per_device", lambda work: 1)
    assert_close(ac.sweep(BASE, KEY, seeds=3, grid=GRID).metrics["reward"], study.metrics["reward"][:, :3])
    assert sum("_each_run" in str(entry) for entry in compilations) == PROGRAMS


@pytest.mark.parametrize(
    ("algorithm", "per_device", "sizes"), [(ac.ActorCritic(), 1, [2, 2, 2, 3]), (ac.Reinforce(), 2, [4, 5])]
)
def test_runs_that_take_turns_end_as_they_would_alone(
    algorithm, per_device, sizes, monkeypatch, compilations, tmp_path
):
    monkeypatch.setattr(Work, "runs_per_device", lambda work: per_device)
    monkeypatch.setattr(Work, "iterations_per_call", lambda work: 3)
    config, grid = (
        BASE.replace(algorithm=algorithm, total_steps=404),
        {"algorithm.actor_step": [0.3, 0.1, 0.01]},
    )
    study = ac.sweep(config, KEY, seeds=3, grid=grid, directory=tmp_path)
    assert sum("_each_run" in str(entry) for entry in compilations) == PROGRAMS
    assert [len(runs) for runs, _ in directory.read_batches(tmp_path, set_aside=False)] == sizes
    for setting, seed in np.ndindex(3, 3):
        alone = ac.train(study.configs[setting], study.keys[seed])
        assert_close(study.agent(setting, seed), alone.agent)
        assert_same_metrics(study, setting, seed, alone)


@given(st.integers(1, 60), st.integers(1, 9), st.integers(1, 8))
def test_batches_hold_every_run_once_and_waste_less_than_one_device_s(count, most_per_device, devices):
    runs = np.argwhere(np.ones((1, count)))
    with mock.patch("ac_jax.backend.hardware.devices", lambda: (jax.devices()[0],) * devices):
        cut = list(
            stacks.cut({0: BASE.plan()}, runs, most_per_device, BASE.plan().work.kernels, take_turns=True)
        )
    (per_device,) = {batch.per_device for batch in cut}
    assert per_device <= most_per_device and np.array_equal(
        np.concatenate([batch.runs for batch in cut]), runs
    )
    assert all(devices * per_device <= len(batch.padded) <= (2 * devices - 1) * per_device for batch in cut)
    assert sum(len(batch.padded) for batch in cut) == max(count + -count % per_device, devices * per_device)


def test_static_fields_compile_once_a_group(compilations):
    grid = {"algorithm": ["A2C", ac.ActorCritic(objective="average_reward")], "algorithm.gamma": [0.5, 0.9]}
    mixed = ac.sweep(BASE.replace(log_points=20), KEY, seeds=2, grid=grid, score="reward")
    assert sum("_each_run" in str(entry) for entry in compilations) == 2 * PROGRAMS
    assert np.isfinite(mixed.metrics["reward"]).sum(axis=-1)[:, 0].tolist() == [12, 12, 20, 20]
    assert np.isfinite(mixed.metrics["average_reward"][:, 0, 0]).tolist() == [False, False, True, True]
    assert np.isfinite(mixed.scores()).all()


def test_ranking_and_rescoring(study):
    assert study.best() == study.configs[3] and study.summary()[3].rank == 1
    assert study.probability_of_improvement(2, over=0).value == 1
    assert "95% interval" in repr(study.summary("reward", last=80))
    fresh = study.rescore_best(seeds=6)
    assert 41 < fresh.low <= fresh.value <= fresh.high <= 44 and fresh.value != study.summary()[3].score


def test_a_diverged_run_is_counted_ranked_worst_and_harms_no_other(study):
    spoilt = ac.sweep(BASE, KEY, seeds=5, grid=GRID | {"env_params.bonus": [0.0, float("nan")]})
    assert same_bits(spoilt.metrics["reward"][::2], study.metrics["reward"][::2])
    assert [(row.diverged, row.score, row.rank > 3) for row in spoilt.summary()[1::2]] == [
        (5, -np.inf, True)
    ] * 3
    for kind in ("curves", "sensitivity", "heatmap"):
        assert "15 runs diverged" in spoilt.plot(kind).get_suptitle()
    plt.close("all")


def test_random_search_is_seeded_and_log_uniform():
    grid = {"algorithm.actor_step": ac.LogUniform(1e-4, 1), "algorithm.gamma": ac.Uniform(0.5, 1)}
    first, again = (ac.sweep(BASE, KEY, seeds=1, grid=grid, samples=100, score="reward") for _ in range(2))
    steps, gammas = np.array([list(setting.values()) for setting in first.settings]).T
    assert first.settings == again.settings
    assert stats.kstest(steps, stats.loguniform(1e-4, 1).cdf).pvalue > 0.01
    assert stats.kstest(gammas, stats.uniform(0.5, 0.5).cdf).pvalue > 0.01
    assert len(first.plot().axes) == 2
    plt.close("all")


def test_an_interrupted_sweep_goes_on_and_a_study_loads_without_training(study, tmp_path, monkeypatch):
    monkeypatch.setattr(Work, "runs_per_device", lambda work: 3)
    whole = ac.sweep(BASE, KEY, seeds=5, grid=GRID, directory=tmp_path)
    first, damaged, *_, lost = sorted(tmp_path.glob("batch-*"))
    written = first.stat().st_mtime_ns
    lost.unlink()
    with pytest.raises(ac.StorageError, match="24 of its 30 runs"):
        ac.load_study(tmp_path, env=match())
    damaged.write_bytes(damaged.read_bytes()[:200])
    with pytest.warns(UserWarning, match="damaged"):
        resumed = ac.sweep(BASE, KEY, seeds=5, grid=GRID, directory=tmp_path)
    assert_close(resumed.metrics, whole.metrics)
    assert first.stat().st_mtime_ns == written
    with pytest.raises(ac.StorageError, match="seeds is 5 there and 6 here"):
        ac.sweep(BASE, KEY, seeds=6, grid=GRID, directory=tmp_path)
    monkeypatch.delattr(Work, "runs_per_device")
    loaded = ac.load_study(tmp_path, env=match())
    assert same_bits((loaded.metrics, loaded.agent(3, 2)), (resumed.metrics, resumed.agent(3, 2)))
    assert loaded.summary() == resumed.summary()


def test_tidy_tables_and_plots(study, tmp_path):
    study.to_csv(tmp_path / "runs.csv")
    study.to_csv(tmp_path / "curves.csv", curves=True)
    runs, curves = (
        list(csv.DictReader((tmp_path / name).read_text().splitlines()))
        for name in ("runs.csv", "curves.csv")
    )
    assert_close(np.float32([row["score"] for row in runs]), study.scores().ravel())
    assert_close(np.float32([row["reward"] for row in curves]), study.metrics["reward"].ravel())
    assert (runs[17]["algorithm.actor_step"], runs[17]["env_params.bonus"], runs[17]["seed"]) == (
        "0.1",
        "10.0",
        "2",
    )
    scores = np.reshape([row.score for row in study.summary()], (3, 2))
    assert_close(np.asarray(study.plot().axes[0].images[0].get_array()), scores)
    assert_close(
        np.float32(study.plot("sensitivity").axes[0].containers[0][0].get_ydata()), scores[[0, 2, 1], 0]
    )
    assert_close(
        study.plot("curves").axes[0].lines[2].get_ydata(),
        stats.trim_mean(study.metrics["episode_return"][2], 0.25),
    )
    plt.close("all")


def test_mean_reward_over_the_last_part():
    metrics = {"steps": np.array([[10, 20, 30]]), "reward": np.array([[1.0, 2.0, 4.0]])}
    assert [mean_reward(metrics, last)[0] for last in (None, 10, 15, 25, 99)] == pytest.approx(
        [7 / 3, 4, 10 / 3, 2.6, 7 / 3]
    )


def test_the_statistics_agree_with_scipy():
    first, second = np.random.default_rng(0).integers(0, 9, (2, 15))
    assert statistics.interquartile_mean(first) == pytest.approx(stats.trim_mean(first, 0.25))
    chance = statistics.probability_of_improvement(first, second)
    assert chance.low < chance.value == pytest.approx(stats.mannwhitneyu(first, second).statistic / 225)


@pytest.mark.parametrize("seeds", [10, 16, 50])
@pytest.mark.parametrize("distribution", [stats.norm(), stats.expon()], ids=["normal", "skewed"])
def test_the_interval_covers_the_truth_about_95_percent_of_the_time(distribution, seeds):
    truth = distribution.expect(lb=distribution.ppf(0.25), ub=distribution.ppf(0.75), conditional=True)
    estimates = map(statistics.estimate, distribution.rvs((1500, seeds), random_state=0))
    assert 0.93 <= np.mean([low <= truth <= high for _, low, high in estimates]) <= 0.975


@pytest.mark.slow
def test_two_processes_share_a_sweep(study, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"127.0.0.1:{server.getsockname()[1]}"
    script = f"""
import sys, jax, numpy as np
jax.distributed.initialize({address!r}, 2, int(sys.argv[1]), coordinator_bind_address={address!r})
import ac_jax as ac
from tests.test_sweeps import BASE, GRID, KEY, Work
assert jax.device_count() == 2 * jax.local_device_count()
Work.runs_per_device = lambda work: 2  # so that the last runs take turns
study = ac.sweep(BASE, KEY, seeds=5, grid=GRID, directory={str(tmp_path / "study")!r})
np.savez({str(tmp_path)!r} + "/" + sys.argv[1], reward=study.metrics["reward"], scores=study.scores())
"""
    for done in map(finish, [start_python("-c", script, rank) for rank in range(2)]):
        assert done.returncode == 0, done.stderr
    for rank in range(2):
        assert_close(
            dict(np.load(tmp_path / f"{rank}.npz")),
            {"reward": study.metrics["reward"], "scores": study.scores()},
        )
    assert_close(ac.load_study(tmp_path / "study", env=match()).metrics, study.metrics)


def test_plain_vmap_over_a_traced_hyperparameter(study):
    def run(step):
        return ac.train(BASE.replace(algorithm=ac.ActorCritic(actor_step=step)), study.keys[1]).metrics[
            "reward"
        ]

    assert_close(jax.vmap(run)(np.float32(GRID["algorithm.actor_step"])), study.metrics["reward"][::2, 1])
