"""Runs that can be trusted."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import ac_jax as ac
from ac_jax.algorithms import trajectories
from ac_jax.backend import placement
from ac_jax.backend.keys import fast_key
from ac_jax.backend.shards import Shards
from ac_jax.training import loop, metrics
from ac_jax.training.acting import roll_out
from tests.environments import Changed, Echo, match, seek
from tests.helpers import (
    KEY,
    TEXTBOOK,
    assert_close,
    finish,
    forget_programs,
    keys,
    run_python,
    same_bits,
    start_python,
    train_many,
)
from tests.toys import Toy

WIDE = ac.Config(
    "CartPole-v1",
    algorithm=ac.A2C(optimizer="sgd", actor_step=1.0, critic_step=1.0),
    model=ac.MLP((96, 96)),
    num_envs=128,
    total_steps=3072,
)
SMALL = ac.Config("CartPole-v1", model=ac.MLP((8,)), total_steps=64_000)


def test_the_budget_is_rounded_down_and_log_points_cut():
    result = ac.train(SMALL.replace(total_steps=1000), KEY)
    assert result.metrics["steps"].tolist() == list(range(64, 961, 64))
    assert np.isnan(result.metrics["episode_return"][:5]).all(), "no pole falls within 5 steps"
    assert np.isfinite(result.metrics["episode_return"][-1])


@pytest.mark.parametrize(
    "config",
    [
        SMALL.replace(num_envs=513),
        SMALL.replace(algorithm=ac.PPO(rollout_steps=4, epochs=1)),
        SMALL.replace(algorithm=ac.Reinforce(), num_envs=2, total_steps=20_000),
    ],
    ids=["two devices", "ppo", "reinforce"],
)
def test_watching_never_changes_what_is_learned(config, tmp_path, capsys):
    plain, windows = ac.train(config, KEY), []
    assert capsys.readouterr().err == "", "quiet when not on a terminal"
    options = {"progress": True, "callback": windows.append, "evaluate_every": 3, "checkpoint_seconds": 0}
    watched = ac.train(config.replace(log_points=7), KEY, directory=tmp_path, **options)
    assert same_bits(watched.state.learner, plain.state.learner)
    assert [window["steps"] for window in windows] == watched.metrics["steps"].tolist()
    assert np.flatnonzero(np.isfinite(watched.metrics["evaluation_return"])).tolist() == [2, 5, 6]
    assert "steps/s, return" in capsys.readouterr().err


@pytest.mark.slow
def test_typed_and_raw_keys_jit_and_devices_agree(monkeypatch):
    config = SMALL.replace(num_envs=513, total_steps=5130)
    direct = ac.train(config, jax.random.key(7))
    assert config.plan().work.shards().devices == 2
    assert same_bits(ac.train(config, jax.random.PRNGKey(7)), direct)
    assert_close(jax.jit(lambda: ac.train(config, KEY))().agent, direct.agent)
    assert_close(
        jax.tree.map(lambda x: x[1], train_many(config, 2).agent), ac.train(config, keys(2)[1]).agent
    )
    monkeypatch.setattr(placement.Work, "shards", lambda work: Shards(work.rows))
    assert_close(ac.train(config, KEY).agent, direct.agent)


@pytest.mark.parametrize(
    ("model", "rollout_steps", "num_envs"),
    [(ac.MLP((8,)), 32, 65), (ac.MLP((8,)), 6, 512), (ac.Recurrent((8,), memory_size=4), 32, 64)],
    ids=["a spare environment", "dealt in pairs", "recurrent"],
)
@pytest.mark.slow
def test_ppo_s_minibatches_are_the_same_on_two_devices_as_in_a_sweep(model, rollout_steps, num_envs):
    method = ac.PPO(rollout_steps=rollout_steps, epochs=2, optimizer="sgd", actor_step=0.3, critic_step=0.3)
    steps = 2 * rollout_steps * num_envs
    config = SMALL.replace(algorithm=method, model=model, num_envs=num_envs, total_steps=steps)
    assert config.plan().work.shards().devices == 2
    study = ac.sweep(config, KEY, seeds=1)
    assert_close(ac.train(config, study.keys[0]).agent.params, study.agent(0, 0).params)


def test_a_large_network_is_split_with_fewer_environments_and_gets_fewer_per_device():
    small, large = (SMALL.replace(model=ac.MLP((width, width)), num_envs=100).plan() for width in (64, 512))
    assert (small.work.shards().devices, large.work.shards().devices) == (1, 2)
    assert [plan.replace(num_envs=16).work.runs_per_device() for plan in (small, large)] == [8, 1]


@pytest.mark.slow
def test_a_lone_device_learns_the_same_with_its_own_kernels(tmp_path):
    script = f"""
import ac_jax as ac
from tests.test_runs import KEY, WIDE
assert WIDE.plan().work.kernels().large
ac.save({str(tmp_path / "lone")!r}, ac.train(WIDE, KEY))
"""
    lone = start_python("-c", script, JAX_NUM_CPU_DEVICES="1")
    assert not WIDE.plan().work.kernels().large
    here, done = ac.train(WIDE, KEY), finish(lone)
    assert done.returncode == 0, done.stderr
    assert_close(ac.load(tmp_path / "lone").agent.params, here.agent.params)


@pytest.mark.slow
def test_runs_under_a_user_s_vmap_or_pmap_are_those_of_direct_calls():
    config = SMALL.replace(num_envs=4, total_steps=40)
    alone = jax.tree.map(lambda *x: np.stack(x), *(ac.train(config, key).agent for key in keys(3)))
    assert_close(train_many(config, 3).agent, alone)  # an odd number, on two devices
    mapped = jax.pmap(jax.vmap(lambda key: ac.train(config, key).agent))(np.stack([keys(3)] * 2))
    assert_close(jax.tree.map(lambda x: np.asarray(x)[1], mapped), alone)


def test_no_two_environments_of_two_seeds_share_a_stream():
    config = ac.Config(
        Echo(), time_limit="none", model=ac.Linear(), num_envs=512, total_steps=5120, stagger=False
    )
    logs = [ac.train(config, jax.random.key(seed)).state.episodes.position.state["log"] for seed in (0, 1)]
    features = np.concatenate(logs)[:, :10, :2].reshape(-1, 2)
    assert len(np.unique(features, axis=0)) == len(features)


def test_a_longer_run_is_the_same_program(compilations):
    short = ac.train(SMALL, KEY)
    compilations.clear()
    long = ac.train(SMALL.replace(total_steps=640_000), KEY)
    assert not compilations
    assert jax.tree.map(np.shape, long.state) == jax.tree.map(np.shape, short.state)


def recording(step):
    """An optimiser that moves the nth weight by its step size, at the nth gradient step."""

    def update(gradient, count, params):
        return step * (jnp.arange(params.size) == count).reshape(params.shape), count + 1

    return optax.GradientTransformation(lambda params: jnp.int32(0), update)


ROOMY = ac.Config(match("grid"), model=ac.Linear(), num_envs=4)  # its actor has 64 weights


def test_annealing_reaches_zero_at_the_last_gradient_step():
    method = ac.PPO(rollout_steps=1, epochs=4, minibatches=4, actor_step=0.5, optimizer=recording)
    config = ROOMY.replace(algorithm=method, total_steps=16)
    assert_close(ac.train(config, KEY).agent.params.actor.ravel(), np.linspace(0.5, 0, 64))


def test_nothing_wraps_past_two_to_the_31_steps():
    method = ac.ActorCritic(actor_step=1.0, optimizer=recording)
    config = ROOMY.replace(algorithm=method, num_envs=64, total_steps=2**36, log_points=2)
    plan = config.plan()
    late = loop.initial_state(plan, KEY)._replace(clock=jnp.int32(2**30 - 64))
    late = late._replace(history=late.history.at[:, 0, 0].set([2.0**35, 2.0**35 - 64 * 64]))
    end = jax.jit(loop.advance)(plan, late)
    assert_close(end.learner.agent.params.actor.ravel(), np.arange(63, -1, -1) / 2**30, atol=0)
    assert ac.Result.of(config, end).metrics["steps"].tolist() == [2**35, 2**36]


def test_sums_keep_growing_past_float32_s_precision():
    window = jnp.zeros((2, 19)).at[0].set(2.0**25)
    window = jax.lax.fori_loop(
        0, 1001, lambda _, w: metrics.accumulate(w, metrics.Totals(*[1.0] * 10, [1.0] * 9)), window
    )
    assert metrics.summarize(np.asarray(window)[None], ac.Config("CartPole-v1"))["steps"][0] == 2**25 + 1001


def test_classes_with_equal_fields_do_not_share_a_jit_cache_entry():
    name = jax.jit(lambda model: len(type(model).__name__))
    assert (name(ac.Linear()), name(ac.Tabular())) == (6, 7)


def broken(quantity):
    def change(key, obs, state, reward, end, cut, info):
        poison = jnp.where(state.time == 3, jnp.nan, 0.0)
        if quantity == "reward":
            return obs, state, reward + poison, end, cut, info
        return obs + poison, state, reward, end, cut, {"final_observation": obs + poison}

    return Changed(match(), change)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (lambda: ac.Config(broken("reward"), num_envs=2), "at step 6, the environment .* reward"),
        (lambda: ac.Config(broken("observation"), algorithm=ac.A2C(), num_envs=2), "step 16, .* observation"),
        (
            lambda: SMALL.replace(model=ac.Linear(), algorithm=ac.ActorCritic(critic_step=1e9, **TEXTBOOK)),
            "diverged",
        ),
        (
            lambda: SMALL.replace(algorithm=ac.ActorCritic(objective="average_reward")),
            r"step \d+, an episode terminated",
        ),
    ],
    ids=["reward", "observation", "divergence", "termination"],
)
def test_a_direct_call_names_the_step_and_the_first_bad_quantity(config, message):
    with pytest.raises(ac.TrainingError, match=message):
        ac.train(config(), KEY)


def test_start_carries_the_agent_into_a_new_schedule():
    first = ac.train(SMALL, KEY)
    still = SMALL.replace(algorithm=ac.ActorCritic(actor_step=0.0, critic_step=0.0))
    second = ac.train(still, KEY, start=first)
    assert same_bits(second.agent.params, first.agent.params) and second.metrics["steps"][0] == 640
    assert second.agent.observation_moments[0].batches > 2000
    with pytest.raises(ac.ConfigError, match="start must have"):
        ac.train(SMALL.replace(model=ac.MLP((8,), "relu")), KEY, start=first)


@pytest.mark.parametrize(("actions", "layer_norm"), [("discrete", False), ("box", True)])
def test_memory_is_cleared_before_an_episode_s_first_action_in_rollout_and_update_alike(actions, layer_norm):
    method = ac.PPO(rollout_steps=10, minibatches=1)
    plan = ac.Config(
        match("dict", actions), algorithm=method, model=ac.Recurrent(layer_norm=layer_norm), num_envs=1
    ).plan()

    @jax.jit
    def replay():
        state = loop.initial_state(plan, KEY)
        agent = state.learner.agent
        agent = agent.replace(params=jax.tree.map(lambda weights: 3 * weights + 0.1, agent.params))
        episode, learner = jax.tree.map(lambda x: x[0], state.episodes), state.learner._replace(agent=agent)
        for _ in range(2):
            episode, (steps, _) = roll_out(plan, learner, episode, fast_key(KEY))
        replayed = jax.vmap(lambda policy, action: policy.log_prob(action))
        stored = jax.vmap(lambda o, m: agent.critic(agent.params.critic, o, m)[0])(
            steps.observation, steps.memory.critic
        )
        again = replayed(trajectories.policies(agent, agent.params, steps), steps.action)
        return steps, (again, trajectories.values(agent, agent.params, steps)), (steps.log_prob, stored)

    steps, in_update, in_rollout = replay()
    assert steps.time.tolist() == [2, 3, 0, 1, 2, 3, 0, 1, 2, 3]
    assert all((memory.any(axis=1) == (steps.time > 0)).all() for memory in steps.memory)
    assert_close(in_update, in_rollout)


def test_the_agent_takes_one_observation_or_a_batch_and_nothing_else():
    config = ac.Config(seek(True), total_steps=640)
    agent = ac.train(config, KEY).agent
    batch = np.random.default_rng(0).normal(size=(5, 40, 2))
    sampled = agent.act(batch, KEY)
    assert sampled.shape == (5, 40, 1) and sampled.min() == 100 and sampled.max() == 200
    assert len(np.unique(agent.act(np.zeros((9, 2)), KEY))) > 3, "each gets its own randomness"
    assert_close(
        (agent.act(batch)[2, 3], agent.value(batch)[2, 3]),
        (agent.act(batch[2, 3]), agent.value(list(batch[2, 3]))),
    )
    for wrong in (np.zeros(3), np.zeros((2, 1)), 1.0, {"x": 1}):
        with pytest.raises(ac.ConfigError, match="observation"):
            agent.act(wrong)
    assert ac.evaluate(config, agent, KEY, greedy=True).returns.std() > 0
    with pytest.raises(ac.ConfigError, match="other observation or action spaces"):
        ac.evaluate(SMALL, agent, KEY)


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
@pytest.mark.slow
def test_train_lowers_for_accelerators_with_the_cpu_tuning_off(platform, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    forget_programs()
    config = SMALL.replace(algorithm=ac.PPO(), num_envs=512)
    exported = jax.export.export(jax.jit(lambda key: ac.train(config, key).metrics), platforms=[platform])(
        KEY
    )
    forget_programs()
    assert "4096x8xf32" in exported.mlir_module(), "a whole minibatch at once, on one device"


def test_train_exports_with_the_cpu_tuning_on():
    config = SMALL.replace(num_envs=16, total_steps=160)
    run = jax.jit(lambda key: ac.train(config, key).agent.params)
    assert_close(jax.export.export(run, platforms=["cpu", "cuda"])(KEY).call(KEY), run(KEY))


def test_importing_starts_nothing_and_a_late_use_all_cores_says_so():
    script = """
import sys, pytest, ac_jax as ac
assert "jax" not in sys.modules
import jax
jax.devices()
with pytest.warns(UserWarning, match="too late"):
    print(ac.use_all_cores())
"""
    assert int(run_python("-c", script)) >= 1


def on_arrays_tied_to_the_first_device():
    """A run and a sweep that are spread over two devices, and the same run under `jit`."""

    def tied(tree):
        return jax.device_put(tree, jax.devices()[0])

    prize = tied(np.float32([0.0, 1.0]))
    env = Toy(pay=lambda state, action, params: prize[action])
    config = SMALL.replace(env=env, env_params=tied(env.default_params), num_envs=512, total_steps=2048)
    assert config.plan().work.shards().devices == 2
    result, study = ac.train(config, tied(KEY)), ac.sweep(config, tied(KEY), seeds=2)
    arrays = jax.tree.leaves((result.agent, study.agent(0, 1), study.scores()))
    mixed = [array + tied(0) for array in arrays]
    assert_close(jax.jit(lambda key: ac.train(config, key).agent)(KEY), result.agent)
    return [np.asarray(array).tolist() for array in mixed]


@pytest.mark.slow
def test_direct_calls_use_every_core_without_use_all_cores_and_give_the_same_bits():
    script = """
from tests.test_runs import *
from ac_jax.backend import hardware
hardware.cores = lambda: 2
assert jax.device_count() == 1
print(on_arrays_tied_to_the_first_device())
"""
    assert run_python("-c", script).strip() == str(on_arrays_tied_to_the_first_device())


@pytest.mark.parametrize("method", [ac.A2C(), ac.Reinforce()], ids=["a2c", "reinforce"])
@pytest.mark.slow
def test_a_sweep_s_slices_change_nothing(method, monkeypatch):
    config = SMALL.replace(algorithm=method, num_envs=2, total_steps=8000)
    whole = ac.sweep(config, KEY, seeds=4)
    monkeypatch.setattr(placement, "_PASSES_PER_CALL", 300)
    assert config.plan().work.iterations_per_call() * config.plan().update_steps <= 1000
    sliced = ac.sweep(config, KEY, seeds=4)
    assert same_bits((sliced.agent(0, 3), sliced.metrics), (whole.agent(0, 3), whole.metrics))


def test_a_transformed_run_too_long_to_spread_keeps_to_one_device():
    def spreads(updates):
        config = SMALL.replace(num_envs=512, total_steps=512 * updates)
        return "shard_map" in str(jax.make_jaxpr(lambda key: ac.train(config, key))(KEY))

    assert spreads(49_000) and not spreads(50_000)
