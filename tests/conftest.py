import importlib
import os

import pytest

from aakaar.engine import settings


@pytest.fixture(scope="session", autouse=True)
def _private_cache_and_verifiers(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AAKAAR_CACHE_DIR", str(tmp_path_factory.mktemp("kernels")))
        patch.delenv("AAKAAR_DEBUG", raising=False)
        patch.setattr(type(settings.current), "options", settings.Options(verify=True))
        yield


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
