"""An agent as a description and named arrays, which rebuild it with no environment and no optimiser."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from ac_jax.envs.spaces import Part, Space, structure_of
from ac_jax.errors import ConfigError
from ac_jax.models.actions import BoxActions, DiscreteActions
from ac_jax.models.agent import Agent
from ac_jax.models.base import Head, Model
from ac_jax.models.own import FlaxModel, as_model
from ac_jax.models.separate import Separate
from ac_jax.storage import arrays
from ac_jax.storage.plain import MODELS, OWN, Table, missing_own, part_table, value_of


def naming(agent: Agent) -> Table:
    """The stored names of an agent's arrays."""

    def statistics(moments: Any) -> Any:
        return moments and moments._asdict()

    bounds = () if agent.actions.space.discrete else ("low", "high", "centre", "unit", "scaled")
    return {
        "weights": agent.params._asdict(),
        "observations": [statistics(moments) for moments in agent.observation_moments],
        "returns": statistics(agent.return_moments),
        "rewards": statistics(agent.reward_size),
        "actions": {name: getattr(agent.actions, name) for name in bounds},
        "model": agent.model,
        "average_reward": agent.average_reward,
        "centring_horizon": agent.centring_horizon,
    }


def description(agent: Agent) -> Table:
    """All of an agent but its arrays."""
    actor, critic = (
        part_table(model.module if isinstance(model, FlaxModel) else model, MODELS)
        for model in map(agent.model.of, ("actor", "critic"))
    )
    return {
        "model": actor,
        "critic_model": critic if isinstance(agent.model, Separate) else None,
        "masked": bool(getattr(agent.actions, "mask", ())),
        "observations": space_table(agent.observations),
        "actions": space_table(agent.actions.space),
        "normalize_observations": agent.normalizes,
        "scale_rewards": agent.scales_rewards,
        "networks": {
            name: head._asdict() for name, head in zip(agent.params._fields, agent.heads, strict=True)
        },
    }


def space_table(space: Space) -> Table:
    """A space as plain values."""
    parts = [
        {"shape": p.shape, "categories": p.categories, "start": p.start, "dtype": p.given_as}
        for p in space.parts
    ]
    return {
        "layout": space.layout,
        "parts": parts,
        "stacked": space.stacked,
        "shape_unknown": space.shape_unknown,
    }


def space_from(table: Table) -> Space:
    """The inverse of `space_table`."""
    parts = tuple(Part(tuple(p["shape"]), p["categories"], p["start"], p["dtype"]) for p in table["parts"])
    stacked = None if table["stacked"] is None else tuple(table["stacked"])
    return Space(structure_of(table["layout"]), parts, stacked, table["shape_unknown"])


def rebuilt(described: Table, stored: arrays.Arrays, own_model: Any, own_critic: Any = None) -> Agent:
    """The inverse of `description` and `naming`."""
    observations, space = space_from(described["observations"]), space_from(described["actions"])
    model = _model("model", described["model"], own_model)
    if described.get("critic_model"):
        model = Separate(model, _model("critic_model", described["critic_model"], own_critic))
    networks = {name: Head(**head) for name, head in described["networks"].items()}
    settings = described["normalize_observations"], described["scale_rewards"]

    def blank() -> Agent:
        zeros = jnp.zeros(space.size)
        actions = (
            (
                DiscreteActions.under(space, observations)
                if described.get("masked")
                else DiscreteActions(space)
            )
            if space.discrete
            else BoxActions(space, zeros, zeros, zeros, zeros, zeros > 0)
        )
        return Agent.untrained(
            jax.random.key(0), model, networks, observations, observations.zeros(), actions, *settings
        )

    return jax.device_put(arrays.rebuilt(jax.eval_shape(blank), naming, stored))


def _model(role: str, table: Table, own: Any) -> Model:
    if OWN in table and own is None:
        raise missing_own(role, table)
    model = as_model(own) if OWN in table else MODELS[table["name"]]()
    if not isinstance(model, Model):
        raise ConfigError(f"{role} must be the flax module or the model that was trained, not {own!r}")
    fields = {
        name: table[name] for name in table.keys() & model.field_types() if not isinstance(table[name], dict)
    }
    return dataclasses.replace(model, **{name: value_of(value) for name, value in fields.items()})
