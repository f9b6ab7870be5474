"""Two models as one: the actor's, and another for every other network."""

from typing import Any, Self

from ac_jax.backend.chunks import heavier
from ac_jax.envs.environment import Environment
from ac_jax.errors import ConfigError
from ac_jax.models.base import Model


class Separate(Model):
    """What `Config.model` and `Config.critic_model` make together."""

    actor: Any
    critic: Any

    def of(self, network: str) -> Model:
        return self.actor if network == "actor" else self.critic

    def check(self) -> None:
        if self.actor.shares_body or self.critic.shares_body:
            raise ConfigError("shared=True gives both heads one body, so there can be no critic_model")

    def check_environment(self, environment: Environment) -> None:
        self.actor.check_environment(environment)
        self.critic.check_environment(environment)

    def adapted_to(self, environment: Environment) -> Self:
        return self.replace(
            actor=self.actor.adapted_to(environment), critic=self.critic.adapted_to(environment)
        )

    @property
    def neural(self) -> bool:  # type: ignore[override]
        """Whether either is."""
        return self.actor.neural or self.critic.neural

    @property
    def recurrent(self) -> bool:  # type: ignore[override]
        """Whether either is."""
        return self.actor.recurrent or self.critic.recurrent

    @property
    def sparse(self) -> bool:  # type: ignore[override]
        """Whether both are."""
        return self.actor.sparse and self.critic.sparse

    @property
    def arithmetic(self) -> Any:  # type: ignore[override]
        """That of the one that does more."""
        return heavier(self.actor.arithmetic, self.critic.arithmetic)
