"""What the textbook's tasks share."""

from typing import Any

import jax.numpy as jnp
from gymnax.environments import environment, spaces
from jax import Array


class TextbookEnvironment(environment.Environment):
    """A gymnax environment with `choices` discrete actions."""

    choices: int

    @property
    def name(self) -> str:
        """The id."""
        return f"{type(self).__name__}-v0"

    @property
    def num_actions(self) -> int:
        """How many actions there are."""
        return self.choices

    def action_space(self, params: Any = None) -> spaces.Discrete:
        """The actions."""
        return spaces.Discrete(self.choices)


class ContinuingEnvironment(TextbookEnvironment):
    """A task that never ends."""

    def is_truncated(self, state: Any, params: Any) -> Array:
        """Never."""
        return jnp.asarray(False)
