"""Print the worst float32 error of each activation and formula, beside PyTorch's own.

    python tools/compare_formulas.py

The reference is PyTorch's float64. Half of the arguments are spread evenly over -20 to 20, and the
rest evenly in the exponent, from 2**-30 to 64 with either sign.
"""

import functools
import operator

import numpy as np
import torch

import aakaar

POINTS = 1 << 24
CHUNK = 1 << 16
ACTIVATIONS = "gelu gelu_tanh silu mish softplus logsigmoid elu selu hardswish hardsigmoid"
BINARY = "logaddexp xlogy"

# These add terms that may cancel, in both libraries, so their last place is that of the terms.
TERMS = {"gelu": lambda x: x / 2, "gelu_tanh": lambda x: x / 2, "logaddexp": np.maximum}


def function(library, name):
    if name == "gelu_tanh":
        return functools.partial(library.nn.functional.gelu, approximate="tanh")
    return operator.attrgetter(name if name in BINARY.split() else f"nn.functional.{name}")(library)


def sample(random):
    sizes = 2 ** random.uniform(-30, 6, CHUNK // 2) * random.choice([-1, 1], CHUNK // 2)
    return random.permutation(np.hstack([random.uniform(-20, 20, CHUNK // 2), sizes], dtype="f4"))


def worst_errors(name, points=POINTS):
    """Ours and PyTorch's, in ULP. A NaN that should or should not be there gives NaN."""
    random, worst = np.random.default_rng(0), np.zeros(2)
    for _ in range(points // CHUNK):
        operands = [sample(random) for _ in range(2 if name in BINARY.split() else 1)]
        exact = function(torch, name)(*(torch.tensor(x).double() for x in operands)).numpy()
        size = np.maximum(abs(exact), abs(TERMS[name](*operands)) if name in TERMS else 0)
        for column, library in enumerate((aakaar, torch)):
            got = function(library, name)(*map(library.tensor, operands)).numpy()
            errors = abs(got - exact) / np.spacing(size.astype(np.float32))
            errors[np.isnan(got) & np.isnan(exact)] = 0
            worst[column] = errors.max(initial=worst[column])
    return worst


if __name__ == "__main__":
    torch.set_num_threads(1)
    print("| function | aakaar, ULP | PyTorch, ULP |\n| --- | --- | --- |")
    for name in f"{ACTIVATIONS} {BINARY}".split():
        print("| `{}` | {:.1f} | {:.1f} |".format(name, *worst_errors(name)), flush=True)
