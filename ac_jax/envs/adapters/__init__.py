"""From what a user names as `env` to an `Environment`. Each suite has a file here, imported on first use."""

import contextlib
import functools
import importlib
from collections.abc import Iterator, Mapping
from typing import Any

from ac_jax.envs import registry
from ac_jax.envs.adapters.gymnax import Gymnax
from ac_jax.envs.adapters.gymnax_contract import blaming, checked_environment
from ac_jax.envs.adapters.randomized import Randomized
from ac_jax.envs.environment import Environment, TimeLimit
from ac_jax.envs.params import as_tuples, ranges_in, same_value, with_values
from ac_jax.errors import ConfigError, chosen

# Each suite's name in an id, which is also its extra and its file here, by the package that it installs.
_SUITES = {name: name for name in ("brax", "craftax", "gymnasium", "jumanji", "navix", "pgx")} | {
    "mujoco_playground": "playground"
}
type Options = Mapping[str, Any] | None


def adapted(
    env: Any,
    params: Any = None,
    time_limit: TimeLimit | None = None,
    options: Options = None,
    record: tuple[str, ...] = (),
) -> Environment:
    """From an id, an object or a factory, with the `Config` fields that belong to it."""
    task = task_for(env, options)
    if isinstance(task, Environment):
        if params is not None or time_limit not in (None, task.time_limit):
            raise ConfigError(
                f"{type(task).__name__} has fields of its own in place of env_params and time_limit"
            )
        return task.replace(record=record) if record else task
    if type(task).__module__ == f"{__name__}.gymnasium":
        return _file("gymnasium").Gymnasium.create(task, params, time_limit, record)
    ranges = ranges_in(params)
    middles = with_values(params, {name: each.at(0.5) for name, each in ranges.items()})
    environment = Gymnax.create(task, middles, time_limit, record)
    return Randomized.around(environment, ranges) if ranges else environment


def default_params(env: Any, options: Options = None) -> Any:
    """Of an id, an object or a factory."""
    return getattr(task_for(env, options), "default_params", None)


def canonical_id(name: str) -> str:
    """The registered spelling of an id typed in any letter case."""
    suite, slash, task = name.partition("/")
    if not slash:
        return registry.canonical_id(name)
    suite = chosen("suite", suite, sorted(_SUITES.values()))
    with _installed(suite):
        return f"{suite}/{chosen(f'{suite} task', task, _file(suite).Task.ids())}"


def make(env: Any, **options: Any) -> Any:
    """The environment with this id, as its own library has it; or the object itself."""
    if not isinstance(env, str):
        return env
    suite, slash, task = canonical_id(env).partition("/")
    if not slash:
        return registry.make(suite, **options)
    with _installed(suite):
        return _file(suite).Task.make(task, **options)


def own_object(env: Any, options: Options = None) -> Any:
    """The object that an id or a factory gives, without ac_jax's adapter around it."""
    task = task_for(env, options)
    return task.env if type(task).__module__.startswith(f"{__name__}.") else task


def task_for(env: Any, options: Options = None) -> Any:
    """What an adapter takes. Equal arguments give the same object, so that nothing compiles again."""
    if isinstance(env, Environment) and not options:
        return env
    return _task(
        _Named(
            canonical_id(env) if isinstance(env, str) else env,
            {name: as_tuples(x) for name, x in (options or {}).items()},
        )
    )


def is_factory(env: Any) -> bool:
    """Whether this makes an environment, and is not one."""
    return isinstance(env, type) or (callable(env) and not hasattr(env, "step"))


class _Named:
    """An environment and its options as a cache's key, though neither may be hashable."""

    def __init__(self, env: Any, options: dict[str, Any]) -> None:
        self.env, self.options = env, options

    def __hash__(self) -> int:
        return hash(self.env) if isinstance(self.env, str) else id(self.env)

    def __eq__(self, other: Any) -> bool:
        return hash(self) == hash(other) and same_value(self.options, other.options)


@functools.lru_cache(256)
def _task(named: _Named) -> Any:
    env, options, factory = named.env, named.options, None
    if isinstance(env, str) or is_factory(env):
        factory = (
            functools.partial(make, env, **options)
            if isinstance(env, str)
            else functools.partial(env, **options)
        )
        with blaming(env if isinstance(env, str) else getattr(env, "__name__", "the factory"), "make"):
            if isinstance(env, str) and env.startswith("gymnasium/"):
                with _installed("gymnasium"):
                    return _file("gymnasium").Task.of_id(env.partition("/")[2], **options)
            env = factory()
        if isinstance(env, tuple):
            raise ConfigError(
                "a factory must return the environment alone; its params are its default_params"
            )
    elif options:
        raise ConfigError("env_options are for a constructor, so env must be an id, a class or a function")
    if isinstance(env, Environment):
        return env
    packages = (kind.__module__.partition(".")[0] for kind in type(env).__mro__)
    suite = next((_SUITES[package] for package in packages if package in _SUITES), None)
    if suite == "gymnasium":
        return _file(suite).Task(env, factory)
    if suite is not None and not (
        suite == "navix" and hasattr(env, "default_params")
    ):  # its wrapper for gymnax
        return _file(suite).Task(env)
    if not registry.is_stock(env) and _file("gymnax_legacy").is_legacy(env):
        return _file("gymnax_legacy").Task(env)
    return checked_environment(env)


def _file(suite: str) -> Any:
    return importlib.import_module(f"{__name__}.{suite}")


@contextlib.contextmanager
def _installed(suite: str) -> Iterator[None]:
    from gymnasium.error import DependencyNotInstalled

    try:
        yield
    except (ImportError, DependencyNotInstalled) as error:
        by_pip = (
            "pip install --no-deps craftax imageio" if suite == "craftax" else f"pip install '.[{suite}]'"
        )
        raise ConfigError(
            f"{suite} tasks need their extra ({error}): in ac_jax's folder, "
            f"run uv sync --extra {suite}, or {by_pip}"
        ) from error
