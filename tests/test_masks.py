"""An observation's `action_mask` says which actions are legal."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces as gymnasium
from gymnax.environments import spaces

import ac_jax as ac
from tests.helpers import KEY, assert_close
from tests.toys import Toy, tiny

JOINT, ROWS = np.array([[0, 1, 0], [0, 0, 1]]), np.array([[1, 0, 1], [0, 1, 1], [1, 1, 1]])
# The action space, a mask, and whether an action is legal under it.
FORMS = {
    "one": (spaces.Discrete(4), np.array([0, 1, 0, 1]), lambda a: a % 2 == 1),
    "joint": (gymnasium.MultiDiscrete([2, 3]), JOINT, lambda a: a[1] == a[0] + 1),
    "rows": (gymnasium.MultiDiscrete([3, 2, 1]), ROWS, lambda a: (a[0] != 1) & (a[1] == 1) & (a[2] == 0)),
    "flat": (gymnasium.MultiDiscrete([3, 2]), np.array([0, 0, 1, 1, 1]), lambda a: a[0] == 2),
}


def masked(form, seen=lambda state: jnp.float32(state.coin[None]), space=None):
    """Nothing is legal on the fourth step. Before, an illegal action costs 100; the coin picks the best."""
    actions, mask, legal = FORMS[form]

    def pay(state, action, params):
        first = jnp.ravel(action)[0]
        return jnp.where(legal(action) | (state.time == 3), 1.0 * ((first > 1) == (state.coin > 0.5)), -100.0)

    members = {"seen": space or spaces.Box(0, 1, (1,)), "action_mask": spaces.Box(0, 1, mask.shape)}
    return Toy(
        actions=actions,
        observations=spaces.Dict(members),
        show=lambda state, params: {"seen": seen(state), "action_mask": (mask > 0) & (state.time != 3)},
        pay=pay,
    )


@pytest.mark.parametrize(
    ("form", "method", "entropy"),
    [
        ("one", ac.ActorCritic(estimator="action_value"), np.log([2, 4])),
        ("joint", ac.PPO(rollout_steps=4, epochs=2, minibatches=2), np.log([2, 6])),
        ("rows", ac.Reinforce(), np.log([2, 6])),
        ("flat", ac.ActorCritic(trace_decay=0.5), np.log([2, 6])),
    ],
)
def test_no_illegal_action_is_taken_and_an_empty_mask_allows_all(form, method, entropy):
    config = tiny(masked(form), algorithm=method.replace(actor_step=0.0), total_steps=640)
    still = ac.train(config, KEY)
    assert_close(still.metrics["entropy"], np.full(4, entropy @ [0.75, 0.25]))
    result = ac.train(config.replace(algorithm=method), KEY)
    assert min(still.metrics["reward"].min(), result.metrics["reward"].min()) > 0

    _, mask, legal = FORMS[form]
    observations = {
        "seen": np.linspace(0, 1, 200)[:, None],
        "action_mask": np.broadcast_to(mask, (200, *mask.shape)),
    }
    for key in (None, KEY):
        assert jax.vmap(legal)(result.agent.act(observations, key)).all()
    assert ac.evaluate(config, result.agent, KEY, 64).returns.min() >= 0


@pytest.mark.parametrize(
    ("model", "seen", "space"),
    [
        (ac.Tabular(), lambda state: jnp.int32(state.coin > 0.5), spaces.Discrete(2)),
        (ac.TileCoding(2, 2), lambda state: state.coin[None], None),
        (None, lambda state: jnp.full((3, 3, 1), state.coin > 0.5), spaces.Box(0, 1, (3, 3, 1))),
    ],
    ids=["Tabular", "TileCoding", "Conv"],
)
def test_a_model_for_one_kind_of_observation_reads_past_the_mask(model, seen, space, tmp_path):
    env = masked("one", seen, space)
    result = ac.train(tiny(env, model=model, total_steps=8000), KEY)
    assert result.metrics["reward"][-1] > 0.85 and (model or isinstance(result.agent.model, ac.Conv))
    ac.save(tmp_path, result)
    probabilities = ac.load_agent(tmp_path).probabilities(env.reset(KEY)[0])
    assert probabilities[::2].tolist() == [0, 0] and probabilities.sum() == pytest.approx(1)


def test_a_mask_of_the_wrong_shape_is_refused():
    env = masked("one")
    env.actions = spaces.Discrete(3)
    with pytest.raises(
        ac.ConfigError, match=r"action_mask needs a flag for each action, in the shape \(3,\)"
    ):
        tiny(env)
