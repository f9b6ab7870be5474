"""Nothing depends on the units, and no sum loses its terms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnax.environments import spaces
from hypothesis import given
from hypothesis import strategies as st

import ac_jax as ac
from ac_jax import core
from ac_jax.algorithms import Algorithm, moments
from tests.helpers import KEY, assert_close
from tests.toys import COIN, STEADY, Toy, last, mean_return, tiny

TABLE = Toy(observations=spaces.Discrete(2), show=lambda state, params: jnp.int32(state.coin >= 0.5))
GRID = Toy(show=lambda state, params: COIN.show(state, params) * jnp.eye(3))
BOUNDED = Toy(observation_space=lambda params: spaces.Box(-2 * params.unit, 2 * params.unit, (1,)))


@pytest.mark.filterwarnings("ignore:env_params.unit has no effect")
@pytest.mark.parametrize(
    ("env", "model"),
    [
        (TABLE, ac.Tabular()),
        (COIN, ac.Linear()),
        (BOUNDED, ac.TileCoding(tilings=2, tiles=4)),
        (COIN, ac.MLP((8,))),
        pytest.param(GRID, ac.Conv((16,), channels=(8,)), marks=pytest.mark.slow),
        pytest.param(COIN, ac.Recurrent((8,), memory_size=8), marks=pytest.mark.slow),
    ],
    ids=lambda value: type(value).__name__,
)
def test_every_model_learns_alike_in_any_units(env, model):
    def relative(unit, prize):
        config = tiny(
            env, {"unit": unit, "prize": prize}, algorithm=ac.A2C(), model=model, total_steps=20_000
        )
        metrics = ac.train(config, KEY).metrics
        return metrics["reward"][-1] / prize, metrics["td_error"][-1] / prize

    usual = relative(1.0, 1.0)
    assert usual[0] > 0.9
    for unit, prize in [(1e-25, 1e25), (1e25, 1e-25), (1e-4, 1e4), (1e12, 1e-12)]:
        assert_close(relative(unit, prize), usual, rtol=0.1)


@jax.jit
def moments_of(batches):
    def take(moments, batch):
        return moments.update(*(x.mean(axis=0) for x in moments.deviations(batch))), None

    return jax.lax.scan(take, core.RunningMoments.around(jnp.zeros(())), batches)[0]


@given(st.integers(0, 2**31), st.integers(-30, 30))
def test_running_moments_at_any_magnitude(seed, exponent):
    data = np.random.default_rng(seed).normal(1.0, 1.0, (300, 8))
    found = moments_of(np.float32(data * 10.0**exponent))
    assert_close(found.standardize(np.float32(3 * 10.0**exponent)), (3 - data.mean()) / data.std(), rtol=0.01)
    assert_close(float(found.root_mean_square()) / 10.0**exponent, np.sqrt((data**2).mean()), rtol=0.01)


def test_the_running_mean_follows_a_drift_far_below_its_own_precision():
    data = np.float32(3000 + np.linspace(0, 2, 200_000))[:, None]
    assert float(moments_of(data).mean) == pytest.approx(3001, abs=0.01)


def test_long_episodes_and_wide_batches_sum_exactly():
    long = tiny(STEADY, {"prize": 0.3, "max_steps_in_episode": 500_000}, num_envs=1, total_steps=500_000)
    result = ac.train(long, KEY)
    assert result.metrics["episode_return"][-1] == pytest.approx(150_000, rel=1e-6)
    assert mean_return(long, result.agent, 1) == pytest.approx(150_000, rel=1e-6)
    table = Toy(observations=TABLE.observations, show=TABLE.show, pay=lambda *_: 0.3)
    assert last(tiny(table, model=ac.Tabular(), num_envs=2**20, total_steps=2**20)) == pytest.approx(
        0.3, rel=1e-4
    )


class LargestReward(Algorithm):
    """Keeps the largest scaled reward in the critic's one weight."""

    combines_through_batch = True

    def update(self, learner, rollout, batch):
        params = learner.agent.params
        largest = jnp.maximum(params.critic, jax.lax.pmax(jnp.abs(rollout.reward).max(), "devices"))
        return learner._replace(agent=learner.agent.replace(params=params._replace(critic=largest)))


def test_a_first_rare_reward_is_not_blown_up_on_any_device():
    env = Toy(pay=lambda state, action, params: -5.0 * (state.coin < 2e-6))
    config = tiny(env, algorithm=LargestReward(), num_envs=1024, total_steps=4_000_000)
    assert float(ac.train(config, KEY).agent.params.critic[0, 0]) == pytest.approx(16, rel=1e-3)


class PlainMean(ac.ActorCritic):
    def update(self, learner, rollout, batch):
        return self.record_errors(learner, moments(jnp.mean(rollout.reward)), batch)


def test_a_user_s_plain_mean_is_over_all_environments():
    config = tiny(algorithm=PlainMean(), scale_rewards=False, num_envs=2048, total_steps=8192)
    metrics = ac.train(config, KEY).metrics
    assert_close(metrics["td_error"], metrics["reward"])


@pytest.mark.parametrize("prize", [1e-6, 1.0, 1e6])
def test_start_follows_the_rewards_into_other_units(prize):
    config = tiny(model=ac.MLP((8,)), total_steps=20_000)
    earlier = ac.train(config, KEY).agent
    later = ac.train(config.replace(env_params={"prize": prize}, total_steps=400), KEY, start=earlier).agent
    assert float(later.reward_scale / earlier.reward_scale) == pytest.approx(
        prize, rel=0.01 if prize == 1 else 0.2
    )
    assert later.probabilities([1.0])[1] > 0.95


def test_a_masked_action_changes_nothing_for_the_rest():
    def numbers(preferences):
        policy = core.Softmax(preferences)
        gradient = jax.grad(lambda h: core.actor_objective(core.Softmax(h), 1, -3.0, 5.0))(preferences)
        return policy.entropy(), policy.log_prob(1), policy.probabilities[:2], gradient[:2], gradient.sum()

    assert_close(jax.jit(numbers)(jnp.array([1.0, 2.0, -jnp.inf])), numbers(jnp.array([1.0, 2.0])))


def test_a_gaussian_s_dimensions_may_share_a_parameter():
    whole = core.Gaussian(jnp.ones(3), jnp.full(3, 0.5))
    for shared in (
        core.Gaussian(jnp.ones(3), jnp.float32(0.5)),
        core.Gaussian(jnp.float32(1), jnp.full(3, 0.5)),
    ):
        assert_close(
            (shared.entropy(), shared.sample(KEY), shared.mode()),
            (whole.entropy(), whole.sample(KEY), whole.mode()),
        )


def test_no_gradient_flows_into_a_signal():
    policy = core.Softmax(jnp.zeros(2))
    assert (
        jax.grad(core.clipped_objective, 1)(0.9, -1.0, 0.2)
        == jax.grad(core.actor_objective, 2)(policy, 0, 1.0)
        == 0
    )


def test_evaluation_keeps_to_the_config_s_bounds_and_names_a_nan():
    env = Toy(
        actions=lambda params: spaces.Box(-params.unit, params.unit, (1,)),
        pay=lambda _, action, p: p.prize * jnp.abs(action[0]),
    )
    config = tiny(env, {"unit": 50.0}, model=ac.MLP((8,)))
    agent = ac.train(config, KEY).agent
    assert mean_return(config.replace(env_params={"unit": 0.5}), agent) == pytest.approx(2, rel=0.02)
    broken = config.replace(env_params={"prize": np.nan})
    with pytest.raises(ac.TrainingError, match=r"in evaluation, .*NaN or infinite reward"):
        ac.evaluate(broken, agent, KEY, 64)
    with pytest.raises(ac.TrainingError, match="policy is NaN"):
        ac.evaluate(config, agent.replace(params=jax.tree.map(lambda w: w * np.nan, agent.params)), KEY, 64)
    assert np.isnan(jax.jit(lambda: ac.evaluate(broken, agent, KEY, 64).returns)()).all()
