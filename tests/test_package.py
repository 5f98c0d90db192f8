"""What the package exports, ships and loads."""

import ast
import importlib
import pkgutil
import re
import tomllib
from importlib import resources
from pathlib import Path
from types import ModuleType

import numpy as np
import pytest
from engine.harness import counted, given, run_python, start_cold

import aakaar
from support.reference import assert_close, read, softmax

PACKAGES = ["aakaar", "aakaar.nn", "aakaar.optim"]
NAMESPACES = ["autograd", "cuda", "distributed", "linalg", "func", "language", "nn"]
NAMESPACES += ["nn.functional", "nn.init", "nn.parallel", "nn.utils", "nn.utils.rnn", "optim"]
NAMESPACES += [
    "accelerator",
    "backends",
    "distributions",
    "optim.lr_scheduler",
    "utils",
    "utils.data",
    "utils.dlpack",
]


@pytest.mark.parametrize("name", PACKAGES)
def test_all_lists_each_public_name_once(name):
    package = importlib.import_module(name)
    public = {
        name
        for name, value in vars(package).items()
        if not name.startswith("_") and not isinstance(value, ModuleType)
    }
    assert public <= set(package.__all__) <= set(vars(package))
    assert len(package.__all__) == len(set(package.__all__))


@pytest.mark.parametrize("name", PACKAGES)
def test_no_module_shares_its_name_with_a_public_function(name):
    package = importlib.import_module(name)
    modules = {module.name for module in pkgutil.iter_modules(package.__path__)}
    for shared in modules & set(package.__all__):
        assert isinstance(getattr(package, shared), ModuleType), shared


def test_completion_offers_deferred_names_and_no_internals():
    names = set(dir(aakaar))
    assert {"tensor", "nn", "vmap", "autograd"} <= names
    assert not names & {"engine", "frontend", "ir", "passes", "codegen", "runtime"}


@pytest.mark.parametrize("name", NAMESPACES)
def test_completion_offers_no_helper_module_or_import(name):
    namespace = importlib.import_module(f"aakaar.{name}")
    offered = {name: getattr(namespace, name) for name in dir(namespace) if name[0] != "_"}
    modules = {x.__name__ for x in offered.values() if isinstance(x, ModuleType)}
    assert modules <= {f"aakaar.{name}" for name in NAMESPACES}
    assert offered and not offered.keys() & {"annotations", "Tensor", "DType", "Any"}


def test_the_wheel_takes_the_files_that_are_not_python():
    root = Path(__file__).parents[1]
    project = tomllib.loads((root / "pyproject.toml").read_text())
    # Left unconfigured, Hatchling ships every file of the package that git does not ignore.
    assert project["build-system"]["build-backend"] == "hatchling.build"
    assert "build" not in project["tool"]["hatch"]
    ignored = (root / ".gitignore").read_text().split()
    for name in ("py.typed", "runtime/cpu/runner.ll", "inspection/assets/page.html"):
        assert (resources.files("aakaar") / name).is_file()
        assert not any(Path("src/aakaar", name).match(pattern) for pattern in ignored)


def test_a_program_on_the_cpu_loads_nothing_that_it_does_not_need():
    script = "import sys, aakaar; aakaar.ones(3).exp().tolist(); print(*sys.modules)"
    loaded = run_python(script).stdout.split()
    unwanted = (
        *("torch", "jax", "cuda", "nvidia", "cupy", "mpi4py", "aakaar.distributed"),
        *("aakaar.bench", "aakaar.codegen.cuda", "aakaar.runtime.cuda", "aakaar.ir.interpreter"),
        *("aakaar.autograd", "aakaar.func", "aakaar.ir.routine", "aakaar.language.launch"),
        *("dataclasses", "aakaar.codegen.attention"),
    )
    assert "aakaar" in loaded
    assert [name for name in loaded if name.startswith(unwanted)] == []


@pytest.mark.parametrize("before", ["pass", "gc.disable()", "gc.freeze()"])
def test_importing_leaves_the_collector_as_it_was(before):
    state = "print(gc.isenabled(), gc.get_freeze_count() > 0)"
    first, second = run_python(
        f"import gc; {before}; {state}; import aakaar; {state}"
    ).stdout.splitlines()
    assert first == second


def test_numpy_computes_nothing(monkeypatch):
    x, weight = given(21, 19), given(19, 23, seed=1)

    def program():
        return read((x @ weight + 1).tanh().softmax(1))

    def refuse(*arguments, **options):
        raise AssertionError("NumPy was asked to compute")

    start_cold()
    with monkeypatch.context() as patch:
        ufuncs = [name for name, value in vars(np).items() if isinstance(value, np.ufunc)]
        for name in [*ufuncs, "dot", "einsum", "tensordot", "sum", "max", "mean", "where"]:
            patch.setattr(np, name, refuse)
        with counted() as work:
            result = program()
    assert work.kernels_run == 2
    assert_close(aakaar.tensor(result), softmax(np.tanh(read(x) @ read(weight) + 1)), rtol=1e-4)


SOURCES = {path: path.read_text() for path in Path(aakaar.__file__).parent.rglob("*.py")}


def test_one_module_takes_reference_counts_and_never_of_a_variable():
    """Python 3.14 passes a local without counting it, so the result would depend on the version."""
    [source] = (x for x in SOURCES.values() if "getrefcount" in x)
    calls = (x for x in ast.walk(ast.parse(source)) if isinstance(x, ast.Call))
    counted = [x.args[0] for x in calls if ast.unparse(x.func) == "sys.getrefcount"]
    assert counted and not any(isinstance(argument, ast.Name) for argument in counted)


def test_one_module_builds_pending_nodes():
    builders = [name for name, source in SOURCES.items() if re.search(r"\bPending(\(|\._)", source)]
    assert [path.name for path in builders] == ["pending.py"]
