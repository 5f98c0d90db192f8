"""The examples, and the published models that they load."""

import importlib
import os
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


def required(name, hint):
    if os.environ.get("CI"):
        return importlib.import_module(name)
    return pytest.importorskip(name, reason=f"needs {name}: {hint}")


@pytest.fixture
def example(monkeypatch):
    """`example("digits")` is that module."""
    for name in ("huggingface_hub", "tokenizers", "sklearn", "PIL", "tqdm"):
        required(name, 'pip install ".[examples]"')
    monkeypatch.syspath_prepend(EXAMPLES)
    return importlib.import_module


@pytest.fixture
def transformers(torch):
    return required("transformers", "pip install transformers")


@pytest.fixture
def photo(example):
    """One of scikit-learn's two sample photos: a pagoda on a hill above a lake."""
    return Path(example("sklearn.datasets").__file__).parent / "images/china.jpg"


@pytest.fixture(autouse=True)
def _download_only_on_request(request):
    for marker in request.node.iter_markers("pretrained"):
        [name] = marker.args
        if not {name, "all"} & set(request.config.getoption("pretrained")):
            pytest.skip(f"downloads a model: pass --pretrained={name} or --pretrained=all")
