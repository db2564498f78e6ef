"""Rules about the source as a whole. The import rules are in pyproject.toml."""

import ast
import inspect
import runpy
import tomllib
from collections import defaultdict
from functools import cache
from pathlib import Path

import pytest

import thaw
from thaw.engines.executor import PACKAGES
from thaw_core.stages.task import Task

ROOT = Path(__file__).parents[2]
FOLDERS = {
    "thaw": ROOT / "libs/thaw",
    "thaw_core": ROOT / "libs/thaw_core",
    "thaw_jobs": ROOT / "jobs/thaw_jobs",
    "thaw_workers": ROOT / "ray_workers/thaw_workers",
}


@cache
def modules():
    paths = [path for folder in FOLDERS.values() for path in folder.rglob("*.py")]
    return {path: ast.parse(path.read_text()) for path in paths}


def implementation_path(spec):
    return FOLDERS[PACKAGES[spec.engine]] / "stages" / f"{spec.module or spec.stage}.py"


@pytest.mark.parametrize("spec", Task.kinds.values(), ids=Task.kinds)
def test_a_spec_has_an_implementation_whose_run_takes_it(spec):
    name = spec.__name__
    expected = {
        "spark": ["SparkSession", name],
        "ray": [f"list[{name}]"],
        "none": [name, "Workspace"],
    }
    body = modules()[implementation_path(spec)].body
    (run,) = (node for node in body if isinstance(node, ast.FunctionDef) and node.name == "run")
    assert [ast.unparse(each.annotation) for each in run.args.args] == expected[spec.engine]


def test_no_public_class_name_is_defined_twice():
    """Nested classes, such as each spec's `Params`, are named through their outer class."""
    places = defaultdict(list)
    for path, module in modules().items():
        for node in module.body:
            if isinstance(node, ast.ClassDef) and not node.name.startswith("_"):
                places[node.name].append(str(path.relative_to(ROOT)))
    assert {name: paths for name, paths in places.items() if len(paths) > 1} == {}


def test_thaw_core_has_at_most_five_loose_modules():
    loose = [path.name for path in FOLDERS["thaw_core"].glob("*.py") if path.stem != "__init__"]
    assert len(loose) <= 5, loose


def reads_params_by_string(node):
    match node:
        case (
            ast.Subscript(owner, ast.Constant(str()))
            | ast.Call(ast.Attribute(owner, "get" | "pop"), [ast.Constant(str()), *_])
            | ast.Call(ast.Name("getattr"), [owner, *_])
        ):
            return ast.unparse(owner).rpartition(".")[2] == "params"
    return False


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ('task.params["k"]', True),
        ('params.get("k", 1)', True),
        ("getattr(self.task.params, name)", True),
        ("task.params.k", False),
    ],
)
def test_a_read_by_string_is_recognised(code, expected):
    assert reads_params_by_string(ast.parse(code, mode="eval").body) == expected


def test_no_params_are_read_by_string():
    found = [
        f"{path.relative_to(ROOT)}:{node.lineno}"
        for path, module in modules().items()
        for node in ast.walk(module)
        if reads_params_by_string(node)
    ]
    assert found == []


@pytest.mark.parametrize("name", [name for name in thaw.__all__ if name.islower()])
def test_an_api_function_documents_each_argument_and_its_result(name):
    function = getattr(thaw, name)
    docstring, signature = inspect.getdoc(function), inspect.signature(function)
    assert [each for each in signature.parameters if f"\n    {each}: " not in docstring] == []
    assert ("\nReturns:\n" in docstring) == (signature.return_annotation is not None)


def test_the_generated_docs_are_up_to_date():
    for path, content in runpy.run_path(str(ROOT / "docs/generate.py"))["pages"]().items():
        assert path.read_text() == content, f"{path.name} is out of date: run `make docs`."


def test_the_install_for_serving_is_this_version_with_some_of_its_dependencies():
    full, serving = (
        tomllib.loads((ROOT / folder / "pyproject.toml").read_text())["project"]
        for folder in ("", "libs")
    )
    assert serving["version"] == full["version"]
    assert set(serving["dependencies"]) < set(full["dependencies"])
