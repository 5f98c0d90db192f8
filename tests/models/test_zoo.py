"""A change of import is enough: the models in zoo.py give PyTorch's outputs and gradients."""

import re
from pathlib import Path

import numpy as np
import pytest

from support.reference import sample
from support.twins import assert_agree

pytestmark = pytest.mark.slow

TOKENS = np.array([[3, 1, 4, 1, 5], [9, 2, 6, 0, 0]])
INPUTS = {
    "MaskedGPT": TOKENS,
    "RotaryExperts": sample((2, 5, 16)),
    "Encoder": TOKENS,
    "ViT": sample((2, 3, 4, 8)),
    "UNet": sample((2, 3, 5, 7)),
    "InvertedResidual": sample((2, 3, 4, 4)),
    "HandWrittenLSTM": sample((2, 3, 16)),
}


def zoo(library):
    path, names = Path(__file__).with_name("zoo.py"), {"torch": library}
    source = re.sub(r"(?m)^import torch", f"import {library.__name__}", path.read_text())
    exec(compile(source, path, "exec"), names)
    return names


@pytest.mark.cpu_only
@pytest.mark.filterwarnings("ignore:enable_nested_tensor")
@pytest.mark.parametrize("name", INPUTS)
def test_a_model_matches_pytorch(torch, name):
    assert_agree(torch, lambda library: zoo(library)[name](), INPUTS[name])
