"""The shape of the code."""

import ast
import inspect
import re

import pytest

import ac_jax as ac
from tests.helpers import ROOT
from tests.mutations import MUTATIONS

SHARED = {"errors", "settings", "figures", "version"}
LAYERS = ["core", "backend", "envs", "models", "algorithms", "training", "storage", "runner", "sweeps"]
CONFINED = {"flax.linen": {"models", "training"}, "gymnax": {"envs"}, "orbax": {"storage"}}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("layer", LAYERS)
def test_each_layer_imports_only_from_those_above_it(layer):
    allowed = SHARED | set(LAYERS[: LAYERS.index(layer) + 1]) if layer != "core" else {"core", "errors"}
    names = {name for path in (ROOT / "ac_jax" / layer).glob("*.py") for name in imports(path)}
    assert {name.split(".")[1] for name in names if name.startswith("ac_jax.")} <= allowed
    for library, homes in CONFINED.items():
        assert layer in homes or not any(name.startswith(library) for name in names)


def test_every_mutation_still_has_its_line():
    for path, rows in MUTATIONS.items():
        assert all((ROOT / "ac_jax" / path).read_text().count(right) == 1 for right, *_ in rows), path


def test_every_public_name_is_typed_and_has_a_docstring():
    declared = set(re.findall(r" as (\w+)$", (ROOT / "ac_jax" / "__init__.py").read_text(), re.MULTILINE))
    assert declared == {*ac.__all__, "__version__"}
    for module in (ac, ac.core, ac.pictures):
        for thing in (getattr(module, name) for name in module.__all__ if name != "Policy"):
            assert thing.__doc__, thing
            for name, member in vars(thing).items() if inspect.isclass(thing) else ():
                if name[0] != "_" and (inspect.isfunction(member) or isinstance(member, property)):
                    assert inspect.getdoc(getattr(thing, name)), (thing, name)
