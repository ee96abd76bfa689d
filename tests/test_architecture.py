"""The folders import one way, no modules form a cycle, and everything public is documented."""

import ast
import graphlib
import inspect

import pytest
from helpers import ROOT

import jaxols

FROM_THE_TOP = [
    *("__main__", "cli", "theory", "api", "results", "cubes", "tables", "formulas", "files", "scans", "estimators"),
    *("arrays", "pipeline", "layouts", "inference", "solver", "distributions", "runtime", "messages"),
]


def modules():
    paths = sorted((ROOT / "jaxols").rglob("*.py"))
    return {".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path for path in paths}


def imports():
    """The package's modules that each one imports, at its top or inside a function."""
    known, found = modules(), {}
    for name, path in known.items():
        found[name] = set()
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom):
                for alias in node.names:
                    submodule = f"{node.module}.{alias.name}"
                    found[name] |= {submodule if submodule in known else node.module} & set(known)
    del found["jaxols"]  # its names load on first use
    return {name: others - {"jaxols"} for name, others in found.items()}


def test_folders_import_only_from_those_below():
    def depth(module):
        return FROM_THE_TOP.index(module.split(".")[1])

    assert [(name, other) for name, others in imports().items() for other in others if depth(other) < depth(name)] == []


def test_no_modules_import_each_other():
    graph = imports()
    assert set(graphlib.TopologicalSorter(graph).static_order()) == set(graph)


@pytest.mark.parametrize("name", jaxols.__all__)
def test_everything_public_has_a_docstring(name):
    item = getattr(jaxols, name)
    assert inspect.getdoc(item)
    if inspect.isfunction(item):
        assert ">>>" in item.__doc__ and "Returns" in item.__doc__
    if inspect.isclass(item) and name != "Status":
        members = {key: inspect.getattr_static(item, key) for key in dir(item) if not key.startswith("_")}
        described = " ".join(filter(None, (base.__doc__ for base in item.__mro__)))
        is_data = {key for key, member in members.items() if not (callable(member) or hasattr(member, "__get__"))}
        lacking = [key for key in members.keys() - is_data if not inspect.getdoc(getattr(item, key))]
        assert sorted(lacking + [key for key in is_data if key not in described]) == []
