"""`search`, on a task where a run's score is known from its settings."""

import csv
import signal
from unittest import mock

import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ac_jax as ac
from ac_jax.algorithms import Algorithm
from ac_jax.backend import stacks
from ac_jax.storage import files
from ac_jax.sweeps import halving
from ac_jax.sweeps.judging import Judge
from ac_jax.sweeps.scores import Score
from ac_jax.sweeps.space import Space
from ac_jax.sweeps.trials import Job
from tests.helpers import KEY, finish, keys, same_bits, start_python
from tests.toys import Toy, tiny


class Climber(Algorithm):
    """Each update adds `pace` × (1 − 4 (`aim` − 0.7)²) to the preference for action 1, or NaN past 0.9."""

    aim: float = 0.0
    pace: float = 0.01

    def update(self, learner, rollout, batch):
        gain = jnp.where(self.aim > 0.9, jnp.nan, self.pace * (1 - 4 * (self.aim - 0.7) ** 2))
        params = learner.agent.params
        params = params._replace(actor=params.actor + gain * jnp.array([0.0, 1.0]))
        return learner._replace(agent=learner.agent.replace(params=params))


PAYS_FOR_ONE = Toy(show=lambda state, params: jnp.ones(1), pay=lambda state, action, params: 1.0 * action)
BASE = tiny(
    PAYS_FOR_ONE,
    {"max_steps_in_episode": 20},
    algorithm=Climber(),
    num_envs=64,
    total_steps=64 * 192,
    normalize_observations=False,
)
SPACE, BUDGET = {"algorithm.aim": ac.Uniform(0, 1)}, 24 * BASE.total_steps
METHODS = pytest.mark.parametrize("method", ["halving", "random", "population"])


def search(method="halving", **changes):
    return ac.search(BASE, KEY, **{"space": SPACE, "budget": BUDGET, "method": method} | changes)


def expected_return(schedule):
    ends = [step for step, _ in schedule[1:]] + [BASE.total_steps]
    preference = sum(
        (end - start) / 64 * 0.01 * (1 - 4 * (setting["algorithm.aim"] - 0.7) ** 2)
        for (start, setting), end in zip(schedule, ends, strict=True)
    )
    return preference, 20 / (1 + np.exp(-preference))


@METHODS
def test_a_search_finds_the_peak_within_its_budget_and_reports_it_without_bias(method, tmp_path):
    found = search(method)
    assert 0.9 * BUDGET < found.steps <= BUDGET
    assert found.diverged == sum(trial.setting["algorithm.aim"] > 0.9 for trial in found.trials) > 0
    preference, truth = expected_return(found.schedule)
    assert preference > 0.85 * 1.92 and found.rescore_best(8).value == pytest.approx(truth, abs=0.2)
    np.testing.assert_allclose(found.replay(keys(1)[0]).agent.params.actor.ravel()[1], preference, rtol=1e-4)
    summary = repr(found.summary(8))
    assert "on 8 fresh seeds" in summary and f"{found.diverged} runs diverged" in summary
    found.to_csv(tmp_path / "trials.csv")
    rows = list(csv.DictReader((tmp_path / "trials.csv").read_text().splitlines()))
    assert sum(int(row["steps"]) for row in rows) == found.steps and found.plot().axes
    if method != "population":
        ac.save_config(tmp_path / "best.toml", found.best())
        again = ac.load_config(tmp_path / "best.toml", env=PAYS_FOR_ONE, algorithm=Climber())
        assert again.algorithm.aim == found.schedule[0][1]["algorithm.aim"]
        assert again.total_steps == BASE.total_steps


def test_each_rung_anneals_to_its_own_end_on_new_seeds_and_all_compile_once(tmp_path, compilations):
    search(directory=tmp_path, budget=31 * BASE.total_steps)
    assert sum("_each_run" in each["fun_name"] for each in compilations) <= 4  # start, slice, two judges
    rungs = [ac.load_study(tmp_path / f"rung-{n}", env=PAYS_FOR_ONE, algorithm=Climber()) for n in (1, 2, 3)]
    assert [rung.configs[0].total_steps for rung in rungs] == [4096, 12288, 12288]
    seeds = [key.tobytes() for rung in rungs for key in rung.keys]
    assert len(set(seeds)) == len(seeds) and len(rungs[2].keys) > len(rungs[0].keys)


@METHODS
def test_a_broken_off_search_goes_on_to_the_same_winner(method, tmp_path):
    write, written = files.write, []

    def failing(path, content):
        written.append(path)
        if sum(path.suffix == ".npz" for path in written) == 3:
            raise KeyboardInterrupt
        write(path, content)

    with mock.patch.object(files, "write", failing), pytest.raises(KeyboardInterrupt):
        search(method, directory=tmp_path)
    assert search(method, directory=tmp_path).trials == search(method).trials
    with mock.patch("ac_jax.runner.many._advancing", side_effect=AssertionError):
        assert search(method, directory=tmp_path).trials
    with pytest.raises(ac.StorageError, match="budget is"):
        search(method, directory=tmp_path, budget=BUDGET + 1)


KILLED_WHILE_WRITING = """
import os, signal, sys
from tests.test_search import search

def die(event, arguments):
    if event == "os.rename" and "rung-2" in str(arguments[1]) and str(arguments[1]).endswith(".npz"):
        os.kill(os.getpid(), signal.SIGKILL)

sys.addaudithook(die)
search(directory=sys.argv[1])
"""


@pytest.mark.slow
def test_a_search_that_is_killed_in_a_write_goes_on_to_the_same_winner(tmp_path):
    killed = finish(start_python("-c", KILLED_WHILE_WRITING, tmp_path, JAX_NUM_CPU_DEVICES="2"))
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    assert search(directory=tmp_path).trials == search().trials


@given(st.integers(2, 200), st.integers(1, 40), st.integers(0, 5))
def test_what_is_left_of_a_sweep_is_cut_as_the_whole_was(count, most, finished):
    def cut(runs):
        batches = stacks.cut({0: BASE.plan()}, runs, most, BASE.plan().work.kernels, True, [count])
        return [(batch.per_device, batch.padded.tolist(), batch.runs) for batch in batches]

    rest = cut(np.argwhere(np.ones((1, count))))[finished:]
    assert not rest or same_bits(cut(np.concatenate([runs for *_, runs in rest])), rest)


@given(
    st.integers(1, 10**9), st.sampled_from([ac.Uniform(0, 1), [0.1], [0.1, 0.2, 0.3], [*np.arange(30) / 30]])
)
def test_no_plan_of_rungs_passes_its_budget(budget, values):
    job = Job(BASE, Space({"algorithm.aim": values}), budget, KEY, Judge.of(BASE, Score()))
    for method in (halving.halving, halving.random):
        try:
            rungs = method(job).args[-1]
        except ac.ConfigError as error:
            assert budget < int(str(error).rpartition(" ")[2].replace(",", ""))
        else:
            assert sum(x.settings * x.seeds * (x.length + job.judge.steps) for x in rungs) <= budget
            assert rungs[-1].length == BASE.total_steps and min(x.settings * x.seeds for x in rungs) > 0


def test_whole_numbers_are_drawn_with_both_ends():
    quantiles = (np.arange(6000) + 0.5) / 6000
    assert np.bincount([ac.Uniform(1, 3, integer=True).at(q) for q in quantiles]).tolist() == [0, *[2000] * 3]
    drawn = np.bincount([ac.LogUniform(1, 3, integer=True).at(q) for q in quantiles])[1:]
    np.testing.assert_allclose(drawn, 6000 * np.diff(np.log([1, 2, 3, 4])) / np.log(4), atol=1)
    assert ac.LogUniform(1, 3, integer=True).at(1.0) == 3


@pytest.mark.slow
@pytest.mark.parametrize("task", [{"time_limit": "none"}, {"env_params": {"max_steps_in_episode": 2**30}}])
def test_choices_that_change_shapes_on_tasks_with_no_time_limit(task):
    ending = Toy(**vars(PAYS_FOR_ONE), done=lambda state, params: state.time >= 4)
    config = BASE.replace(**task, env=PAYS_FOR_ONE if "time_limit" in task else ending)
    space = {"algorithm.aim": [0.2, 0.7], "num_envs": ac.Uniform(32, 33, integer=True)}
    found = ac.search(config, KEY, space=space, budget=BUDGET)
    assert found.best().algorithm.aim == 0.7 and found.steps == sum(trial.length for trial in found.trials)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"budget": 20_000}, "too small for this space: halving over 4 settings.*at least 43,240"),
        ({"budget": 20_000, "method": "population"}, "a population of 4"),
        ({"method": "halvin"}, "did you mean 'halving'"),
        ({"space": {}}, "space is empty"),
        ({"space": {"algorithm.aim": []}}, "is empty"),
        ({"space": {"algorithm.aimm": [0.1]}}, "did you mean 'aim'"),
        ({"space": {"algorithm.gamma": ac.Uniform(0.9, 1.1)}}, "gamma=1.1"),
        ({"space": {"num_envs": ac.Uniform(2, 9.5)}}, "num_envs=9.5"),
        ({"space": {"total_steps": [10**5]}}, "cannot vary total_steps"),
        ({"space": {"num_envs": [2, 4]}, "method": "population"}, "only the algorithm's floats"),
    ],
)
def test_a_mistake_gets_one_line_before_anything_runs(changes, message, tmp_path, compilations):
    with pytest.raises(ac.ConfigError, match=message):
        search(**changes, directory=tmp_path / "search")
    assert not compilations and not (tmp_path / "search").exists()


def test_an_empty_range_and_a_search_with_no_survivor_say_so():
    with pytest.raises(ac.ConfigError, match="no whole number"):
        ac.Uniform(1.2, 1.8, integer=True)
    with pytest.raises(ac.TrainingError, match="runs diverged"):
        search(space={"algorithm.aim": ac.Uniform(0.91, 1)}).best()


@pytest.mark.slow
def test_the_command_writes_a_winner_that_trains(command, tmp_path):
    line = (
        "search CartPole-v1 --preset quick --budget 3e6 --log-uniform algorithm.actor-step=1e-6,1e-2 --json"
    )
    best = tmp_path / "best.toml"
    facts = command(*line.split(), "--save", best, "--plot", tmp_path / "search.png")
    assert facts["steps"] <= 3e6 and facts["rescored"]["value"] > 400
    assert ac.load_config(best).algorithm.actor_step == facts["best"]["algorithm"]["actor_step"] > 1e-3
