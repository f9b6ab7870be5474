"""gymnax's and the textbook's environments by id, and what is known about their time limits.

gymnax is imported on first use, so that a stored agent opens without it.
"""

import pkgutil
from typing import Any

from ac_jax.envs.environment import TimeLimit
from ac_jax.errors import chosen

_TEXTBOOK = {
    "AccessControl-v0": "ac_jax.envs.textbook.access_control:AccessControl",
    "PendulumSwingUp-v0": "ac_jax.envs.textbook.pendulum_swing_up:PendulumSwingUp",
    "ShortCorridor-v0": "ac_jax.envs.textbook.short_corridor:ShortCorridor",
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
_SHARED: dict[str, Any] = {}  # environments hash by identity, so a fresh one would compile again


def canonical_id(name: str) -> str:
    """The registered spelling of an id typed in any letter case."""
    import gymnax

    return chosen("environment", name, [*gymnax.registered_envs, *_TEXTBOOK])


def make(name: str, **options: Any) -> Any:
    """The environment with this registered id."""
    import gymnax

    if not options and name in _SHARED:
        return _SHARED[name]
    env = (
        pkgutil.resolve_name(_TEXTBOOK[name])(**options)
        if name in _TEXTBOOK
        else gymnax.make(name, **options)[0]
    )
    return env if options else _SHARED.setdefault(name, env)


def is_stock(env: Any) -> bool:
    """Whether this is one of gymnax's own environments or of ac_jax's, which keep gymnax's contract."""
    return type(env).__module__.startswith(("gymnax.environments.", "ac_jax.envs."))


def usual_time_limit(env: Any) -> TimeLimit:
    """What the time limit means in this environment, unless the user says otherwise."""
    return _TIME_LIMITS.get(getattr(env, "name", ""), "bootstrap")
