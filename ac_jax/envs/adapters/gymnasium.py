"""Gymnasium. The simulators stay on the host, and the compiled loop calls out to them once a step."""

import contextlib
import copy
import functools
import pickle
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import KW_ONLY
from typing import Any, Literal

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ac_jax.backend.hardware import cores
from ac_jax.backend.loops import select
from ac_jax.envs import simulators, spaces
from ac_jax.envs.adapters.gymnax_contract import blaming, scalars
from ac_jax.envs.adapters.raw import Limit
from ac_jax.envs.environment import Environment, Position, TimeLimit, Transition
from ac_jax.envs.params import NO_LIMIT
from ac_jax.errors import ConfigError, TrainingError, notice, unknown

_PROBE_STEPS, _PROBE_SECONDS = 200, 0.05
_SECONDS_PER_WORKER = 3e-4  # of stepping, for each call: below that, asking a worker costs what it saves


class Task:
    """A way to make simulators, what a few steps of one showed, and those that are running."""

    def __init__(self, env: Any, factory: Callable | None = None) -> None:
        if isinstance(env, gymnasium.vector.VectorEnv):
            raise ConfigError("give one Gymnasium environment, not a vector of them: num_envs sets how many")
        self.env, self.factory = env, factory or functools.partial(copy.deepcopy, env)
        self.default_params = Limit(getattr(env.spec, "max_episode_steps", None) or NO_LIMIT)
        self.actions = spaces.action_space(env.action_space)
        with blaming(env.unwrapped, "step"), contextlib.closing(self.factory()) as probe:
            self._probe(probe)
        self._lock, self._pools = threading.RLock(), list[simulators.Pool]()
        self._error: BaseException | None = None

    @staticmethod
    def ids() -> Iterable[str]:
        """Those that are registered."""
        return gymnasium.registry

    @staticmethod
    def make(name: str, **options: Any) -> Any:
        """Gymnasium's own object."""
        return gymnasium.make(name, **options)

    @classmethod
    def of_id(cls, name: str, **options: Any) -> "Task":
        """Its simulators have no time limit of their own, so `env_params` can set any."""
        # By its spec, since a worker process has not seen what the user registered.
        untimed = functools.partial(
            gymnasium.make, gymnasium.spec(name), **options | {"max_episode_steps": -1}
        )
        with contextlib.closing(cls.make(name, **options)) as env:
            return cls(env, untimed)

    def _probe(self, env: Any) -> None:
        observation, info = env.reset(seed=0)
        by_method = "method" if env.has_wrapper_attr("action_masks") else None
        self.masks = ("info" if spaces.MASK in info else by_method) if self.actions.discrete else None
        declared, observation = env.observation_space, simulators.observed(env, observation, info, self.masks)
        if self.masks:
            members = getattr(declared, "spaces", None)
            flags = jax.tree.map(lambda x: gymnasium.spaces.Box(0, 1, x.shape), observation[spaces.MASK])
            flags = gymnasium.spaces.Tuple(flags) if isinstance(flags, tuple) else flags
            members = members if isinstance(members, dict) else {"observation": declared}
            declared = gymnasium.spaces.Dict({**members, spaces.MASK: flags})
        self.declared = {"observations": declared, "actions": env.action_space}
        self.observations = spaces.observation_space(declared, observation)

        seconds, self.scalars = list[float](), set[str]()
        env.action_space.seed(0)
        while len(seconds) < _PROBE_STEPS and (len(seconds) < 2 or sum(seconds) < _PROBE_SECONDS):
            mask = simulators.observed(env, None, info, self.masks)[spaces.MASK] if self.masks else None
            if mask is not None and not isinstance(env.action_space, gymnasium.spaces.Discrete):
                seconds.append(_SECONDS_PER_WORKER / 16)  # it has no legal action that is simple to name
                break
            action, began = (
                env.action_space.sample(None if mask is None else np.int8(mask)),
                time.perf_counter(),
            )
            *_, terminated, truncated, info = env.step(action)
            seconds.append(time.perf_counter() - began)
            self.scalars |= scalars(info).keys()
            info = env.reset()[1] if terminated or truncated else info
        self.seconds = float(np.median(seconds))

    @contextlib.contextmanager
    def running(self, record: tuple[str, ...], count: int) -> Iterator[None]:
        """About `count` simulators. Their number of processes changes nothing that they give."""
        own = simulators.Simulators(self.factory, self.masks, record)
        processes = int(np.clip(count * self.seconds / _SECONDS_PER_WORKER, 1, min(cores(), count)))
        try:
            simulators.portable(own)
        except (pickle.PicklingError, TypeError):  # the factory holds what cannot be sent
            processes = 1
        with self._lock, contextlib.closing(simulators.Pool(own, processes)) as pool:
            self._pools.append(pool)
            try:
                yield
            finally:
                self._pools.pop()
                self._raise_any_error()

    def ask(self, method: str, shapes: list[Any], *arrays: Array) -> list[Array]:
        """A method of `Simulators`, in one call for all the environments of a `vmap`."""

        def on_host(*arrays: Any) -> list[np.ndarray]:
            leading, rows = arrays[0].shape[:-1], [np.asarray(x).reshape(-1, x.shape[-1]) for x in arrays]
            try:
                if self._error is None:
                    answers = self._pools[-1].ask(method, *rows)
                    pairs = zip(answers, shapes, strict=True)
                    return [
                        x.astype(form.dtype, copy=False).reshape(leading + form.shape) for x, form in pairs
                    ]
            except BaseException as error:  # XLA would bury it; it is raised once the NaNs stop the run
                self._error = error
            return [
                np.full(leading + x.shape, np.nan if x.dtype == np.float32 else 0, x.dtype) for x in shapes
            ]

        return jax.pure_callback(on_host, shapes, *arrays, vmap_method="broadcast_all")

    def _raise_any_error(self) -> None:
        error, self._error = self._error, None
        if isinstance(error, Exception):
            reason = f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"
            raise TrainingError(f"{type(self.env.unwrapped).__name__} failed: {reason}") from error
        if error is not None:
            raise error


class Gymnasium(Environment):
    """Its state is only the seed of the episode and the time in it."""

    opaque = ("task",)
    on_host = True

    _: KW_ONLY
    task: Any

    @classmethod
    def create(
        cls, task: Task, params: Any, time_limit: TimeLimit | None, record: tuple[str, ...]
    ) -> "Gymnasium":
        """With the task's own limit, unless the params have another."""
        limit = (params or task.default_params).max_steps_in_episode
        for name in set(record) - task.scalars:
            hint = (
                unknown("info entry", name, sorted(task.scalars))
                if task.scalars
                else f"{name!r} is not in info"
            )
            notice(f"in the environment's first steps: {hint}. It counts as 0 wherever it is missing")
        return cls(
            task=task,
            observations=task.observations,
            actions=task.actions,
            time_limit=time_limit or "bootstrap",
            longest_episode=limit if time_limit != "none" and (limit or NO_LIMIT) < NO_LIMIT else None,
            record=record,
        )

    @property
    def source(self) -> Any:
        return self.task

    def running(self, count: int) -> contextlib.AbstractContextManager:
        return self.task.running(self.record, count)

    def bounds(self, space: Literal["observations", "actions"]) -> tuple[Array, Array]:
        return spaces.bounds(self.task.declared[space], getattr(self, space))

    def reset(self, key: Array) -> Position:
        seed = jax.random.bits(key)
        parts = self.task.ask("reset", self._shapes, seed[None])
        return Position(self._observation(parts), {"seed": seed, "time": jnp.uint32(0)})

    def step(self, key: Array, state: Any, action: Any) -> tuple[Transition, Position]:
        fresh, going_on = (
            {"seed": jax.random.bits(key), "time": jnp.uint32(0)},
            state | {"time": state["time"] + 1},
        )
        cut = going_on["time"] >= (self.longest_episode or NO_LIMIT)
        numbers, *parts = self.task.ask(
            "step",
            [jax.ShapeDtypeStruct((3 + len(self.record),), np.float32), *self._shapes, *self._shapes],
            jnp.stack([state["seed"], state["time"], cut.astype(np.uint32), fresh["seed"]]),
            jnp.concatenate([leaf.ravel() for leaf in jax.tree.leaves(action)]),
        )
        ended = (numbers[1] != 0) | (numbers[2] != 0)
        terminated = ended if self.time_limit == "terminal" else numbers[1] != 0
        successor, observation = map(self._observation, (parts[: len(parts) // 2], parts[len(parts) // 2 :]))
        info = dict(zip(self.record, numbers[3:], strict=True))
        transition = Transition(numbers[0], successor, terminated, ended & ~terminated, info=info)
        return transition, Position(observation, select(ended, fresh, going_on))

    @property
    def _shapes(self) -> list[Any]:
        return [jax.ShapeDtypeStruct(part.shape, part.dtype) for part in self.observations.parts]

    def _observation(self, parts: list[Array]) -> list[Array]:
        return self.observations.split(self.observations.structure.unflatten(parts))
