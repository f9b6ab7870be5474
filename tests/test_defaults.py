"""What the defaults add to the textbook's update, and that they solve users' kinds of task."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ac_jax as ac
from ac_jax import core
from benchmarks import tasks
from tests.helpers import KEY, TEXTBOOK, assert_close
from tests.toys import STEADY, Toy, tiny


def test_a_stretched_value_moves_by_its_relative_error():
    value, slope = jax.value_and_grad(core.stretched)(3 * np.arcsinh(40.0), 3.0)
    assert_close((value, slope), (120.0, 1 / np.sqrt(1 + 40**2)))


def test_relative_values_are_means_and_keep_their_precision_beside_huge_ones():
    """Most states cost 1 or 2. One in a hundred costs 0 or 20,000."""

    def pay(state, action, params):
        return -jnp.where(state.coin < 0.01, 20_000.0 * action, 1.0 + (state.coin > 0.5))

    def show(state, params):
        return jnp.float32(jnp.array([state.coin < 0.01, state.coin > 0.5]))

    config = tiny(
        Toy(show=show, pay=pay),
        algorithm=ac.A2C(gamma=0.0, actor_step=0.0),
        model=ac.MLP((16,)),
        num_envs=256,
        total_steps=2_000_000,
    )
    agent = ac.train(config, KEY).agent
    assert_close(agent.value([[0.0, 0.0], [0.0, 1.0], [1.0, 0.0]]), np.array([-1, -2, -10_000]), rtol=0.1)


def test_the_log_barrier_ignores_what_is_ruled_out():
    policy = core.Softmax(jnp.log(jnp.array([0.25, 0.0, 0.75])))
    assert_close(policy.log_barrier(), np.log([0.25, 0.75]).mean())
    assert_close(
        jax.grad(lambda policy: policy.log_barrier())(policy).preferences, np.array([0.25, 0, -0.25])
    )


def test_staggered_episodes_are_out_of_step_and_count_only_when_whole():
    config = tiny(STEADY, {"max_steps_in_episode": 16}, num_envs=16, total_steps=16 * 160, stagger=None)
    result = ac.train(config, KEY)
    assert sorted(result.state.episodes.time.tolist()) == list(range(16))
    assert (result.metrics["episode_length"] == 16).all() and (result.metrics["episode_return"] == 16).all()
    assert not ac.train(config.replace(algorithm=ac.ActorCritic(**TEXTBOOK)), KEY).state.episodes.time.any()


def test_noise_is_held_only_in_a_lull_and_leaves_the_policy_as_it_is():
    class Remembering(Toy):
        def step_env(self, key, state, action, params):
            info = {"repeat": action == state.kept, "action": action}
            return jnp.ones(1), state.replace(time=state.time + 1, kept=action), params.prize, False, info

    env, model = Remembering(kept=jnp.int32(0)), ac.Linear(initial_preferences=(0.0, np.log(3.0)))
    config = tiny(env, {"max_steps_in_episode": 10**6}, model=model, algorithm=ac.ActorCritic(actor_step=0.0))
    config = config.replace(record=("repeat", "action"), hold_noise=None, num_envs=200, total_steps=200 * 800)
    paid, lull = (ac.train(config.replace(env_params={"prize": prize}), KEY).metrics for prize in (1.0, -1.0))
    assert_close(np.append(paid["info/repeat"], lull["info/repeat"][0]), np.full(5, 10 / 16), atol=0.02)
    assert (lull["info/repeat"][2:] > 0.9).all()
    assert_close(lull["info/action"], np.full(4, 0.75), atol=0.03)


@pytest.mark.parametrize("name", ["spiral", "tanks"])
def test_the_yardstick_s_closed_forms_are_the_best_controller_s_returns(name):
    task, generator = getattr(tasks, name)(), np.random.default_rng(0)
    p = task.q
    for _ in range(500):
        gain = np.linalg.solve(
            task.rho * np.eye(task.b.shape[1]) + task.b.T @ p @ task.b, task.b.T @ p @ task.a
        )
        p = task.q + task.a.T @ p @ (task.a - task.b @ gain)
    x, costs = generator.uniform(-1, 1, (len(p), 20_000)), []
    for _ in range(100):
        u = np.clip(-gain @ x, task.actions.low - task.middle, task.actions.high - task.middle)
        costs.append(((x * (task.q @ x)).sum(0) + task.rho * (u * u).sum(0)).mean())
        x = task.a @ x + task.b @ u + task.noise * generator.normal(size=x.shape)
    assert -task.optimum == pytest.approx(sum(costs) if task.limit else np.mean(costs[50:]), rel=0.02)


def test_the_yardstick_s_tables_have_the_book_s_optima():
    assert (tasks.windy().optimum, tasks.cliff().optimum) == (-15, -13)


@pytest.mark.slow
@pytest.mark.parametrize("method", [ac.ActorCritic, ac.A2C, ac.PPO])
def test_untuned_methods_find_the_cliff_s_edge_and_stop_the_mass_in_any_units(method):
    class Units(tasks.Quadratic):
        def reset_env(self, key, params):
            observation, state = super().reset_env(key, params)
            return 1e4 * observation, state

        def step_env(self, key, state, action, params):
            observation, state, reward, *rest = super().step_env(key, state, 1e4 * action, params)
            return 1e4 * observation, state, 1e-4 * reward, *rest

    mass = tasks.mass()
    mass.__class__, mass.offset, mass.actions = Units, 50.0, type(mass.actions)(-1e-4, 1e-4, (2,))
    for task, unit in ((tasks.cliff(), 1), (mass, 1e-4)):
        config = ac.Config(task, algorithm=method())
        returns = ac.evaluate(config, ac.train(config, KEY).agent, KEY, 2048, greedy=True).returns
        assert returns.mean() / unit > 1.16 * task.optimum


@pytest.mark.parametrize(("steps", "factor"), [(100_000, 1), (500_000, 0.26), (10**6, 0.13), (10**7, 0.13)])
def test_a_short_run_does_not_wait_for_a_slow_critic(steps, factor):
    config = ac.Config("Acrobot-v1", total_steps=steps)
    assert config.plan().algorithm.slow_critic == pytest.approx(factor)
    assert config.replace(algorithm=ac.ActorCritic(slow_critic=0.5)).plan().algorithm.slow_critic == 0.5


@pytest.mark.slow
def test_the_default_for_a_grid_does_not_unlearn_rare_rewards():
    config = ac.Config("Freeway-MinAtar", total_steps=200_000, log_points=4)
    assert ac.train(config, KEY).metrics["reward"][-1] * 2500 > 15  # a crossing in every 167 steps
