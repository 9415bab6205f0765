"""Imports point one way, those inside functions included."""

import ast
import graphlib
import subprocess
import sys
from importlib.util import resolve_name
from pathlib import Path

import gpugbdt

# From the bottom up, as in docs/architecture.md. A package imports only from itself and from lower layers.
LAYERS = [
    {"_version", "docstrings", "extras"},
    {"formulas"},
    {"collective", "losses"},
    {"model"},
    {"backends"},
    {"data"},
    {"training"},
    {"tuning"},
    {"distributed", "explain", "interop"},
    {"plot"},
    {"estimators"},
    {""},
    {"__main__"},
]
ROOT = Path(gpugbdt.__file__).parent
MODULES = {
    ".".join(path.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in ROOT.rglob("*.py")
}


def statements(node):
    """All that can run: an import for a type checker cannot."""
    for child in ast.iter_child_nodes(node):
        if not (isinstance(child, ast.If) and getattr(child.test, "id", None) == "TYPE_CHECKING"):
            yield child
            yield from statements(child)


def imported_by(module):
    path, found = MODULES[module], set()
    package = module if path.name == "__init__.py" else module.rpartition(".")[0]
    for node in statements(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            found.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), package)
            found.update(name if (name := f"{base}.{a.name}") in MODULES else base for a in node.names)
    return found & set(MODULES)


def package_of(module):
    return f"{module}.".split(".")[1]


def test_packages_import_only_from_lower_layers():
    layer = {name: number for number, names in enumerate(LAYERS) for name in names}
    pairs = [(module, other) for module in MODULES for other in imported_by(module)]
    assert len(pairs) > len(MODULES)
    across = [(a, b) for a, b in pairs if package_of(a) != package_of(b)]
    assert [(a, b) for a, b in across if layer[package_of(a)] <= layer[package_of(b)]] == []


def test_no_modules_above_the_backends_import_each_other():
    upper = {module for module in MODULES if package_of(module) not in ("backends", "formulas")}
    order = graphlib.TopologicalSorter({module: imported_by(module) & upper for module in upper})
    assert set(order.static_order()) == upper  # which raises if there is a cycle


# The automatic fit, from the bottom up. Planning cannot reach the code that carries a plan out.
TUNING = [
    {"training_set", "candidates", "folds", "blending", "recipe"},
    {"boosting", "holdout", "evidence"},
    {"derived", "targets"},
    {"plan"},
    {"cross_validation"},
    {"search"},
    {"automatic"},
    {"calibrated"},
]


def test_the_automatic_fit_decides_before_it_does():
    layer = {name: number for number, names in enumerate(TUNING) for name in names}
    part = {module: module.split(".")[2] for module in MODULES if module.startswith("gpugbdt.tuning.")}
    pairs = {(part[a], part[b]) for a in part for b in imported_by(a) if b in part and part[a] != part[b]}
    assert ("search", "plan") in pairs
    assert [(a, b) for a, b in pairs if layer[a] <= layer[b]] == []


def test_extras_are_imported_on_use():
    code = "import sys, gpugbdt; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT.parent, text=True).split()
    assert not {"cupy", "dask", "matplotlib", "numba", "onnx", "polars", "treelite"} & set(loaded)
    assert "sklearn.isotonic" not in loaded
