import re

import pytest
from PIL import Image

import ac_jax as ac
from ac_jax.storage.tables import KINDS
from tests.helpers import config_of, finish, run_python, start_python

PENDULUM = ["PendulumSwingUp-v0", "--total-steps", "2e3"]


def test_help_imports_no_jax_and_lists_every_field():
    script = """
import sys, ac_jax.cli
try:
    ac_jax.cli.main(["train", "--help"])
finally:
    assert "jax" not in sys.modules
"""
    words = set(re.findall(r"[\w-]+", run_python("-c", script)))
    kinds = [ac.Config, *(kind for role in KINDS.values() for kind in role.values())]
    assert {name.replace("_", "-") for kind in kinds for name in kind.field_types()} - {"env"} <= words


def test_flags_win_over_the_file_and_the_file_over_the_preset(tmp_path):
    (tmp_path / "c.toml").write_text(
        'env = "cartpole-v1"\nnum_envs = 8\n[algorithm]\ngamma = 0.5\nentropy = 0.25'
    )
    config = config_of(
        f"train --algorithm.gamma=.75 --config {tmp_path}/c.toml --model.hidden 8,4 --env_params.gravity -3"
    )
    preset = ac.preset("CartPole-v1")
    assert config.algorithm == preset.algorithm.replace(gamma=0.75, entropy=0.25)
    assert (config.num_envs, config.total_steps, config.model.hidden) == (8, preset.total_steps, (8, 4))
    assert config.env_params.gravity == -3
    assert config_of("train --algorithm ppo CartPole-v1") == ac.preset("CartPole-v1", "ppo")
    assert config_of("train CartPole-v1 --preset none") == ac.Config("CartPole-v1")


def test_train_evaluate_and_plot(command, tmp_path):
    run = tmp_path / "run"
    trained = command("train", *PENDULUM, "--directory", run, "--tensorboard", tmp_path / "board", "--json")
    assert trained["steps"] == 2000 and trained["steps_per_second"] > 0
    assert b"td_error" in next((tmp_path / "board").iterdir()).read_bytes()
    assert command("evaluate", run, "--json")["return"] == trained["return"]
    assert "already finished" in command("train", *PENDULUM, "--directory", run)
    assert "another config" in command("train", *PENDULUM, "--directory", run, "--seed", 1, code=1)
    assert command("train", *PENDULUM, "--start", run, "--json")["return"] != trained["return"]
    for kind in ("curves", "maps", "episode"):
        with Image.open(command("plot", run, "--kind", kind, "--json")["output"]) as image:
            assert image.width >= 240 and (image.n_frames > 100) == (kind == "episode")


def test_sweep_and_bench(command, tmp_path):
    grid = [
        "--grid",
        "algorithm.actor-step=0,.01",
        "--seeds",
        4,
        "--score",
        "reward",
        "--last",
        "1e3",
        "--rescore",
        8,
    ]
    outputs = [
        "--directory",
        tmp_path / "study",
        "--csv",
        tmp_path / "runs.csv",
        "--plot",
        tmp_path / "plot.pdf",
    ]
    swept = command("sweep", *PENDULUM, *grid, *outputs, "--json")
    assert [row["rank"] for row in swept["summary"]] == [2, 1] and swept["best"]["algorithm"][
        "actor_step"
    ] == 0.01
    assert (tmp_path / "plot.pdf").read_bytes().startswith(b"%PDF") and (tmp_path / "runs.csv").exists()
    assert "wrote" in command("plot", tmp_path / "study", "--kind", "curves")
    assert command("bench", *PENDULUM, "--seeds", 8, "--json")["steps"] == 16_000


def test_presets_print_as_files_that_train_reads(command, tmp_path):
    assert "ppo" in command("presets", "--json")["CartPole-v1"]
    (tmp_path / "c.toml").write_text(command("presets", "Acrobot-v1", "ppo"))
    assert (
        config_of(f"train --config {tmp_path}/c.toml").plan().algorithm
        == ac.preset("Acrobot-v1", "ppo").plan().algorithm
    )


def test_own_environment_by_factory_but_never_by_file(command, tmp_path):
    name = "tests.environments:Match"
    trained = command("train", name, "--total-steps", 6400, "--directory", tmp_path / "run", "--json")
    assert "own env" in command("evaluate", tmp_path / "run", code=2)
    assert command("evaluate", tmp_path / "run", "--env", name, "--json")["return"] == trained["return"]
    (tmp_path / "c.toml").write_text(f'env = "{name}"')
    assert "unknown environment" in command("train", "--config", tmp_path / "c.toml", code=2)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train", "name an environment"),
        ("train CartPole-v1 --num-env 3", "did you mean 'num_envs'"),
        ("train CartPole-v1 --algorithm.gamma 1.5", "gamma=1.5"),
        ("train CartPole-v1 --config missing.toml", "cannot read"),
        ("train nowhere:make", "cannot load"),
        ("sweep CartPole-v1 --grid algorithm.gamma=", "is empty"),
        ("sweep CartPole-v1 --plot figure.txt", "ends in .png"),
    ],
)
def test_bad_input_is_one_line_and_exit_code_2(command, line, message):
    error = command(*line.split(), code=2)
    assert message in error and error.count("\n") == 1


def test_a_misspelt_option_is_named():
    done = finish(start_python("-m", "ac_jax", "train", "CartPole-v1", "--directroy", "x"))
    assert done.returncode == 2 and "did you mean --directory" in done.stderr
