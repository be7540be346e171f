"""Imports run one way and form no cycle, even inside functions or under TYPE_CHECKING."""

import ast
from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

import quadpca

PACKAGE = Path(quadpca.__file__).parent
LAYERS = """_data _format _simd _linalg _interface _estimator files gaussian quadratic imputation
monitor codec index report integrations plots _load __init__ cli __main__""".split()  # noqa: SIM905


def name_of(path):
    return ".".join(path.relative_to(PACKAGE).with_suffix("").parts)


MODULES = {name_of(path): path for path in PACKAGE.rglob("*.py")}


def imported_by(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        else:
            continue
        for name in names:
            package, *parts = name.split(".")
            if package == "quadpca":
                guesses = parts, parts[:-1], [*parts, "__init__"], [*parts[:-1], "__init__"]
                yield next(module for module in map(".".join, guesses) if module in MODULES)


IMPORTS = {name: set(imported_by(path)) for name, path in MODULES.items()}


def test_each_folder_imports_only_from_those_before_it():
    def layer(module):
        return LAYERS.index(module.split(".")[0])

    pairs = [(module, used) for module, uses in IMPORTS.items() for used in uses]
    assert len(pairs) > len(MODULES)
    assert [(module, used) for module, used in pairs if layer(used) > layer(module)] == []


def test_no_two_classes_share_a_name():
    trees = (ast.parse(path.read_text(encoding="utf-8")) for path in MODULES.values())
    classes = (node for tree in trees for node in tree.body if isinstance(node, ast.ClassDef))
    counts = Counter(node.name.lstrip("_") for node in classes)
    assert [name for name, count in counts.items() if count > 1] == []


def test_there_is_no_cycle():
    assert set(TopologicalSorter(IMPORTS).static_order()) == set(MODULES)
