"""Published results, and tasks that nothing was tuned for."""

import numpy as np
import pytest

import ac_jax as ac
from ac_jax.sweeps.statistics import interquartile_mean
from tests.environments import seek
from tests.helpers import KEY

COURSE_BAND = {
    100: (-2.962, -2.823),
    500: (-2.024, -1.816),
    1000: (-1.415, -1.074),
    2000: (-1.341, -0.890),
    5000: (-0.1016, -0.0114),
    10_000: (-0.02317, -0.01209),
    20_000: (-0.01567, -0.00881),
}
# Medians over 1,000 runs of an independent agent, for actor steps of 2⁻⁶ to 2¹ over 32.
COURSE_SENSITIVITY = np.array([-1.10, -0.24, -0.0198, -0.0155, -0.0130, -0.0113, -0.0115, -0.042])


def test_the_course_s_pendulum_lies_inside_its_band():
    config = ac.preset("PendulumSwingUp-v0").replace(log_points=20_000)
    weight, average = 0.0, 0.0
    for step, rewards in enumerate(ac.sweep(config, KEY, seeds=200).metrics["reward"][0].T, start=1):
        weight += 0.01 * (1 - weight)
        average += 0.01 / weight * (rewards - average)
        if step in COURSE_BAND:
            assert COURSE_BAND[step][0] < np.median(average) < COURSE_BAND[step][1], step


@pytest.mark.slow
def test_the_course_s_sensitivity_curve():
    """The median of 50 runs moves by about 5% in the middle, and widely where many runs fail."""
    grid = {"algorithm.actor_step": 2.0 ** np.arange(-6, 2) / 32}
    study = ac.sweep(ac.preset("PendulumSwingUp-v0"), KEY, seeds=50, grid=grid, score="reward", last=5000)
    factors = np.median(study.scores(), axis=1) / COURSE_SENSITIVITY
    assert (np.abs(np.log(factors)) < np.log([1.15, 4, 1.15, 1.15, 1.15, 1.15, 4, 6])).all(), factors


@pytest.mark.parametrize("name", ["actor_critic", "ppo"])
def test_access_control_earns_2_70_over_the_last_tenth(name):
    assert ac.train(ac.preset("AccessControl-v0", name), KEY).metrics["reward"][-10:].mean() > 2.70


@pytest.mark.slow
def test_reinforce_on_the_short_corridor_and_the_baseline_gets_there_sooner():
    """Figures 13.1 and 13.2. The step without a baseline is the best of the book's three."""
    config, episodes_needed = ac.preset("ShortCorridor-v0", "reinforce"), []
    for fields in ({}, {"baseline": False, "actor_step": 2.0**-12}):
        study = ac.sweep(config.replace(algorithm=config.algorithm.replace(**fields)), KEY, seeds=32)
        returns, episodes = (
            np.median(study.metrics[name][0], axis=0) for name in ("episode_return", "episodes")
        )
        right = np.median([study.agent(0, seed).probabilities(0)[1] for seed in range(32)])
        assert returns[0] < -50 and right == pytest.approx(2 - np.sqrt(2), abs=0.05)
        episodes_needed.append(episodes[np.flatnonzero(returns > -12.5)[0]])
    assert episodes_needed[0] < episodes_needed[1] < 1000


@pytest.mark.slow
def test_recurrent_solves_memory_chain_where_an_mlp_cannot():
    config = ac.preset("MemoryChain-bsuite", "ppo")
    scores = ac.sweep(
        config, KEY, seeds=2, grid={"model": [config.model, ac.MLP((16,))]}, episodes=512
    ).scores()
    assert (scores[0] > 0.95).all() and (scores[1] < 0.2).all()


@pytest.mark.parametrize("continuous", [False, True], ids=["discrete", "continuous"])
@pytest.mark.parametrize(
    "method",
    [
        ac.ActorCritic(),
        *(pytest.param(kind(), marks=pytest.mark.slow) for kind in (ac.Reinforce, ac.A2C, ac.PPO)),
    ],
    ids=lambda method: type(method).__name__,
)
def test_defaults_learn_a_new_task_in_any_units(method, continuous):
    for observation_unit, offset, reward_unit in [(1, 0, 1), (1e5, 300, 1e-4), (1e-5, 0, 1e4)]:
        units = {
            "observation_unit": observation_unit,
            "observation_offset": offset,
            "reward_unit": reward_unit,
        }
        config = ac.Config(seek(continuous), units, algorithm=method)
        returns = ac.evaluate(config, ac.train(config, KEY).agent, KEY, 512).returns
        assert returns.mean() / reward_unit > -4, units


@pytest.mark.slow
def test_ppo_keeps_what_it_learned_as_a_gaussian_narrows():
    """Without a bound on the ratio, about one run in sixteen collapses for good."""
    study = ac.sweep(ac.Config(seek(continuous=True), algorithm=ac.PPO()), KEY, seeds=20, episodes=512)
    assert study.scores().min() > -2.5


@pytest.mark.parametrize(("env", "name"), [("CartPole-v1", "actor_critic"), ("Pendulum-v1", "actor_critic")])
@pytest.mark.slow
def test_one_seed_of_the_main_presets(env, name):
    config = ac.preset(env, name)
    assert ac.evaluate(config, ac.train(config, KEY).agent, KEY).returns.mean() > SOLVED[env]


SOLVED = {"CartPole-v1": 475, "Acrobot-v1": -90, "Pendulum-v1": -200}


@pytest.mark.slow
@pytest.mark.parametrize(("env", "name"), [pair for pair in ac.presets() if pair[0] in SOLVED])
def test_the_classic_presets_solve_their_tasks(env, name):
    seeds = 16 if name == "stream" else 4  # its seeds differ most
    study = ac.sweep(ac.preset(env, name), KEY, seeds=seeds, episodes=256)
    assert interquartile_mean(study.scores()[0]) > SOLVED[env]


@pytest.mark.slow
def test_conv_learns_breakout():
    """Random play earns about 0.5."""
    config = ac.Config("Breakout-MinAtar", algorithm=ac.A2C(), total_steps=500_000)
    assert isinstance(config.plan().model, ac.Conv)
    assert ac.evaluate(config, ac.train(config, KEY).agent, KEY).returns.mean() > 4
