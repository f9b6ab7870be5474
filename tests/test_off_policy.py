"""SAC and TD3: the classic mistakes as numbers, and whole runs against plain NumPy."""

import copy

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnax.environments import spaces
from scipy import stats

import ac_jax as ac
from ac_jax import core
from ac_jax.algorithms import replay
from ac_jax.algorithms.off_policy import _whole_part
from ac_jax.core import replay as ring
from ac_jax.runner.single import advancing, first_state
from ac_jax.training import loop
from benchmarks import tasks
from tests import off_policy_oracles as oracles
from tests.environments import markov, random_mdp
from tests.helpers import KEY, TEXTBOOK, assert_close, keys, same_bits
from tests.test_masks import masked
from tests.toys import Toy, tiny

YES, NO = jnp.array(True), jnp.array(False)


def target(rewards, kept=None, terminated=NO, discount=0.9, next_value=5.0):
    kept = jnp.ones(len(rewards), bool) if kept is None else jnp.array(kept, bool)
    return core.n_step_target(jnp.array(rewards, float), kept, discount, terminated, jnp.asarray(next_value))


def test_the_rules_give_their_worked_values():
    assert_close([target([1]), target([1], terminated=YES)], [5.5, 1])
    cut_short = [target([1, 2, 4], [1, 1, 0], ending) for ending in (YES, NO)]
    assert_close([target([1, 2, 4]), *cut_short], [9.685, 2.8, 6.85])
    assert_close(target([1], next_value=core.soft_value(5.0, 7.0, -2.0, 0.5)), 6.4)
    assert jax.vmap(core.soft_value, (0, 0, None, None))(*jnp.array([[1, 4], [3, 2]]), 0, 0).tolist() == [
        1,
        2,
    ]
    assert_close(target([1 - 2 - 0.5], discount=1.0), 3.5)  # a reset that costs 2, at a rate of 0.5
    assert core.temperature_direction(entropy=-2.0, target_entropy=-1.0) == 1
    assert_close(core.smoothed(jnp.array([0, 0.8]), 0.7, 0.5), np.array([0.5, 1]))
    assert_close(jax.grad(lambda w: (w - target([1], next_value=w)) ** 2 / 2)(5.0), -0.5)
    with pytest.raises(AssertionError, match="rank"):
        target([1], next_value=[5.0])


def test_the_soft_values_of_discrete_actions():
    def value(preferences):
        return core.expected_soft_value(jnp.array([1, 9]), jnp.array([2, 3]), core.Softmax(preferences), 0.5)

    assert_close(value(jnp.log(jnp.array([0.25, 0.75]))), 2.781168)
    assert np.isfinite(jax.grad(value)(jnp.array([0.0, -200.0]))).all()


@pytest.mark.parametrize(("mean", "expected"), [(0.5, -0.678710), (10.0, 17.694767)])
def test_the_squashed_density(mean, expected):
    for size in (1, 2):
        policy = core.Squashed(core.Gaussian(jnp.full(size, mean), jnp.zeros(size)))
        assert_close(policy.drawn(jnp.zeros(size))[1], size * expected, rtol=1e-6)


def test_the_squashed_entropy_is_that_of_its_samples():
    policy = core.Squashed(core.Gaussian(jnp.array([0.4]), jnp.array([-0.5])))
    actions = jax.vmap(policy.sample)(jax.random.split(KEY, 50_000))
    assert_close(policy.entropy(), stats.differential_entropy(actions[:, 0]), atol=0.02)
    assert_close(policy.entropy(), -jax.vmap(policy.log_prob)(actions).mean(), atol=0.02)


def filled(rewards, slots):
    """A buffer with one ring for each row of rewards. An observation is its step's reward."""
    rewards = jnp.array(rewards, float)
    flags = jnp.zeros(rewards.shape, bool)
    steps = replay.Stored([rewards], rewards, rewards, [rewards], flags, flags)
    buffer = jax.tree.map(lambda x: jnp.zeros((len(x), slots), x.dtype), steps)
    for added in range(rewards.shape[1]):
        buffer = ring.stored(buffer, added, jax.tree.map(lambda x, i=added: x[:, i], steps), axis=1)
    return buffer


def draw(buffer, added, n_step):
    return jax.jit(replay.drawn, static_argnums=(3, 4))(buffer, added, KEY, 3000, n_step)


def targets(steps):
    each = jax.vmap(core.n_step_target, (0, 0, None, 0, None))
    return np.round(np.float64(each(steps.raw_rewards, steps.kept, 0.9, steps.terminated, 5.0)), 3)


def test_the_ring_wraps_and_only_filled_slots_are_drawn():
    assert filled([range(6)], 5).raw_reward.tolist() == [[5, 1, 2, 3, 4]]
    counts = np.bincount(np.int32(draw(filled([[1, 2, 3]], 8), 3, 1).action))
    assert counts[0] == 0 and np.allclose(counts[1:], 1000, atol=90)


def test_a_window_crosses_no_head_no_episode_and_no_environment():
    steps = draw(filled([range(1, 7)], 4), 6, 3)
    assert set(targets(steps)[steps.action == 5]) == {14.45}
    assert np.array_equal(steps.next_observation[0], np.minimum(steps.action + 2, 6))
    steps = draw(filled([[1] * 4, [100] * 4], 4), 4, 3)
    assert set(np.round(targets(steps)[steps.kept.all(axis=1)] - 0.9**3 * 5, 2)) == {2.71, 271}
    for terminated, expected in ((True, 2.8), (False, 6.85)):
        buffer = filled([[1, 2, 4]], 4)
        buffer = buffer._replace(
            first=buffer.first.at[0, 2].set(True), terminated=buffer.terminated.at[0, 1].set(terminated)
        )
        steps = draw(buffer, 3, 3)
        assert set(targets(steps)[steps.action == 1]) == {expected}


def test_updates_are_counted_exactly_in_the_longest_run():
    for rate in (0.25, 3.0, 2.5):
        for count in (0, 7, 2**24 + 1, 2**31 - 1):
            assert _whole_part(jnp.float32(rate), jnp.int32(count)) == int(count * rate) % 2**32


SEEN = []


class Watched:
    def learn(self, learner, steps, noise, number, batch):
        jax.debug.callback(lambda *seen: SEEN.append(jax.device_get(seen)), steps, noise, number)
        return super().learn(learner, steps, noise, number, batch)


class WatchedSAC(Watched, ac.SAC):
    pass


class WatchedTD3(Watched, ac.TD3):
    pass


def wandering(actions, ends):
    return Toy(
        observations=spaces.Box(-9, 9, (2,)),
        actions=actions,
        show=lambda state, params: jnp.array([state.coin, state.time / 4]),
        pay=lambda state, action, params: state.coin - jnp.sum((action - 1) ** 2) / 4,
        done=lambda state, params: ends & (state.coin > 0.8),
    )


BOX, THREE = spaces.Box(0.0, 4.0, (2,)), spaces.Discrete(3)
PLAIN = TEXTBOOK | {"batch_size": 5, "warmup_steps": 8, "tau": 0.3, "actor_step": 0.5, "critic_step": 0.3}
SOFT = PLAIN | {"entropy": 0.2, "temperature_step": 0.1}
AGAINST_NUMPY = {
    "sac": (WatchedSAC(**SOFT, gamma=0.9, n_step=3), BOX),
    "discrete": (WatchedSAC(**SOFT, gamma=0.9), THREE),
    "average": (WatchedSAC(**SOFT, objective="average_reward", reward_step=0.2, n_step=2), BOX),
    "td3": (WatchedTD3(**PLAIN, gamma=0.9, target_noise=2.0, noise_clip=1.5, updates_per_step=1.5), BOX),
}


@pytest.mark.parametrize("name", AGAINST_NUMPY)
def test_a_run_agrees_with_numpy_step_for_step(name):
    (method, actions), raw = AGAINST_NUMPY[name], {"normalize_observations": False, "scale_rewards": False}
    env = wandering(actions, ends=name != "average")
    config = tiny(env, algorithm=method, model=ac.MLP((3,)), num_envs=2, total_steps=28, **raw)
    weights = jax.tree.map(np.float64, first_state(config.plan(), KEY, None).learner.agent.params._asdict())
    state = weights | {"slow": copy.deepcopy(weights), "alpha": method.entropy, "rate": 0.0}
    SEEN.clear()
    learner = ac.train(config, KEY).state.learner
    seen = sorted(SEEN, key=lambda update: update[2])
    assert [update[2] for update in seen] == list(range(int(20 * method.updates_per_step)))
    for update in seen:
        (oracles.td3 if name == "td3" else oracles.sac)(state, config.plan().algorithm, *update)
    assert_close(learner.agent.params._asdict(), {name: state[name] for name in weights}, atol=2e-5)
    assert_close(learner.shared.target.twin, state["slow"]["twin"], atol=2e-5)
    assert_close(learner.agent.average_reward, state["rate"])
    assert name == "td3" or np.isclose(
        method.entropy * np.exp(learner.shared.own[0]), state["alpha"], rtol=1e-4
    )


COUNTING = Toy(
    actions=spaces.Box(0.0, 4.0, (1,)),
    show=lambda state, params: jnp.float32(state.time)[None],
    pay=lambda state, action, params: action[0],
)


def counting(kind=ac.SAC, total_steps=1000, **fields):
    method = kind(**{"batch_size": 4, "warmup_steps": 200, "replay_size": 64} | fields)
    model, params = ac.MLP((4,)), {"max_steps_in_episode": 3}
    return tiny(COUNTING, params, algorithm=method, model=model, num_envs=8, total_steps=total_steps)


def test_the_buffer_keeps_raw_steps_and_true_last_observations():
    buffer = ac.train(counting(), KEY).state.learner.per_environment
    order = (125 + np.arange(8)) % 8  # the oldest first: step 117, which begins an episode
    assert buffer.next_observation[0][0, order, 0].tolist() == [1, 2, 3, 1, 2, 3, 1, 2]
    assert buffer.first[0, order].tolist() == [True, False, False] * 2 + [True, False]
    assert not buffer.terminated.any() and abs(buffer.action).max() <= 1
    assert_close(buffer.raw_reward, 2 + 2 * buffer.action[..., 0])


def test_a_step_is_normalised_as_it_is_drawn():
    agent = ac.train(counting(), KEY).agent

    def value(mean, variance, observation):
        moments = core.RunningMoments(1.0, jnp.full(1, mean), jnp.full(1, variance))
        inputs = agent.params.critic, [jnp.full(1, observation)], jnp.zeros(1)
        return agent.replace(observation_moments=[moments]).action_value(*inputs)

    assert value(2.0, 16.0, 4.0) == value(0.0, 1.0, 0.5) != value(0.0, 1.0, 4.0)


@pytest.mark.parametrize(("ratio", "updates"), [(1.0, 800), (0.25, 200), (0.05, 40)])
def test_updates_follow_the_steps_of_all_environments(ratio, updates):
    optimizer = ac.train(counting(updates_per_step=ratio), KEY).state.learner.optimizer
    assert [int(state[0].count) for state in optimizer] == [updates] * 3


@pytest.mark.parametrize(
    ("kind", "share"), [(ac.SAC, 0.0198505), pytest.param(ac.TD3, 0.009975, marks=pytest.mark.slow)]
)
def test_targets_move_by_tau_in_each_update_and_the_actor_leaves_the_critics_alone(kind, share):
    plan = counting(kind, 208, updates_per_step=0.5, tau=0.005, critic_step=0.0, anneal=False).plan()
    first = first_state(plan, KEY, None)
    params, shared = first.learner.agent.params, first.learner.shared
    zeroed = shared._replace(target=jax.tree.map(jnp.zeros_like, shared.target))
    learner = jax.jit(loop.advance)(
        plan, first._replace(learner=first.learner._replace(shared=zeroed))
    ).learner
    assert same_bits(learner.agent.params[1:], params[1:]) and not same_bits(learner.agent.params, params)
    assert_close(learner.shared.target.critic, jax.tree.map(lambda x: share * x, params.critic), atol=1e-7)


def test_a_run_resumes_with_its_buffer_to_the_same_bits(tmp_path):
    def stop(metrics):
        raise ac.Stop

    config = counting()
    assert not ac.train(config, KEY, directory=tmp_path, callback=stop).finished
    assert same_bits(ac.train(config, KEY, directory=tmp_path).state, ac.train(config, KEY).state)


def test_a_buffer_is_no_longer_than_its_run_is_not_copied_and_must_fit():
    plan = counting(replay_size=10**9).plan()
    assert plan.shapes.per_environment.first.shape == (8, 125)
    plan = counting().plan()
    state = first_state(plan, KEY, None)
    place = state.learner.per_environment.raw_reward.unsafe_buffer_pointer()
    later = advancing(plan)[1](plan, state, np.int32(5))
    assert later.learner.per_environment.raw_reward.unsafe_buffer_pointer() == place
    long = counting(replay_size=10**7, total_steps=10**7).plan()
    assert long.work.runs_per_device() == 1 < plan.work.runs_per_device()
    with pytest.raises(ac.ConfigError, match=r"replay_size, whose 1,000,000,000 steps take 2,9\d\d\.\d GiB"):
        ac.Config("Breakout-MinAtar", algorithm=ac.SAC(replay_size=10**9), total_steps=10**9)


@pytest.mark.slow
def test_a_batch_that_two_devices_share_resumes_to_the_same_bits_and_its_buffer_stays_in_place(tmp_path):
    def stop(metrics):
        raise ac.Stop

    def places(state):
        shards = state.learner.per_environment.raw_reward.addressable_shards
        return [shard.data.unsafe_buffer_pointer() for shard in shards]

    config = ac.Config("Pendulum-v1", algorithm=ac.SAC(), num_envs=3, total_steps=600, log_points=12)
    shards, program = advancing(plan := config.plan())
    state = shards.moved(first_state(plan, KEY, None), program.out_shardings)
    state = program(plan, state, np.int32(1))
    before = places(state)
    assert len(before) == 2 and places(program(plan, state, np.int32(5))) == before
    assert not ac.train(config, KEY, directory=tmp_path, callback=stop).finished
    assert same_bits(ac.train(config, KEY, directory=tmp_path).state, ac.train(config, KEY).state)


def test_a_batch_is_shared_only_where_that_is_safe_and_pays():
    class Own(ac.SAC):
        pass

    def devices(algorithm, env="Pendulum-v1"):
        return ac.Config(env, algorithm=algorithm, num_envs=1).plan().work.shards_alone().devices

    assert devices(ac.SAC()) == devices(ac.TD3(batch_size=256)) == 2
    assert devices(Own()) == devices(ac.SAC(batch_size=32)) == devices(ac.SAC(batch_size=255)) == 1
    assert devices(ac.SAC(), "Breakout-MinAtar") == devices(ac.SAC(), "gymnasium/Pendulum-v1") == 1


@pytest.mark.parametrize(
    ("env", "fields", "message"),
    [
        ("CartPole-v1", {"algorithm": ac.TD3()}, "use SAC"),
        ("CartPole-v1", {"algorithm": ac.SAC(target_entropy=-1)}, "is a share"),
        ("Pendulum-v1", {"algorithm": ac.SAC(), "model": ac.Linear()}, "needs networks, not Linear"),
        ("Pendulum-v1", {"algorithm": ac.SAC(replay_size=8)}, "at least num_envs"),
        (Toy(actions=spaces.Box(-np.inf, np.inf, (1,))), {"algorithm": ac.TD3()}, "needs bounds"),
    ],
)
def test_what_cannot_work_is_refused(env, fields, message):
    with pytest.raises(ac.ConfigError, match=message):
        ac.Config(env, **fields)


def test_average_reward_finds_the_rate_and_refuses_a_termination():
    fields = TEXTBOOK | {
        "objective": "average_reward",
        "reward_step": 0.05,
        "batch_size": 8,
        "warmup_steps": 0,
    }
    method = ac.SAC(**fields, critic_step=0.5, tau=0.5)
    config = markov([[1.0]], [1.0], [1.0], algorithm=method, time_limit="none", total_steps=1000)
    agent = ac.train(config, KEY).agent
    assert_close([agent.average_reward, agent.params.critic], [1, 1], atol=0.01)
    with pytest.raises(ac.TrainingError, match="terminated"):
        ac.train(config.replace(env_params={"terminal": np.ones(1, np.float32)}, time_limit="bootstrap"), KEY)


@pytest.mark.slow
def test_sweeps_vmap_and_start_work_with_a_buffer():
    config, grid = counting(), {"algorithm.tau": [0.01, 0.5], "algorithm.updates_per_step": [0.5, 1.0]}
    study = ac.sweep(config, KEY, seeds=2, grid=grid)
    alone = ac.train(study.configs[2], study.keys[1])
    assert_close(study.agent(2, 1).params, alone.agent.params, atol=0.01)
    runs = jax.jit(jax.vmap(lambda key: ac.train(study.configs[2], key)))(study.keys)
    assert_close(runs.metrics["reward"][1], alone.metrics["reward"], atol=0.01)
    assert ac.train(config, KEY, start=alone).metrics["reward"][0] > 2.3, "a random warm-up earns 2"


@pytest.mark.slow
@pytest.mark.parametrize("form", ["one", "joint", "rows"])
def test_sac_takes_no_illegal_action(form):
    method = ac.SAC(batch_size=16, warmup_steps=200)
    metrics = ac.train(
        tiny(masked(form), algorithm=method, model=ac.MLP((8,)), total_steps=1000), KEY
    ).metrics
    assert np.isfinite(metrics["temperature"]).all() and (metrics["reward"] >= 0).all()


def greedy_scores(env, method, steps, seeds=2, **fields):
    config = ac.Config(env, algorithm=method, num_envs=1, total_steps=steps, **fields)
    study = ac.sweep(config, keys(1, seed=17)[0], seeds=seeds)
    runs = (
        ac.evaluate(config, study.agent(0, seed), KEY, 256, greedy=True, horizon=2000)
        for seed in range(seeds)
    )
    return np.array([run.returns.mean() for run in runs])


@pytest.mark.slow
@pytest.mark.parametrize("kind", [ac.SAC, ac.TD3])
def test_untuned_methods_swing_the_pendulum_up(kind):
    assert greedy_scores("Pendulum-v1", kind(), 15_000).min() > -175


@pytest.mark.slow
def test_untuned_average_reward_earns_nearly_the_best_rate():
    transitions, rewards, _ = random_mdp(11, states=6)
    task = tasks.Finite(
        list(range(6)), 3, lambda s, a: [(p, t, rewards[s, a]) for t, p in enumerate(transitions[s, a])]
    )
    scores = greedy_scores(task, ac.SAC(objective="average_reward"), 30_000, time_limit="none")
    assert scores.min() > 0.95 * task.optimum


@pytest.mark.slow
@pytest.mark.parametrize("kind", [ac.SAC, ac.TD3])
def test_learning_is_alike_in_any_units(kind):
    def pay(state, action, params):
        return -params.prize * (action[0] / params.unit - 1.5 - (state.coin >= 0.5)) ** 2

    paid = Toy(actions=lambda params: spaces.Box(params.unit, 3 * params.unit, (1,)), pay=pay)

    def relative(unit, prize):
        method = kind(batch_size=32, warmup_steps=100)
        config = tiny(
            paid,
            {"unit": unit, "prize": prize},
            algorithm=method,
            model=ac.MLP((16,), "relu"),
            total_steps=3000,
        )
        return ac.evaluate(config, ac.train(config, KEY).agent, KEY, greedy=True).returns.mean() / prize

    assert min(relative(*units) for units in [(1.0, 1.0), (1e-4, 1e4), (1e4, 1e-4)]) > -0.1, (
        "the middle earns −1"
    )
