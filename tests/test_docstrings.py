"""`help()` is enough: every public name has a numpydoc docstring that matches its signature."""

import inspect
import pydoc
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gpugbdt
from gpugbdt.docstrings import (
    attributes_of,
    distributions,
    documented,
    glossary,
    parameters_of,
    porting,
    survival,
)
from tests import reference

MEMBERS = {f"{n}.{k}": m for n, kind in reference.CLASSES.items() for k, m in reference.members(kind).items()}
PUBLIC = reference.CLASSES | MEMBERS | reference.FUNCTIONS | reference.PLOTS | reference.FORMULAS
CALLABLE = {name: value for name, value in PUBLIC.items() if callable(value)}
INTERNAL = {
    "background_",
    "validation_",
    "spread_factor_",
    "spread_forest_",
    "votes_",
}  # named so that a model file holds them


def sections(owner):
    """By title, each entry's first line and its description."""
    _, *parts = re.split(r"\n\n(\w+)\n-+\n", inspect.getdoc(owner))
    return {
        title: re.findall(r"^(\S.*)((?:\n    .+)*)", body, re.MULTILINE)
        for title, body in zip(parts[::2], parts[1::2], strict=True)
    }


@pytest.mark.parametrize("name", PUBLIC)
def test_there_is_a_summary(name):
    assert (PUBLIC[name].__doc__ or "").split("\n\n")[0].endswith(".")


@pytest.mark.parametrize("name", CALLABLE)
def test_parameters_and_result_match_the_signature(name):
    owner = CALLABLE[name]
    found = sections(owner)
    expected = [p for p in inspect.signature(owner).parameters.values() if p.name != "self"]
    for parameter, (line, _) in zip(expected, found.get("Parameters", []), strict=True):
        listed, default = re.fullmatch(r"(\w+) : .+?(?:, default=(.+))?", line).groups()
        assert listed == parameter.name
        assert (parameter.empty if default is None else eval(default)) == parameter.default
    assert isinstance(owner, type) or len(found["Returns"]) == 1
    assert all(text.endswith(".") for entries in found.values() for _, text in entries)
    assert "](" not in owner.__doc__
    assert inspect.getdoc(owner).splitlines()[-1].strip() in pydoc.render_doc(owner)


@pytest.mark.parametrize("name", reference.ESTIMATORS)
def test_the_attributes_are_those_that_a_fit_sets(name):
    X, y = pd.DataFrame({"a": np.arange(40.0)}), np.arange(40) % 2
    settings = {"loss": "quantile", "quantile": [0.2, 0.8]} if name == "GBDTRegressor" else {}
    settings |= {"oob_score": True, "n_estimators": 30} if name.startswith("RandomForest") else {}
    model = reference.ESTIMATORS[name](**{"n_estimators": 1, "device": "portable"} | settings)
    y = {"event": y, "time": X.a + 1} if name == "GBDTSurvival" else y
    model.fit(X, y, **{"qid": np.arange(40) // 10} if name == "GBDTRanker" else {})
    fitted = {n for n in dir(model) if re.fullmatch(r"[a-z]\w*_", n) and hasattr(model, n)}
    assert {line.split()[0] for line, _ in sections(type(model))["Attributes"]} == fitted - INTERNAL


def test_every_entry_of_the_glossary_is_used():
    used = [e for owner in CALLABLE.values() for e in parameters_of(owner)]
    used += [e for kind in reference.ESTIMATORS.values() for e in attributes_of(kind)]
    for text in (
        text for part in (distributions, glossary, porting, survival) for text in part.GLOSSARY.values()
    ):
        for entry in re.split(r"\n(?=\S)", text.strip()):
            assert entry in {f"{e.name} : {e.type}{e.text}" for e in used}


def test_the_pages_that_docstrings_name_exist():
    named = {page for owner in PUBLIC.values() for page in re.findall(r"docs/[\w-]+\.md", owner.__doc__)}
    assert named and all((Path(__file__).parents[1] / page).exists() for page in named)


def test_a_parameter_without_a_description_is_refused():
    def function(undescribed):
        """A summary."""

    with pytest.raises(KeyError, match="undescribed"):
        documented("None", "Nothing.")(function)


def test_python_without_docstrings():
    code = (
        "import gpugbdt as g; m = g.GBDTRegressor(n_estimators=1, device='portable').fit([[0], [1]], [0, 1])"
    )
    code += "; print(m.fit.__doc__, m.n_features_in_)"
    root = Path(gpugbdt.__file__).parents[1]
    assert subprocess.check_output([sys.executable, "-OO", "-c", code], cwd=root, text=True) == "None 1\n"


@pytest.mark.parametrize("page", reference.PAGES, ids=lambda page: page.name)
def test_the_generated_tables_are_current(page):
    assert page.read_text("utf-8") == reference.rewritten(page), "Run: python -m tests.reference"


def test_the_reference_has_every_public_name():
    text = "".join(page.read_text("utf-8") for page in reference.PAGES)
    names = {name.rpartition(".")[2] for name in [*PUBLIC, *gpugbdt.__all__]}
    assert sorted(name for name in names if not re.search(rf"[`.]{name}\b", text)) == []


def test_every_table_is_on_a_page():
    text = "".join(page.read_text("utf-8") for page in reference.PAGES)
    assert set(re.findall("<!-- generated: (.+) -->", text)) == set(reference.tables())
