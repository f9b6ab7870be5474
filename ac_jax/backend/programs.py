"""`jax.jit` with a bound on how many compiled programs stay alive, and a check that each fits in memory.

XLA maps three pieces of memory for each kernel, and a training loop has hundreds. JAX's own caches keep
thousands of programs, and Linux ends a process at 65,530 maps.
"""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax

from ac_jax.backend import hardware, memory, tuning
from ac_jax.backend.options import Kernels, compiler_options

KEPT_PROGRAMS = 32


@dataclasses.dataclass(frozen=True)
class Program:
    """Call it as `function`, with the `static` values as keywords. Equal programs share their compilations.

    Attributes:
        kernels: Tune the compiler for this work. Only a call from outside any transformation can.
        devices: How many devices it runs on.
        donated: A tree of flags for the arguments that it may overwrite. They are then deleted.
        too_large: What to tell a user whose call does not fit in memory.
    """

    function: Callable
    static: tuple[tuple[str, Any], ...] = ()
    kernels: Kernels | None = None
    devices: int = 1
    out_shardings: Any = None
    donated: Any = False
    too_large: str = "lower num_envs, rollout_steps or the model's size"

    def __call__(self, *arguments: Any) -> Any:
        arrays = self._arrays(arguments)
        return self._entry(arrays, Form(arguments)).jitted(*arrays)

    def prepare(self, *arguments: Any) -> None:
        """Compile. An argument may be only a shape."""
        self._entry(self._arrays(arguments), Form(arguments))

    @contextlib.contextmanager
    def compiling(self, *arguments: Any) -> Iterator[Any]:
        """Gives the outputs' shapes, and compiles on another core meanwhile."""
        arrays = self._arrays(arguments)
        entry = _entry(self, Form(arguments), hardware.devices())
        with ThreadPoolExecutor(1) as thread:
            if not entry.fits:
                thread.submit(entry.jitted.lower(*arrays).compile)  # JAX keeps it for the first call
            yield entry.jitted.eval_shape(*arrays)

    def _arrays(self, arguments: Any) -> list[Any]:
        """JAX does not move an array that a user has tied to one device, so it goes by way of the host."""
        arrays = jax.tree.leaves(arguments)
        return [jax.device_get(x) if _is_tied(x) else x for x in arrays] if self.devices > 1 else arrays

    def _entry(self, arrays: list[Any], form: "Form") -> "_Entry":
        entry = _entry(self, form, hardware.devices())
        if not entry.fits and not is_traced(arrays):
            memory.require_room_for(entry.jitted.lower(*arrays).compile(), self.devices, self.too_large)
            entry.fits = True
        return entry


class Form:
    """A pytree as a cache's key: equal for all that differ only in their arrays' values."""

    def __init__(self, tree: Any) -> None:
        leaves, self.structure = jax.tree.flatten(tree)
        self._tree, self._key = tree, (self.structure, tuple(getattr(leaf, "shape", ()) for leaf in leaves))

    def take(self) -> Any:
        """The tree, once: it may hold tracers or large arrays, which a cache must not keep."""
        return vars(self).pop("_tree")

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Form) and self._key == other._key


@dataclasses.dataclass
class _Entry:
    jitted: Any
    fits: bool = False


@functools.lru_cache(KEPT_PROGRAMS)
def _entry(program: Program, form: Form, place: Any) -> _Entry:
    """JAX holds a function's compilations only as long as the function lives, so each gets a new one."""
    flags = jax.tree.leaves(jax.tree.broadcast(program.donated, form.take()))

    def call(*arrays: Any) -> Any:
        return program.function(*jax.tree.unflatten(form.structure, arrays), **dict(program.static))

    if program.kernels and program.kernels.tiny:
        call = tuning.as_one_kernel(call)
    call.__name__ = program.function.__name__
    options = compiler_options(program.kernels, program.devices) if program.kernels else {}
    donated = [index for index, flag in enumerate(flags) if flag]
    return _Entry(
        jax.jit(call, compiler_options=options, out_shardings=program.out_shardings, donate_argnums=donated)
    )


def _is_tied(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array) and leaf.committed and len(leaf.devices()) == 1


def is_traced(tree: Any) -> bool:
    """Whether this is inside a transformation. `device_put` is traced under a `jit` that closes over all."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves((tree, jax.device_put(0))))


def placed_shapes(shapes: Any, shardings: Any) -> Any:
    """The shapes of `jax.device_put(arrays, shardings)`."""

    def placed(sharding: Any, subtree: Any) -> Any:
        return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding), subtree)

    return jax.tree.map(placed, shardings, shapes, is_leaf=lambda sharding: sharding is None)
