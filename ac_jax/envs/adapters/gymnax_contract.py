"""Tracing an environment once: for its spaces, its mistakes, and where it strays from gymnax's contract."""

import contextlib
import dataclasses
import functools
import re
import traceback
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ac_jax.backend.dataflow import Graph
from ac_jax.backend.keys import fast_key, is_key
from ac_jax.backend.programs import Form
from ac_jax.envs import registry, spaces
from ac_jax.envs.adapters.raw import RawTask
from ac_jax.envs.params import NO_LIMIT, limit_of, with_limit
from ac_jax.errors import ConfigError
from ac_jax.settings import Settings

_METHODS = ("reset", "step", "default_params", "observation_space", "action_space")
_LIBRARIES = {"ac_jax", "flax", "gymnax", "jax", "numpy"}
KEY_DATA = jax.ShapeDtypeStruct((2,), np.uint32)


class Outcome(NamedTuple):
    """What `step` gave, whichever form it has."""

    observation: Any
    state: Any
    reward: Any
    terminated: Any
    truncated: Any
    final_observation: Any  # None if it does not tell the two kinds of ending apart
    info: dict[str, Any]  # only its scalars


@dataclasses.dataclass(frozen=True)
class Interface:
    """What tracing an environment shows about it."""

    observations: spaces.Space
    actions: spaces.Space
    five_values: bool  # the older `step`, with one `done`
    tells_endings_apart: bool
    final_fits: bool  # there is a `final_observation`, and it has the observation's form
    needs_threefry: bool
    scalars: tuple[str, ...]  # the names of those in `info`
    # Where it strays:
    never_resets: bool = False
    limit_terminates: bool = False  # the time limit is folded into `terminated`
    doubtful_final: bool = False  # `final_observation` may not be what `step` would have returned
    limit_in_params: bool = True  # so a later limit there puts the ending off

    def key(self, key: Array) -> Array:
        """A key of the kind that the environment can use."""
        return jax.random.key_data(key) if self.needs_threefry else key


class Subject(Settings):
    """An environment with its params, as a pytree whose leaves are the params' floats and arrays."""

    opaque = ("env",)

    env: Any
    params: Any


def checked_environment(env: Any) -> Any:
    """The object, if it has gymnax's interface."""
    if not all(hasattr(env, name) for name in _METHODS):
        raise ConfigError(
            f"env must be an id, a suite's task, or an object with {', '.join(_METHODS)}; got {env!r}"
        )
    if callable(env.default_params):
        raise ConfigError(
            f"{type(env).__name__}.default_params must be the params or a property, not a method"
        )
    with blaming(env, "__hash__"):
        hash(env)
    return env


def stepped(env: Any, key: Array, state: Any, action: Any, params: Any) -> Outcome:
    """One call of `step`."""
    observation, state, reward, *flags, info = env.step(key, state, action, params)
    final = info.get("final_observation")
    if len(flags) == 1:
        separate = final is not None and {"terminated", "truncated"} <= info.keys()
        flags, final = (
            ([info["terminated"], info["truncated"]], final) if separate else ([*flags, False], None)
        )
    return Outcome(observation, state, reward, flags[0], flags[1], final, scalars(info))


def scalars(info: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    """The entries that are one number. Those of an inner dict are named "outer/inner"."""
    found: dict[str, Any] = {}
    for name, value in info.items():
        if isinstance(value, Mapping):
            found |= scalars(value, f"{prefix}{name}/")
        elif isinstance(value, jax.typing.ArrayLike) and np.size(value) == 1:  # type: ignore[misc, arg-type]
            found[f"{prefix}{name}"] = value
    return {
        name: x
        for name, x in found.items()
        if not is_key(x) and np.result_type(getattr(x, "dtype", x)).kind in "biuf"
    }


def as_taken(env: Any, params: Any) -> Any:
    """Some environments need their limit as a float."""
    as_float = isinstance(limit_of(params), int) and isinstance(limit_of(env.default_params), float)
    return with_limit(params, float(limit_of(params))) if as_float else params


def interface_of(env: Any, params: Any) -> Interface:
    """Raises `ConfigError`, with the line at fault, for a mistake in the environment."""
    return _interface(Form(Subject(env, params)))


@functools.lru_cache(256)
def _interface(form: Form) -> Interface:
    subject = form.take()
    env, params = subject.env, as_taken(subject.env, subject.params)
    try:
        interface = _traced(env, params, needs_threefry=False)
    except ConfigError:  # perhaps it draws from poisson, or handles raw keys
        interface = _traced(env, params, needs_threefry=True)
    return interface if registry.is_stock(env) else _with_strays(env, params, interface)


def whole_step(
    env: Any, interface: Interface, key_data: Array, state: Any, action: Any, params: Any
) -> Outcome:
    """`stepped`, from a key's raw data and the parts of an action."""
    return stepped(env, interface.key(fast_key(key_data)), state, interface.actions.join(action), params)


def example_inputs(env: Any, interface: Interface, params: Any) -> tuple[Any, Any, Any]:
    """The shapes of `whole_step`'s key, state and action."""
    state = jax.eval_shape(lambda key_data: env.reset(interface.key(fast_key(key_data)), params)[1], KEY_DATA)
    return KEY_DATA, state, jax.eval_shape(interface.actions.zeros)


def _with_strays(env: Any, params: Any, interface: Interface) -> Interface:
    graph, inputs = Graph(), example_inputs(env, interface, params)

    def nodes(params: Any, **supposing: Any) -> Outcome:
        return graph.outputs(
            functools.partial(whole_step, env, interface, params=params), *inputs, **supposing
        )

    step, limit = nodes(params), limit_of(params)
    later = step
    if isinstance(limit, int | float) and limit < NO_LIMIT:
        with contextlib.suppress(TypeError, ValueError):  # the limit also sets a shape
            later = nodes(with_limit(params, limit + 1))

    flags = {step.terminated, step.truncated} - {graph.false}
    going_on = nodes(params, false=flags)
    return dataclasses.replace(
        interface,
        never_resets=not flags <= graph.sources(step.state) & graph.sources(step.observation),
        limit_terminates=step.terminated != later.terminated,
        limit_in_params=(step.terminated, step.truncated) != (later.terminated, later.truncated),
        # It must be the observation while the episode goes on, and must not be when a reset shows there.
        doubtful_final=interface.tells_endings_apart
        and (
            not _shows_final(going_on)
            or (_shows_final(step) and bool(flags & graph.sources(step.observation)))
        ),
    )


def _shows_final(step: Outcome) -> bool:
    return jax.tree.leaves(step.observation) == jax.tree.leaves(step.final_observation)


def _traced(env: Any, given: Any, needs_threefry: bool) -> Interface:
    found, name = [], _name(env)

    def one_step(key_data: Array, subject: Subject) -> None:
        params = subject.params  # with its floats traced, as in a run
        key = key_data if needs_threefry else fast_key(key_data)
        with blaming(env, "reset"):
            start = env.reset(key, params)
        if not isinstance(start, tuple | list) or len(start) != 2:
            raise ConfigError(f"{name}.reset must return (observation, state)")
        with blaming(env, "reset"):
            observation, state = start[0], jax.tree.map(jnp.asarray, start[1])
        if not needs_threefry and any(leaf.dtype == key.dtype for leaf in jax.tree.leaves(state)):
            raise ConfigError("a key kept in the state must be one of JAX's own")
        with blaming(env, "observation_space"):
            observations = spaces.observation_space(env.observation_space(given), observation)
        with blaming(env, "action_space"):
            actions = spaces.action_space(env.action_space(given))
        with blaming(env, "step"):
            values = env.step(key, state, actions.join(actions.zeros()), params)
        if (
            not isinstance(values, tuple | list)
            or len(values) not in (5, 6)
            or not isinstance(values[-1], Mapping)
        ):
            raise ConfigError(
                f"{name}.step must return (observation, state, reward, terminated, truncated, info), "
                "where info is a dict"
            )
        outcome = stepped(env, key, state, actions.join(actions.zeros()), params)
        if len(values) == 6 and outcome.final_observation is None:
            raise ConfigError("a six-value step must put the true successor in info['final_observation']")
        _check_forms(name, observation, state, outcome)
        tells_apart = outcome.final_observation is not None
        final_fits = _forms(outcome.final_observation, False) == _forms(observation, False)
        names = tuple(name for name in sorted(outcome.info) if not name.startswith("final_observation"))
        found.append(
            Interface(observations, actions, len(values) == 5, tells_apart, final_fits, needs_threefry, names)
        )

    jax.eval_shape(one_step, KEY_DATA, Subject(env, given))
    return found[0]


def _check_forms(name: str, observation: Any, state: Any, outcome: Outcome) -> None:
    for what in ("reward", "terminated", "truncated"):
        value = getattr(outcome, what)
        if not isinstance(value, jax.typing.ArrayLike) or jnp.size(value) != 1:  # type: ignore[misc, arg-type]
            raise ConfigError(
                f"{name}.step must give one number as {what}, not {_forms(value).get('', value)}"
            )
    pairs = {
        "observation": (_forms(observation, False), _forms(outcome.observation, False)),
        "state": (_forms(state), _forms(outcome.state)),
    }
    for what, (first, then) in pairs.items():
        for path in (path for path in first | then if first.get(path) != then.get(path)):
            raise ConfigError(
                f"{name}'s {what}{path} is {first.get(path, 'missing')} after reset and "
                f"{then.get(path, 'missing')} after step; it must keep its form"
            )


def _forms(tree: Any, with_types: bool = True) -> dict[str, str]:
    leaves = {
        jax.tree_util.keystr(path): x for path, x in jax.tree.leaves_with_path(spaces.plain_dicts(tree))
    }
    return {
        path: f"{jnp.result_type(x) if with_types else 'an array'} of shape {jnp.shape(x)}"
        for path, x in leaves.items()
    }


@contextlib.contextmanager
def blaming(env: Any, method: str) -> Iterator[None]:
    """One line for whatever the user's code raises. The whole traceback stays as its cause."""
    try:
        yield
    except ConfigError:
        raise
    except Exception as error:
        frames = traceback.walk_tb(error.__traceback__)
        own = [
            f" in {frame.f_code.co_name} ({Path(frame.f_code.co_filename).name}, line {line})"
            for frame, line in frames
            if str(frame.f_globals.get("__name__")).split(".")[0] not in (*_LIBRARIES, "contextlib")
        ]
        reason = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}".rstrip(": ")
        raise ConfigError(
            f"{_name(env)}.{method} failed{''.join(own[-1:])}: {reason}{_hint(error, method)}"
        ) from error


def _name(env: Any) -> str:
    return env if isinstance(env, str) else type(env.env if isinstance(env, RawTask) else env).__name__


def _hint(error: Exception, method: str) -> str:
    if isinstance(error, jax.errors.JAXTypeError | jax.errors.JAXIndexError):
        return (
            " Its values are traced: use jnp.where in place of if, and jax.numpy in place of numpy or math."
        )
    if method == "step" and re.search("select|pytree structure|[Mm]ismatch", str(error)):
        return " reset_env and step_env must give observations and states of the same shapes and types."
    if "unpack" in str(error):
        return ". reset_env gives (observation, state); step_env adds reward, terminated and info."
    return ""
