"""`Config`: everything that defines a run, but its key."""

from collections.abc import Mapping
from typing import Any, Literal, Self

import jax

from ac_jax.algorithms import ActorCritic, Algorithm
from ac_jax.envs.adapters import adapted, canonical_id, default_params, task_for
from ac_jax.envs.environment import TimeLimit
from ac_jax.envs.params import as_tuples, differences, fields_of, override
from ac_jax.errors import ConfigError
from ac_jax.models.base import Model
from ac_jax.models.own import as_linen, as_model
from ac_jax.models.separate import Separate
from ac_jax.settings import Count, Names, Settings
from ac_jax.training import defaults
from ac_jax.training.plan import Plan


class Config(Settings):
    """A frozen pytree that describes a run. A mistake in it is an error at once.

    Attributes:
        env: An id, an object of a known suite or with gymnax's interface, or a function that makes one.
        env_params: The environment's params, or a dict of changes to its defaults. Each episode draws its own
            value of one that is a `Uniform` or a `LogUniform`.
        time_limit: What the time limit means: "bootstrap" past it, "terminal" (it is part of the task),
            or "none" (the task never ends). Known for registered ids, and otherwise "bootstrap".
        algorithm: The method and its hyperparameters.
        model: A model or a flax module. None is `Tabular` for a small table, `Conv` for grids with channels,
            and otherwise `MLP`.
        normalize_observations: Standardise Box observations, or only "scale" them. None standardises them for
            neural models, and scales them for `Linear`.
        scale_rewards: Divide rewards by the returns' root mean square. "relative", the default, also keeps
            its precision where a few values are far larger than the rest.
        num_envs: Environments that feed the one agent. Its update is the mean of theirs.
        total_steps: Steps over all environments. Rounded down to whole updates.
        log_points: The length of the metrics. Cut to the number of updates.
        env_options: Keywords for the environment's constructor.
        record: Names of scalars in `info`. Each gives the metrics "info/NAME" and "final_info/NAME".
        critic_model: The critic's model, where it differs from `model`.
        stagger: Early in the run, restart each environment once, so that episodes do not all run in step.
        hold_noise: Where nothing has happened for 200 steps, hold the actions' noise for a few at a time.

    A linear model under "sgd" is the book's setting. There, all that is left as None is off.
    """

    env: Any
    env_params: Any = None
    time_limit: TimeLimit | None = None
    algorithm: Any = ActorCritic()
    model: Any = None
    normalize_observations: bool | Literal["scale"] | None = None
    scale_rewards: bool | Literal["relative"] | None = None
    num_envs: Count = 64
    total_steps: Count = 1_000_000
    log_points: Count = 100
    env_options: dict[str, Any] | None = None
    record: Names = ()
    critic_model: Any = None
    stagger: bool | None = None
    hold_noise: bool | None = None

    opaque = ("env", "env_options")

    def check(self) -> None:
        if not isinstance(self.algorithm, Algorithm):
            raise ConfigError(f"algorithm must be an object such as ActorCritic(), not {self.algorithm!r}")
        for name in ("model", "critic_model"):
            vars(self)[name] = model = as_linen(getattr(self, name))
            if not isinstance(as_model(model), Model | None):
                raise ConfigError(f"{name} must be an object such as MLP(), or a flax module, not {model!r}")
        if isinstance(self.env, str):
            vars(self)["env"] = canonical_id(self.env)
        vars(self)["env_options"] = {
            name: as_tuples(x) for name, x in (self.env_options or {}).items()
        } or None
        if self.env_params is not None:
            vars(self)["env_params"] = _typed_params(self.default_env_params, self.env_params)
        (plan := self.plan()).check_limits()
        if not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(plan)):
            vars(self)["_plan"] = plan

    def replace(self, **fields: Any) -> Self:
        """A copy with other values for some fields.

        A dict of `env_params` or of `env_options` changes the present ones. Another `env` gets only the
        params that were changed.
        """
        if isinstance(fields.get("env_options"), Mapping):
            fields["env_options"] = {**(self.env_options or {}), **fields["env_options"]}
        changes, params = fields.get("env_params", {}), self.env_params
        if isinstance(changes, Mapping) and fields_of(params) is not None:
            task = fields.get("env", self.env), fields.get("env_options", self.env_options)
            if task_for(*task) is not task_for(self.env, self.env_options):
                params = override(default_params(*task), differences(params, self.default_env_params))
            fields["env_params"] = override(params, changes)
        return super().replace(**fields)

    @property
    def default_env_params(self) -> Any:
        """The params that the environment has unless they are changed."""
        return default_params(self.env, self.env_options)

    def plan(self) -> Plan:
        """This config with every default filled in, as the loop reads it. It is worked out once."""
        if jax.config.read("jax_enable_x64"):
            raise ConfigError("jax_enable_x64 is on, and many gymnax environments fail under it: turn it off")
        if "_plan" in vars(self):
            return vars(self)["_plan"]
        environment = adapted(self.env, self.env_params, self.time_limit, self.env_options, self.record)
        algorithm, model = self.algorithm, as_model(self.model)
        if model is None:
            model = defaults.model_for(environment, algorithm)
            algorithm = algorithm.for_tables() if model.sparse else algorithm
        model = model if self.critic_model is None else Separate(model, as_model(self.critic_model))
        normalize, scale, stagger, hold_noise = (
            default if getattr(self, name) is None else getattr(self, name)
            for name, default in defaults.switches(model, algorithm).items()
        )
        algorithm = defaults.completed(algorithm, model, environment, self.total_steps / self.num_envs)
        plan = Plan(environment, algorithm, model, None, normalize, scale, self.num_envs, stagger, hold_noise)
        return plan.scheduled(self.total_steps, self.log_points)


def _typed_params(usual: Any, given: Any) -> Any:
    """The environment's own params type, with 10 as 10.0 where the default is a float."""
    if isinstance(given, Mapping):
        return override(usual, given)
    if usual is not None and not isinstance(given, type(usual)):
        expected, got = (f"{kind.__module__}.{kind.__name__}" for kind in (type(usual), type(given)))
        raise ConfigError(f"env_params must be a dict of changes or a {expected}, not a {got}")
    return (
        override(usual, fields_of(given) or {}) if type(given) is type(usual) and fields_of(given) else given
    )
