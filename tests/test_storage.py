import csv
import os
import random
import signal
import time

import jax
import numpy as np
import optax
import pytest

import ac_jax as ac
from ac_jax.storage import checkpoints, files
from tests.environments import Changed, match
from tests.helpers import KEY, assert_close, finish, keys, run_python, same_bits, start_python

pytestmark = pytest.mark.filterwarnings("ignore:.*holds an unfinished run")
SMALL = ac.Config("CartPole-v1", model=ac.MLP((8,)), num_envs=512, total_steps=512_000, log_points=10)
OBSERVATIONS = np.random.default_rng(0).normal(0, 0.1, (50, 4)).astype(np.float32)


class Stop(Exception):
    pass


def interrupt(directory, config=SMALL, at=0.7):
    """Leaves checkpoints from before the end."""

    def stop(window):
        if window["steps"] > at * config.total_steps:
            raise Stop

    with pytest.raises(Stop):
        ac.train(config, KEY, directory=directory, checkpoint_seconds=0, callback=stop, evaluate_every=2)


def resume(directory):
    return ac.train(SMALL, KEY, directory=directory, evaluate_every=2)


def contents(directory):
    return {
        path: path.read_bytes() for path in directory.rglob("*") if path.is_file() and path.name != files.LOCK
    }


@pytest.fixture(scope="module")
def whole():
    return ac.train(SMALL, KEY, evaluate_every=2)


def test_resuming_gives_the_same_bits_and_a_readable_directory(tmp_path, whole):
    interrupt(tmp_path)
    assert 0 < ac.load(tmp_path).state.clock < 1000
    assert same_bits(resume(tmp_path), whole) and same_bits(resume(tmp_path), whole)
    rows = list(csv.DictReader((tmp_path / "metrics.csv").read_text().splitlines()))
    assert_close({name: np.float32([row[name] for row in rows]) for name in rows[0]}, whole.metrics)
    assert same_bits(ac.train(ac.load_config(tmp_path / "config.toml"), KEY).state, whole.state)
    assert "jax" in files.read_manifest(tmp_path / "run.json")["versions"]


@pytest.mark.parametrize("damage", ["flip", "truncate", "delete", "config"])
def test_a_damaged_checkpoint_is_reported_kept_and_passed_over(tmp_path, whole, damage):
    interrupt(tmp_path)
    latest = checkpoints.numbered(tmp_path)[-1]
    victim = max(contents(latest), key=lambda path: path.stat().st_size)
    data = bytearray(victim.read_bytes())
    data[len(data) // 2] ^= 1
    if damage == "config":
        (latest / "config.toml").write_text((latest / "config.toml").read_text().replace("0.99", "0.9"))
    elif damage == "delete":
        (latest / "resume.npz").unlink()
    else:
        victim.write_bytes(data if damage == "flip" else data[:100])
    with pytest.warns(UserWarning, match="is damaged.*using the earlier"):
        assert same_bits(resume(tmp_path), whole)
    assert len(list(tmp_path.glob("damaged-*"))) == 1


def test_a_directory_that_is_not_this_run_s_is_left_alone(tmp_path):
    interrupt(tmp_path / "run")
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes" / "config.toml").write_text("mine")
    before = contents(tmp_path)
    with pytest.raises(ac.StorageError, match=r"algorithm\.gamma is 0\.99 there and 0\.9 here"):
        ac.train(SMALL.replace(algorithm=ac.ActorCritic(gamma=0.9)), KEY, directory=tmp_path / "run")
    with pytest.raises(ac.StorageError, match="key is"):
        ac.train(SMALL, keys(1)[0], directory=tmp_path / "run")
    with pytest.raises(ac.StorageError, match="other files"):
        ac.train(SMALL, KEY, directory=tmp_path / "notes")
    with pytest.raises(ac.StorageError, match="holds a run"):
        ac.save(tmp_path / "run", ac.load(tmp_path / "run"))
    assert contents(tmp_path) == before


def test_a_second_process_is_turned_away(tmp_path):
    with files.exclusive(tmp_path):
        second = finish(start_python("-m", "ac_jax", "train", "PendulumSwingUp-v0", "--directory", tmp_path))
    assert second.returncode == 1 and "in use by another process" in second.stderr and not contents(tmp_path)


@pytest.mark.slow
def test_a_disk_that_takes_no_more_loses_nothing(tmp_path, whole):
    """A limit on file size fails a write midway, as a full disk does."""
    interrupt(tmp_path)
    before = [contents(checkpoint) for checkpoint in checkpoints.numbered(tmp_path)]
    script = """
import resource, jax, ac_jax as ac
ac.use_all_cores()
resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))
try:
    ac.train(ac.load_config("config.toml"), jax.random.key(7), directory=".")
except ac.StorageError as error:
    print(error)
"""
    assert "could not write" in run_python("-Bc", script, cwd=tmp_path)  # -B, or .pyc files are cut short too
    assert [contents(checkpoint) for checkpoint in checkpoints.numbered(tmp_path)] == before
    assert same_bits(resume(tmp_path), whole)


def test_divergence_keeps_the_last_good_checkpoint(tmp_path):
    def late_nan(key, obs, state, reward, *rest):
        return obs, state, jax.numpy.where(state.time == 500, np.nan, reward), *rest

    env = Changed(match(), late_nan)
    with pytest.raises(ac.TrainingError, match="step 32,000"):
        ac.train(ac.Config(env, {"max_steps_in_episode": 999}), KEY, directory=tmp_path, checkpoint_seconds=0)
    kept = ac.load(tmp_path, env=env)
    assert not kept.diverged and np.isfinite(kept.agent.value([0, 1])) and kept.state.clock > 0


@pytest.mark.parametrize(
    ("number", "kind"), [(signal.SIGINT, KeyboardInterrupt), (signal.SIGTERM, SystemExit)]
)
def test_signals_save_and_stop(tmp_path, whole, number, kind):
    handler = signal.getsignal(number)
    with pytest.raises(kind):
        ac.train(
            SMALL, KEY, directory=tmp_path, callback=lambda _: os.kill(os.getpid(), number), evaluate_every=2
        )
    assert signal.getsignal(number) is handler and 0 < ac.load(tmp_path).state.clock < 1000
    assert same_bits(resume(tmp_path), whole)


@pytest.mark.slow
def test_another_process_loads_the_same_agent_and_runs_the_export_without_ac_jax(tmp_path, whole):
    ac.save(tmp_path / "agent", whole)
    ac.export(tmp_path / "policy", whole.agent)
    np.save(tmp_path / "observations.npy", OBSERVATIONS)
    script = """
import sys, jax, numpy as np
observations = np.load("observations.npy")
print(jax.export.deserialize(bytearray(open("policy", "rb").read())).call(observations).tolist())
assert "ac_jax" not in sys.modules and "flax" not in sys.modules
import ac_jax as ac
print(ac.load("agent").agent.act(observations).tolist())
"""
    actions = whole.agent.act(OBSERVATIONS).tolist()
    assert (
        run_python("-c", script, cwd=tmp_path).splitlines() == [str(actions)] * 2 and len(set(actions)) == 2
    )


def test_export_with_memory_and_sampling(tmp_path):
    config = ac.Config(
        match("dict", "box"), algorithm=ac.A2C(), model=ac.Recurrent((4,), memory_size=4), total_steps=512
    )
    agent, observations = (
        ac.train(config, KEY).agent,
        {"cue": np.int32([0, 1]), "rest": np.eye(2, dtype=np.float32)},
    )
    ac.export(tmp_path / "policy", agent, sample=True)
    policy = jax.export.deserialize(bytearray((tmp_path / "policy").read_bytes()))
    memory, actions = agent.step(agent.initial_memory(), observations, KEY)
    assert_close(policy.call(np.zeros((2, 4), np.float32), observations, KEY), (memory.actor, actions))
    with pytest.raises(ac.ConfigError, match="has memory"):
        agent.act(observations)


def test_own_objects_come_from_the_caller_and_saving_twice_replaces(tmp_path):
    config = ac.Config(match(), {"bonus": 0.5}, algorithm=ac.A2C(optimizer=optax.rmsprop), total_steps=1024)
    for key in keys(2):
        ac.save(tmp_path, result := ac.train(config, key))
    with pytest.raises(ac.ConfigError, match="own env, Match: pass it as env="):
        ac.load(tmp_path)
    with pytest.raises(ac.ConfigError, match="own optimizer, rmsprop"):
        ac.load(tmp_path, env=match())
    with pytest.raises(ac.StorageError, match=r"not fit.*other observation"):
        ac.load(tmp_path, env=match("dict"), optimizer=optax.rmsprop)
    loaded = ac.load(tmp_path, env=match(), optimizer=optax.rmsprop)
    assert same_bits(loaded.state, result.state) and loaded.config.env_params.bonus == 0.5
    assert len(checkpoints.numbered(tmp_path)) == 1


def test_a_newer_format_is_refused_and_not_set_aside(tmp_path, whole):
    ac.save(tmp_path, whole)
    manifest = checkpoints.numbered(tmp_path)[0] / "manifest.json"
    manifest.write_text(manifest.read_text().replace(f'"format": {files.FORMAT}', '"format": 99'))
    with pytest.raises(ac.StorageError, match="upgrade ac_jax"):
        ac.load(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(
    "flags",
    [
        "--preset none --num-envs 512 --algorithm.trace-decay 0.5 --model.hidden 16 --total-steps 3e7",
        "--preset none --algorithm PPO --model Recurrent --model.memory-size 16 --total-steps 2e6",
    ],
    ids=["online", "recurrent"],
)
def test_sigkill_at_random_moments_resumes_to_the_same_bits(tmp_path, flags):
    def start(name):
        arguments = [
            "train",
            "CartPole-v1",
            *flags.split(),
            "--checkpoint-seconds",
            0,
            "--directory",
            tmp_path / name,
        ]
        return start_python("-m", "ac_jax", *arguments, XDG_CACHE_HOME=str(tmp_path / "cache"))

    def wait_for(condition, process):
        deadline = time.monotonic() + 120
        while not condition():
            assert process.poll() is None and time.monotonic() < deadline, finish(process, 1)
            time.sleep(0.001)

    def writing():
        return any(directory.glob(f"{files.PARTIAL}*/"))

    def frozen_while_writing(process):
        process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        if not writing():
            process.send_signal(signal.SIGCONT)
            return False
        return True

    assert finish(start("whole")).returncode == 0
    chance, directory, torn = random.Random(0), tmp_path / "killed", 0
    for kill in range(7):
        before, process = checkpoints.numbered(directory), start("killed")
        wait_for(lambda before=before: checkpoints.numbered(directory)[-1:] != before[-1:], process)
        if kill % 2:
            wait_for(lambda process=process: frozen_while_writing(process), process)
        else:
            time.sleep(chance.uniform(0, 0.4))
        process.kill()
        assert finish(process).returncode == -signal.SIGKILL
        torn += writing()
    assert torn, "some kills came in the middle of a write"
    last = finish(start("killed"))
    assert last.returncode == 0 and "damaged" not in last.stderr
    assert same_bits(ac.load(directory), ac.load(tmp_path / "whole"))
    assert (directory / "metrics.csv").read_text() == (tmp_path / "whole" / "metrics.csv").read_text()
