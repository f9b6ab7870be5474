import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from ac_jax import core
from ac_jax.backend.keys import fast_key, permutation
from ac_jax.backend.loops import largest
from ac_jax.backend.tuning import matmul
from tests.helpers import KEY, assert_close, keys

seeds = st.integers(0, 2**31)


def test_td_error():
    assert core.td_error(1.0, 2.0, 0.9, 3.0, average_reward=0.5) == pytest.approx(2 - 0.5 + 2.7 - 1)
    with pytest.raises(AssertionError):
        core.td_error(jnp.ones(2), 1.0, 1.0, 1.0)


def test_lambda_returns_have_no_off_by_one():
    values = jnp.array([0.5, 1, 1.5, 2])
    returns = core.lambda_returns(values[:-1], jnp.array([1.0, 2, 3]), jnp.full(3, 0.9), values[1:], 0.5)
    assert_close(returns, np.array([3.62575, 4.835, 4.8]))


@given(seeds)
def test_lambda_zero_is_one_step_and_lambda_one_is_monte_carlo(seed):
    values, rewards = np.random.default_rng(seed).normal(size=(2, 6)).astype(np.float32)
    inputs = values[:-1], rewards[:-1], np.full(5, 0.8, np.float32), values[1:]
    assert_close(core.lambda_returns(*inputs, 0.0), rewards[:-1] + 0.8 * values[1:])
    assert_close(
        core.lambda_returns(*inputs, 1.0)[0], rewards[:-1] @ 0.8 ** np.arange(5) + 0.8**5 * values[-1]
    )


@pytest.mark.parametrize("count", [2, 5, 12])
def test_softmax_agrees_with_scipy_and_samples_at_its_probabilities(count):
    preferences = np.random.default_rng(count).normal(size=count).astype(np.float32)
    policy, expected = core.Softmax(preferences + 100), special.softmax(preferences.astype(float))
    assert_close(policy.probabilities, expected)
    assert_close(policy.log_prob(1), np.log(expected[1]))
    assert_close(policy.entropy(), stats.entropy(expected))
    assert policy.mode() == expected.argmax()
    drawn = jax.vmap(policy.sample)(jax.random.split(fast_key(KEY), 50_000))
    assert stats.chisquare(np.bincount(drawn, minlength=count), 50_000 * expected).pvalue > 1e-3


def test_gaussian_agrees_with_scipy_and_the_books_score():
    mean, std, action = np.float32([0.5, -1]), np.float32([2, 0.3]), np.float32([1, -1.2])
    policy = core.Gaussian(mean, np.log(std))
    assert_close(policy.log_prob(action), stats.norm(mean, std).logpdf(action).sum())
    assert_close(policy.entropy(), stats.norm(mean, std).entropy().sum())
    score = core.log_policy_gradient(lambda params, _: params, policy, None, action)
    assert_close(score, ((action - mean) / std**2, (action - mean) ** 2 / std**2 - 1))
    drawn = jax.vmap(policy.sample)(jax.random.split(fast_key(KEY), 20_000))
    assert stats.kstest(np.ravel((drawn - mean) / std), "norm").pvalue > 1e-3


@given(seeds, st.integers(0, 3), st.sampled_from([-2.0, -0.1, 0.1, 2.0]))
def test_the_sign_of_delta_is_the_way_the_action_s_probability_moves(seed, action, delta):
    generator = np.random.default_rng(seed)
    theta, x = (
        generator.normal(size=(3, 4)).astype(np.float32),
        generator.uniform(0.2, 1, 3).astype(np.float32),
    )

    def policy(theta, x):
        return core.Softmax(x @ theta)

    score = core.log_policy_gradient(policy, theta, x, action)
    assert_close(score, np.outer(x, np.eye(4)[action] - special.softmax(x @ theta)))
    moved = core.update_parameters(theta, score, 0.1 * delta)
    assert np.sign(policy(moved, x).log_prob(action) - policy(theta, x).log_prob(action)) == np.sign(delta)


@pytest.mark.parametrize(
    ("ratio", "advantage", "slope"), [(1.1, 2, 2), (1.3, 2, 0), (0.7, 2, 2), (0.7, -2, 0), (1.3, -2, -2)]
)
def test_clipping_stops_only_the_pull_away_from_the_old_policy(ratio, advantage, slope):
    assert jax.grad(core.clipped_objective)(ratio, float(advantage), 0.2) == slope


def test_stream_rule():
    optimizer, weights = core.stream(0.1, decay=0.5), jnp.zeros(2)
    state = optimizer.init(weights)
    for gradient in ([4.0, 0.0], [1.0, -3.0]):
        change, state = optimizer.update(jnp.array(gradient), state)
        weights = optax.apply_updates(weights, change)
    assert_close(weights, np.array([-0.1 - 0.1 * 1 / 2, 0.1]))


@given(seeds, st.sampled_from([1e-12, 1.0, 1e12]))
def test_running_moments_match_numpy_in_any_units(seed, unit):
    data = (unit * np.random.default_rng(seed).normal([1000, 0], [1, 5], (6, 50, 2))).astype(np.float32)
    moments = core.RunningMoments.around(data[0, 0])
    for batch in data:
        moments = moments.update(*(x.mean(axis=0) for x in moments.deviations(batch)))
    flat = data.reshape(-1, 2).astype(float)
    assert_close(moments.standardize(data[3, 3]), (data[3, 3] - flat.mean(0)) / flat.std(0), atol=2e-3)
    assert_close(moments.root_mean_square() / unit, np.sqrt((flat**2).mean(0)) / unit)


def test_running_moments_still_move_after_very_many_steps_and_ignore_constants():
    moments = core.RunningMoments(jnp.float32(2**31), jnp.float32(1), jnp.float32(1))
    assert moments.update(*moments.deviations(2.0)).mean > 1
    constant = core.RunningMoments.around(jnp.float32(0.3))
    assert constant.update(*constant.deviations(jnp.float32(0.3))).standardize(0.3) == 0


def test_each_key_bit_flips_each_random_bit_half_of_the_time():
    words = np.random.default_rng(0).integers(0, 2**32, (4000, 1, 2), dtype=np.uint32)
    flips = np.kron(np.eye(2, dtype=np.uint32), (1 << np.arange(32, dtype=np.uint32))[:, None])
    wrap = jax.jit(jax.vmap(jax.vmap(lambda w: jax.random.bits(jax.random.wrap_key_data(w, impl=impl)))))
    impl = jax.random.key_impl(fast_key(KEY))
    changed = np.asarray(wrap(words) ^ wrap(words ^ flips))
    rates = (changed[..., None] >> np.arange(32) & 1).mean(axis=0)
    assert np.abs(rates - 0.5).max() < 5 * 0.5 / np.sqrt(4000)


def test_streams_of_neighbouring_seeds_environments_and_steps_are_independent():
    def draws(words):
        per_environment = jax.vmap(lambda key: jax.random.split(key, 64))(
            jax.random.split(fast_key(words), 64)
        )
        return jax.vmap(jax.vmap(lambda key: jax.random.uniform(key, (8,))))(per_environment)

    numbers = np.asarray(jax.jit(jax.vmap(draws))(keys(32)))
    assert stats.kstest(numbers.ravel(), "uniform").pvalue > 1e-3
    for axis in range(4):
        cells = np.moveaxis((numbers * 32).astype(int), axis, 0)
        assert stats.chisquare(np.bincount((32 * cells[::2] + cells[1::2]).ravel())).pvalue > 1e-3


@pytest.mark.parametrize("size", [1, 7, 12, 26, 512])
def test_permutations_are_bijections_that_put_any_index_anywhere(size):
    orders = np.asarray(
        jax.jit(jax.vmap(lambda key: permutation(key, size)))(jax.random.split(fast_key(KEY), 8000))
    )
    assert (np.sort(orders) == np.arange(size)).all()
    if size > 1:
        assert stats.chisquare(np.bincount(orders[:, 0], minlength=size)).pvalue > 1e-3
    if size > 100:  # neighbours share a minibatch no more often than chance
        assert np.mean(orders[:, 0] // 128 == orders[:, 1] // 128) == pytest.approx(0.25, abs=0.02)


def test_largest_spans_nested_vmaps():
    assert (jax.vmap(jax.vmap(largest))(jnp.array([[1, 5], [3, 2]])) == 5).all()


@pytest.mark.parametrize(("inputs", "outputs"), [(3, 5), (5, 2)])
def test_matmul_has_the_derivatives_of_the_plain_product(inputs, outputs):
    generator = np.random.default_rng(0)
    x, w = (
        generator.normal(size=shape).astype(np.float32) for shape in ((4, 6, inputs), (4, inputs, outputs))
    )

    def derivatives(product):
        def loss(x, w):
            return jnp.sin(jax.vmap(product, (0, None))(x, w)).sum()

        gradient = jax.grad(loss, (0, 1))
        return (
            gradient(x[0], w[0]),
            gradient(x[0, :1], w[0]),
            jax.vmap(gradient)(x, w),
            jax.jacfwd(loss, 1)(x[0], w[0]),
            jax.jacrev(gradient, 1)(x[0], w[0]),
        )

    expected = jax.jit(lambda: derivatives(jnp.matmul))()
    assert_close(jax.jit(lambda: derivatives(matmul))(), expected)
    assert_close(derivatives(matmul), expected)


def test_a_long_chain_of_derived_keys_compiles():
    def draw(words):
        key = fast_key(words)
        for _ in range(30):
            key, _ = jax.random.split(key)
        return jax.random.normal(key, (4096,))

    assert jax.jit(draw)(KEY).std() == pytest.approx(1, abs=0.05)
