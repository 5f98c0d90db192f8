import gc
import importlib
import os
import signal
from contextlib import nullcontext

import pytest
from codegen.guards import guarded

import aakaar
import emulator
from aakaar.codegen.cpu.target import NAMED
from aakaar.compiler import settings
from aakaar.engine.pending import count_dropped_products
from aakaar.runtime.cuda import nvrtc
from support import reference

# These folders' tests make every tensor through support.reference, and so run on each device.
ON_EVERY_DEVICE = ("frontend", "language", "models", "nn", "optim", "replay", "semantics")
ON_EVERY_DEVICE += ("func",)


def pytest_addoption(parser):
    parser.addoption(
        "--update", action="store_true", help="rewrite docs/tour.md and docs/reference.md"
    )
    parser.addoption(
        "--emulate",
        action="store_true",
        help="run the gpu tests on an emulated CUDA driver, in both warp orders",
    )
    parser.addoption(
        "--op-by-op", action="store_true", help="run every graph from plans of one op each"
    )
    parser.addoption(
        "--guard", choices=NAMED, help="run CPU kernels for this target, between guard pages"
    )
    parser.addoption(
        "--pretrained",
        action="append",
        default=[],
        choices=["distilgpt2", "resnet18", "minilm", "smollm2", "all"],
        help="download this model and run its tests; may be repeated",
    )


def pytest_configure(config):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores it
    if config.getoption("emulate"):
        if missing := emulator.missing_requirement():
            raise pytest.UsageError(f"--emulate: {missing}")
        emulator.install(config.cache.mkdir("emulator"))


def pytest_generate_tests(metafunc):
    """Give `device` its values, the GPU's under the gpu marker."""
    item = metafunc.definition
    orders = ("forward", "reverse") if metafunc.config.getoption("emulate") else ("",)
    gpus = [pytest.param(("cuda", order), id=f"cuda{order and '-'}{order}") for order in orders]
    is_everywhere = item.path.parent.name in ON_EVERY_DEVICE or item.get_closest_marker(
        "each_device"
    )
    if item.get_closest_marker("gpu"):
        metafunc.parametrize("device", gpus, indirect=True)
    elif is_everywhere and not item.get_closest_marker("cpu_only"):
        marked = [pytest.param(*gpu.values, id=gpu.id, marks=pytest.mark.gpu) for gpu in gpus]
        metafunc.parametrize(
            "device", [pytest.param(("cpu", ""), id="cpu"), *marked], indirect=True
        )


def pytest_collection_modifyitems(items):
    """A mark on one `pytest.param` cannot be seen until the devices have been given out."""
    items[:] = [x for x in items if not all(map(x.get_closest_marker, ("gpu", "cpu_only")))]


def _with_less_optimization(architecture, usual=nvrtc.options):
    """NVRTC must still accept each kernel, but the emulator never runs the machine code."""
    return usual(architecture) + ["--Ofast-compile=mid"] * (nvrtc.version() >= (13, 0))


@pytest.fixture(autouse=True)
def device(request, monkeypatch):
    """The device under test, which is also where support.reference puts tensors."""
    name, order = getattr(request, "param", ("cpu", ""))
    monkeypatch.setattr(reference, "DEVICE", name)
    monkeypatch.setattr(aakaar.backends.cudnn, "allow_tf32", False)  # references are finer
    count_dropped_products()  # or synchronize would warn of another test's
    if order:
        monkeypatch.setenv("AAKAAR_EMULATOR_ORDER", order)
        monkeypatch.setattr(nvrtc, "options", _with_less_optimization)
    elif name == "cuda" and not aakaar.cuda.is_available():
        pytest.skip("needs an NVIDIA GPU and the cuda extra, or --emulate")
    yield name
    if order:
        assert emulator.clear_fault() == 0, "a kernel faulted"


@pytest.fixture(scope="session", autouse=True)
def _private_cache_and_verifiers(tmp_path_factory, pytestconfig):
    this_run = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:  # workers share it, so that a kernel compiles once
        this_run = this_run.parent
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AAKAAR_CACHE_DIR", str(this_run / "kernels"))
        patch.delenv("AAKAAR_DEBUG", raising=False)
        options = settings.Options(verify=True, op_by_op=pytestconfig.getoption("op_by_op") or None)
        patch.setattr(type(settings.current), "options", options)
        yield


@pytest.fixture(scope="session", autouse=True)
def _guard_pages(request):
    target = request.config.getoption("guard")
    with guarded(target) if target else nullcontext():
        yield


@pytest.fixture(scope="module", autouse=True)
def _quick_collections():
    """Spare each full collection the libraries, tests and plans that earlier files have loaded."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def torch():
    """PyTorch, as a reference. CI must have it; elsewhere the tests that need it are skipped."""
    if os.environ.get("CI"):
        module = importlib.import_module("torch")
    else:
        module = pytest.importorskip("torch", reason="needs PyTorch: pip install torch==2.13.0")
    module.set_num_threads(1)
    return module


@pytest.fixture
def interpreted():
    """`with interpreted():` realizes on the NumPy interpreter."""
    return lambda: settings.overridden(interpret=True)
