import matplotlib.pyplot as plt
import numpy as np
import pytest
from PIL import Image

import ac_jax as ac
from ac_jax.storage import files
from tests.helpers import KEY, assert_close


def untrained(env):
    config = ac.Config(env, model=ac.Linear(), num_envs=1, total_steps=1)
    return config, ac.train(config, KEY).agent


def test_curves_and_maps_show_the_run_s_own_numbers():
    config = ac.preset("PendulumSwingUp-v0")
    result = ac.train(config, KEY)
    assert_close(ac.pictures.learning_curve(result).axes[0].lines[0].get_ydata(), result.metrics["reward"])
    values = np.asarray(
        ac.pictures.maps(config, result.agent, [-1, 0], [0.1, 3]).axes[0].images[0].get_array()
    )
    assert_close(values[[0, -1], [-1, 0]], result.agent.value([[0.1, 0], [-1, 3]]))
    plt.close("all")


@pytest.mark.parametrize("env", ["CartPole-v1", "Acrobot-v1", "Breakout-MinAtar", "FourRooms-misc"])
def test_episodes_are_drawn(env, tmp_path):
    ac.pictures.episode_gif(tmp_path / "episode.gif", *untrained(env), KEY, steps=8)
    with Image.open(tmp_path / "episode.gif") as image:
        assert 1 < image.n_frames <= 8


def test_what_cannot_be_drawn_is_refused(tmp_path):
    config, agent = untrained("AccessControl-v0")
    with pytest.raises(ac.ConfigError, match="cannot be drawn"):
        ac.pictures.episode_gif(tmp_path / "episode.gif", config, agent, KEY)
    with pytest.raises(ac.ConfigError, match="two numbers"):
        ac.pictures.maps(config, agent)


def test_text_in_a_table_stays_text(tmp_path):
    files.write_csv(tmp_path / "table.csv", [["=1+1", -1.5, "a,b"]])
    assert (tmp_path / "table.csv").read_text() == '\'=1+1,-1.5,"a,b"\n'
