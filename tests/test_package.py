"""The shape of the code."""

import ast
import graphlib
import inspect
import re

import pytest

import ac_jax as ac
from tests.helpers import ROOT
from tests.mutations import MUTATIONS, mutated

LOOSE = {"errors", "settings", "version"}
LAYERS = [
    "core",
    "backend",
    "envs",
    "models",
    "algorithms",
    "training",
    "storage",
    "runner",
    "sweeps",
    "pictures",
    "cli",
]
CONFINED = {
    "flax.linen": {"models"},
    "gymnax": {"envs"},
    "orbax": {"storage"},
    "matplotlib": {"pictures"},
    **dict.fromkeys(
        ("jax.extend", "jax.interpreters", "jax.experimental", "jax._src"), frozenset({"backend"})
    ),
}
# Each `plot` method imports one of these when it is called.
ON_USE = {f"ac_jax.pictures.{name}" for name in ("studies", "searches", "comparisons")}
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in (ROOT / "ac_jax").rglob("*.py")
}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("layer", LAYERS)
def test_each_layer_imports_only_from_those_above_it(layer):
    allowed = LOOSE | set(LAYERS[: LAYERS.index(layer) + 1])
    names = {name for path in (ROOT / "ac_jax" / layer).rglob("*.py") for name in imports(path)}
    assert {name.split(".")[1] for name in names - ON_USE if name.startswith("ac_jax.")} <= allowed
    assert layer == "cli" or "ac_jax" not in names
    for library, homes in CONFINED.items():
        assert layer in homes or not any(name.startswith(library) for name in names), library


def test_three_modules_are_loose_and_no_imports_go_in_a_circle():
    assert {path.stem for path in (ROOT / "ac_jax").glob("[!_]*.py")} == LOOSE
    graph = {
        module: {name if name in MODULES else name.rpartition(".")[0] for name in imports(path)}
        & MODULES.keys()
        for module, path in MODULES.items()
    }
    graphlib.TopologicalSorter(graph | {"ac_jax": set()}).prepare()  # the root loads its names on use


@pytest.mark.parametrize(
    ("folder", "pattern"),
    [
        *(
            (folder, r"backend|optimization_barrier|jaxpr|XLA|chunk|device|shard|custom_(jvp|vmap)")
            for folder in ("core", "algorithms")
        ),
        ("backend", r"(?i)\b(reward|episode|policy|agent|actor|critic|environment|action)s?\b"),
        (
            "training",
            r"algorithm\.(centred|estimator|objective|trace_decay)|isinstance\(\S*algorithm, (?!Algorithm)",
        ),
    ],
)
def test_a_layer_never_speaks_of_another_s_job(folder, pattern):
    assert not [
        (path.name, found[0])
        for path in (ROOT / "ac_jax" / folder).rglob("*.py")
        if (found := re.search(pattern, path.read_text()))
    ]


def test_every_mutation_still_has_its_line():
    assert all(mutated(path, right, wrong) for path, rows in MUTATIONS.items() for right, wrong, _ in rows)


def test_every_public_name_is_typed_and_has_a_docstring():
    declared = set(re.findall(r" as (\w+)$", (ROOT / "ac_jax" / "__init__.py").read_text(), re.MULTILINE))
    assert declared == {*ac.__all__, "__version__"}
    for module in (ac, ac.core, ac.pictures):
        for thing in (getattr(module, name) for name in module.__all__ if name != "Policy"):
            assert thing.__doc__, thing
            for name, member in vars(thing).items() if inspect.isclass(thing) else ():
                if name[0] != "_" and (inspect.isfunction(member) or isinstance(member, property)):
                    assert inspect.getdoc(getattr(thing, name)), (thing, name)
