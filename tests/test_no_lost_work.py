"""Nothing of a user's is deleted, and no finished training is thrown away."""

import os
import shutil
from pathlib import Path

import jax
import jax.numpy as jnp
import optax
import pytest

import ac_jax as ac
from ac_jax.backend.placement import Work
from ac_jax.storage import checkpoints, files
from tests.helpers import KEY, assert_close, finish, same_bits, start_python
from tests.toys import COIN, Toy, tiny

pytestmark = pytest.mark.filterwarnings("ignore:.*holds an unfinished run")


@pytest.fixture(scope="module")
def result():
    return ac.train(tiny(), KEY)


@pytest.mark.parametrize(
    "name",
    ["lr[0.1]", "a\\b", "*?", "gs:x", "50% {é} #1", "-x", "x.partial", "n" * 250],
    ids=lambda name: name[:9],
)
def test_any_name_holds_a_result_a_run_and_a_study(name, result, tmp_path):
    for _ in range(2):
        ac.save(tmp_path / "saved" / name, result)
        ac.train(tiny(), KEY, directory=tmp_path / "run" / name)
        ac.save_config(tmp_path / "config" / name, tiny())
    assert all(
        same_bits(ac.load(tmp_path / kind / name, env=COIN).state, result.state) for kind in ("saved", "run")
    )
    study = ac.sweep(tiny(), KEY, seeds=2, directory=tmp_path / "study" / name)
    assert same_bits(ac.load_study(tmp_path / "study" / name, env=COIN).metrics, study.metrics)


def test_a_tilde_is_home_for_every_path(result, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    ac.train(tiny(), KEY, directory="~/run", callback=ac.TensorBoard("~/run/curves"))
    ac.sweep(tiny(), KEY, seeds=2, directory="~/study", score="reward")
    ac.load_study("~/study", env=COIN).to_csv("~/table.csv")
    ac.export("~/policy", ac.load_agent("~/run"))
    assert ac.load_config("~/run/config.toml", env=COIN) and any((tmp_path / "home/run/curves").iterdir())
    assert os.listdir() == ["home"] and sorted(os.listdir("home")) == ["policy", "run", "study", "table.csv"]


def test_files_that_are_not_ours_stay_where_they_are(result, tmp_path):
    ac.save(tmp_path / "saved", result)
    ac.train(tiny(), KEY, directory=tmp_path / "run")
    ac.sweep(tiny(), KEY, seeds=2, directory=tmp_path / "study")
    names = [
        *("saved/checkpoint-00000001/notes.txt", "saved/checkpoint-00000007/manifest.json", "saved/.lock"),
        *("saved/checkpoint.partial/notes.txt", "run/checkpoint-00000009/notes.txt", "study/batch-mine.npz"),
        *("foreign/checkpoint-00000001/notes.txt", "c.toml.partial"),
    ]
    for path in (tmp_path / name for name in names):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text('{"format": 1}')
    ac.save(tmp_path / "saved", result)
    ac.train(tiny(), KEY, directory=tmp_path / "run")
    ac.sweep(tiny(), KEY, seeds=2, directory=tmp_path / "study")
    ac.save_config(tmp_path / "c.toml", tiny())
    with pytest.raises(ac.StorageError, match="other files"):
        ac.save(tmp_path / "foreign", result)
    assert all((tmp_path / name).read_text() == '{"format": 1}' for name in names)
    assert [path.name for path in checkpoints.ours(tmp_path / "saved")] == ["checkpoint-00000008"]


def test_a_link_is_written_through(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "target")
    files.write(tmp_path / "link", "text")
    assert (tmp_path / "link").is_symlink() and (tmp_path / "target").read_text() == "text"


def test_the_command_line_leaves_the_user_s_jax_settings_alone(tmp_path):
    script = """
from ac_jax.cli import startup
startup.start()
import jax
print(jax.config.jax_compilation_cache_max_size, jax.device_count())
"""
    done = finish(
        start_python("-c", script, JAX_COMPILATION_CACHE_DIR=str(tmp_path), JAX_NUM_CPU_DEVICES="5")
    )
    assert done.stdout.split() == ["-1", "5"], done.stderr


@pytest.mark.parametrize(
    "flags",
    [
        "sweep --csv file/x.csv",
        "sweep --plot folder.png",
        "sweep --directory file",
        "train --tensorboard file/x",
        "train --directory file/x",
    ],
)
def test_an_output_that_cannot_be_written_is_refused_before_the_training(
    flags, command, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    Path("file").touch()
    Path("folder.png").mkdir()
    name, *rest = flags.split()
    assert f"could not write {rest[1]}" in command(
        name, "CartPole-v1", "--total-steps", "1e12", *rest, code=1
    )


def test_a_run_whose_directory_fails_at_the_end_is_in_the_error(result, tmp_path):
    def spoil(window):
        shutil.rmtree(tmp_path / "run", ignore_errors=True)
        (tmp_path / "run").touch()

    with pytest.raises(ac.StorageError, match="could not write") as caught:
        ac.train(tiny(), KEY, directory=tmp_path / "run", callback=spoil)
    assert same_bits(caught.value.result.state, result.state)


def test_an_exception_in_a_callback_saves_first_and_loading_says_that_the_run_is_unfinished(tmp_path):
    config = tiny(total_steps=4 * 10**7, log_points=4 * 10**4 // 10)
    with pytest.raises(ZeroDivisionError):
        ac.train(config, KEY, directory=tmp_path, callback=lambda window: 1 / (window["steps"] - 20_000))
    with pytest.warns(UserWarning, match="unfinished run, at .* of 40,000,000 steps") as caught:
        stopped, _ = ac.load(tmp_path, env=COIN), ac.load_agent(tmp_path)
    assert len(caught) == 2 and stopped.metrics["steps"][-1] >= 20_000 and not stopped.finished


def noisy(step):
    return optax.noisy_sgd(step, key=jax.random.key(3))


@pytest.mark.parametrize("num_envs", [4, 513])
@pytest.mark.slow
def test_typed_keys_and_small_floats_in_a_state_survive(num_envs, tmp_path, monkeypatch):
    env = Toy(
        kept={"key": jax.random.key(1, impl="rbg"), "half": jnp.ones(2, jnp.bfloat16), "empty": jnp.ones(0)}
    )
    config = tiny(env, algorithm=ac.ActorCritic(optimizer=noisy), num_envs=num_envs, total_steps=2052)
    trained = ac.train(config, KEY, directory=tmp_path)
    loaded = ac.load(tmp_path, env=env, optimizer=noisy)
    assert jax.tree.all(
        jax.tree.map(lambda a, b: a.dtype == b.dtype and (a == b).all(), loaded.state, trained.state)
    )
    if num_envs == 4:
        monkeypatch.setattr(Work, "runs_per_device", lambda work: 1)
        study = ac.sweep(config, KEY, seeds=3)  # which take turns
        assert_close(study.agent(0, 2).params, ac.train(config, study.keys[2]).agent.params)
