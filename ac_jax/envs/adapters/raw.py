"""What the suites' adapters share: a task that neither resets nor keeps time, made to do both."""

from collections.abc import Iterable, Mapping
from types import MappingProxyType, SimpleNamespace
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ac_jax.backend.carrying import as_given, carried
from ac_jax.backend.loops import seldom
from ac_jax.envs.params import NO_LIMIT, limit_of
from ac_jax.errors import ConfigError


class Limit(NamedTuple):
    """The params of a task that has none of its own."""

    max_steps_in_episode: int = NO_LIMIT


class Moved(NamedTuple):
    """One raw step."""

    observation: Any
    state: Any
    reward: Any
    terminated: Any
    truncated: Any = False  # by the task itself; `RawTask` adds the time limit
    info: Mapping[str, Any] = MappingProxyType({})


class RawTask:
    """Has gymnax's interface. A suite's subclass writes `start`, `move` and `action_space`."""

    default_params: Any = Limit()
    clock: str | None = None  # the field of the state that counts an episode's steps, if there is one
    costly_start: ClassVar[bool] = True

    def __init__(self, env: Any) -> None:
        inner = env
        while inner is not None:
            if any(word in type(inner).__name__ for word in ("AutoResetWrapper", "Vmap", "EpisodeWrapper")):
                raise ConfigError(
                    f"give the task without its {type(inner).__name__}: ac_jax batches and resets it itself"
                )
            inner = vars(inner).get("env", vars(inner).get("_env"))
        self.env = env

    @staticmethod
    def ids() -> Iterable[str]:
        """The suite's names for its tasks."""
        raise NotImplementedError

    @staticmethod
    def make(name: str, **options: Any) -> Any:
        """The suite's own object."""
        raise NotImplementedError

    def start(self, key: Array, params: Any) -> tuple[Any, Any]:
        """An episode's first observation and state."""
        raise NotImplementedError

    def move(self, key: Array, state: Any, action: Any, params: Any) -> Moved:
        """One step, with no reset."""
        raise NotImplementedError

    def action_space(self, params: Any) -> Any:
        """As a space of gymnax or of Gymnasium."""
        raise NotImplementedError

    def observation_space(self, params: Any) -> Any:
        """By default, every array of an observation is just numbers."""
        observation = jax.eval_shape(lambda key: self.start(key, params)[0], jax.random.PRNGKey(0))
        return SimpleNamespace(
            spaces=[SimpleNamespace(low=-np.inf, high=np.inf)] * len(jax.tree.leaves(observation))
        )

    def limit(self, params: Any) -> Any:
        """The steps after which an episode is cut off, or None."""
        return limit_of(params)

    def reset(self, key: Array, params: Any) -> tuple[Any, Any]:
        """As gymnax's."""
        observation, state = self.start(key, params)
        return observation, state if self.clock else {"task": state, "time": jnp.int32(0)}

    def step(self, key: Array, state: Any, action: Any, params: Any) -> tuple[Any, ...]:
        """As gymnax's. Each episode gets a fresh start, which is worked out only when one has ended."""
        move_key, reset_key = jax.random.split(key)
        moved = self.move(move_key, state if self.clock else state["task"], action, params)
        time = getattr(moved.state, self.clock) if self.clock else state["time"] + 1
        later = moved.state if self.clock else {"task": moved.state, "time": time}
        terminated, limit = jnp.asarray(moved.terminated, bool).reshape(()), self.limit(params)
        truncated = jnp.asarray(moved.truncated, bool).reshape(()) | (limit is not None and time >= limit)

        arrays, with_arrays = _apart(params)
        observation, later = as_given(
            seldom(
                terminated | truncated,
                lambda key, arrays: carried(self.reset(key, with_arrays(arrays))),
                (reset_key, arrays),
                carried((moved.observation, later)),
                worth_it=self.costly_start,
            )
        )
        info = {**moved.info, "final_observation": moved.observation}
        return observation, later, moved.reward, terminated, truncated, info


def _apart(params: Any) -> Any:
    """The params' traced arrays, and a function that puts others in their place."""
    leaves, structure = jax.tree.flatten(params)
    traced = {index: leaf for index, leaf in enumerate(leaves) if isinstance(leaf, jax.core.Tracer)}
    return traced, lambda arrays: jax.tree.unflatten(
        structure, [arrays.get(i, x) for i, x in enumerate(leaves)]
    )
