import pytest

import ac_jax as ac
from ac_jax.storage.tables import explicit, to_table

CLEAN = """env = "CartPole-v1"
total_steps = 1000000

[env_params]
gravity = 10.0

[algorithm]
name = "PPO"
gamma = 1.0

[model]
hidden = [32]
"""
EXPECTED = ac.Config("CartPole-v1", {"gravity": 10.0}, algorithm=ac.PPO(gamma=1.0), model=ac.MLP((32,)))
AS_SAVED = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "1e6": CLEAN.replace("1000000", "1e6"),
    "1_000_000": CLEAN.replace("1000000", "1_000_000"),
    "1 for a float": CLEAN.replace(".0", ""),
    "letter case": CLEAN.replace("CartPole-v1", "cartpole-V1").replace("PPO", "ppo"),
    "a number for a list": CLEAN.replace("[32]", "32"),
}


def load(tmp_path, text, encoding="utf-8"):
    (tmp_path / "config.toml").write_bytes(text.encode(encoding))
    return ac.load_config(tmp_path / "config.toml")


@pytest.mark.parametrize("variant", AS_SAVED)
def test_files_as_people_save_them_give_the_same_config(tmp_path, variant):
    assert repr(load(tmp_path, AS_SAVED[variant])) == repr(EXPECTED)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("total_steps", "total_step", "'total_step'; did you mean 'total_steps'"),
        ("gamma", "gama", "'gama'; did you mean 'gamma'"),
        ("name =", "nmae =", "did you mean 'name'"),
        ("[model]", "[modle]", "did you mean 'model'"),
        ("[model]", "[modle]\n[model]", "did you mean 'model'"),
        ("hidden", "hiden", "did you mean 'hidden'"),
        ("total_steps = 1000000", "gamma = 0.5", "did you mean 'algorithm.gamma'"),
        ('"PPO"', '"PP0"', "did you mean 'PPO'"),
        ('"CartPole-v1"', '"os:getcwd"', "unknown environment"),
        ("1.0", "1,0", "not valid TOML.*line 9"),
    ],
)
def test_a_mistake_in_a_file_is_named(tmp_path, old, new, message):
    with pytest.raises(ac.ConfigError, match=message):
        load(tmp_path, CLEAN.replace(old, new))


def test_another_encoding_is_named(tmp_path):
    with pytest.raises(ac.ConfigError, match="save it as UTF-8"):
        load(tmp_path, CLEAN, "utf-16")


def test_every_preset_and_array_params_survive_a_round_trip(tmp_path):
    with_array = ac.Config("DiscountingChain-bsuite", {"max_steps_in_episode": 50})
    for config in [with_array, *(ac.preset(*pair) for pair in ac.presets() if "/" not in pair[0])]:
        ac.save_config(tmp_path / "config.toml", config)
        assert to_table(ac.load_config(tmp_path / "config.toml")) == to_table(explicit(config))
