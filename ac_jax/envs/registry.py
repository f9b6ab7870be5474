"""Environments by id, and what is known about their time limits."""

import functools
from typing import Any, Literal

import gymnax

from ac_jax.envs.access_control import AccessControl
from ac_jax.envs.pendulum_swing_up import PendulumSwingUp
from ac_jax.envs.short_corridor import ShortCorridor
from ac_jax.errors import unknown

TimeLimit = Literal["bootstrap", "terminal", "none"]

_TEXTBOOK = {
    "AccessControl-v0": AccessControl,
    "PendulumSwingUp-v0": PendulumSwingUp,
    "ShortCorridor-v0": ShortCorridor,
}

# The "terminal" tasks observe their clock, yet gymnax reports their end as a truncation.
_TIME_LIMITS: dict[str, TimeLimit] = {
    "AccessControl-v0": "none",
    "PendulumSwingUp-v0": "none",
    "BernoulliBandit-misc": "terminal",
    "DiscountingChain-bsuite": "terminal",
    "GaussianBandit-misc": "terminal",
    "MetaMaze-misc": "terminal",
    "PointRobot-misc": "terminal",
}


def canonical_id(name: str) -> str:
    """The registered spelling of an id typed in any letter case."""
    known = [*gymnax.registered_envs, *_TEXTBOOK]
    for candidate in (name, *known):
        if candidate in known and candidate.lower() == name.strip().lower():
            return candidate
    raise unknown("environment", name, known)


def make(env: Any) -> Any:
    """The environment with this id, or the object itself."""
    return _shared(canonical_id(env)) if isinstance(env, str) else env


@functools.cache  # environments hash by identity, so a fresh one would compile again
def _shared(name: str) -> Any:
    return _TEXTBOOK[name]() if name in _TEXTBOOK else gymnax.make(name)[0]


def usual_time_limit(env: Any) -> TimeLimit:
    """What the time limit means in this environment, unless the user says otherwise."""
    return _TIME_LIMITS.get(getattr(env, "name", ""), "bootstrap")
