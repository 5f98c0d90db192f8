"""The tensors that the rows name. Each is drawn once in NumPy, and copied into both libraries."""

import functools
import zlib
from typing import NamedTuple

import numpy as np


class Size(NamedTuple):
    """A matrix has `R` rows and `C` columns. A batch has `B` examples, of side `S`."""

    R: int
    C: int
    B: int
    S: int


SMALL = Size(20, 24, 2, 8)
ALSO_SMALL = Size(28, 36, 3, 10)
LARGE = Size(1000, 1024, 8, 64)
# No two extents are ever equal, and none returns.
CHANGING = [Size(700 + 26 * n, 1020 - 18 * n, 5 + n, 64 - 3 * n) for n in range(9)]


def noise(rng, *shape):
    return rng.standard_normal(shape, dtype=np.float32)


def shares(rng, *shape):
    return rng.random(shape, dtype=np.float32) * 0.9 + 0.05


DRAWS = {
    "x y z": lambda rng, n: noise(rng, n.R, n.C),
    "p q": lambda rng, n: shares(rng, n.R, n.C),
    "u": lambda rng, n: noise(rng, n.R),
    "v": lambda rng, n: noise(rng, n.C),
    "flat": lambda rng, n: noise(rng, n.R * n.C),
    "tall": lambda rng, n: noise(rng, n.C, 128),
    "points points2": lambda rng, n: noise(rng, n.R * n.C // 4, 3),
    "cube": lambda rng, n: noise(rng, n.R // 4, 20, n.C // 4),
    "peaked": lambda rng, n: noise(rng, n.R, n.C) * 30,  # many of its exponentials are subnormal
    "x64 y64": lambda rng, n: noise(rng, n.R, n.C).astype(np.float64),
    "p64": lambda rng, n: shares(rng, n.R, n.C).astype(np.float64),
    "x16 y16 xbf ybf": lambda rng, n: noise(rng, n.R, n.C),
    "i j": lambda rng, n: rng.integers(1, 60, (n.R, n.C)),
    "i32 j32": lambda rng, n: rng.integers(1, 60, (n.R, n.C), np.int32),
    "i8 j8": lambda rng, n: rng.integers(1, 256, (n.R, n.C), np.uint8),
    "a b": lambda rng, n: rng.random((n.R, n.C)) < 0.5,
    "keep": lambda rng, n: rng.random(n.R) < 0.5,
    "rows": lambda rng, n: rng.integers(0, n.R, n.R),
    "order": lambda rng, n: rng.permutation(n.R),
    "columns": lambda rng, n: rng.integers(0, n.C, n.C),
    "labels": lambda rng, n: rng.integers(0, n.C, n.R),
    "across": lambda rng, n: rng.random((n.R, n.C)).argsort(1),
    "down": lambda rng, n: rng.integers(0, n.R, (n.R, n.C)),
    "nodes": lambda rng, n: rng.integers(0, n.R, n.R * n.C // 4),
    "anywhere": lambda rng, n: rng.integers(0, n.R * n.C, n.R * n.C),
    "words": lambda rng, n: rng.integers(0, 5000, (n.B, 4 * n.S)),
    "classes": lambda rng, n: rng.integers(0, 32, (n.B, n.S, n.S)),
    "signal": lambda rng, n: noise(rng, n.B, 32, n.S * 32),
    "image image2": lambda rng, n: noise(rng, n.B, 32, n.S, n.S),
    "photo": lambda rng, n: noise(rng, n.B, 3, 3 * n.S, 3 * n.S),
    "pixels": lambda rng, n: rng.integers(0, 256, (n.B, 3 * n.S, 3 * n.S, 3), np.uint8),
    "volume": lambda rng, n: noise(rng, n.B, 16, 8, n.S // 2, n.S // 2),
    "tokens memory": lambda rng, n: noise(rng, n.B, n.S, 128),
    "state": lambda rng, n: noise(rng, n.R, 128),
    "query key value": lambda rng, n: noise(rng, n.B, 4, 2 * n.S, 48),
}
DRAWS = {name: draw for names, draw in DRAWS.items() for name in names.split()}
HALVES = {"x16": "float16", "y16": "float16", "xbf": "bfloat16", "ybf": "bfloat16"}


def _generator(*key):
    return np.random.default_rng(zlib.crc32(repr(key).encode()))


@functools.lru_cache(maxsize=128)
def array(name, size):
    return DRAWS[name](_generator(name), size)


def tensor(library, name, size):
    made = library.tensor(array(name, size))
    return made.to(getattr(library, HALVES[name])) if name in HALVES else made


def weights(shape, key=""):
    """Scaled so that a product with them keeps the size of its other factor."""
    return noise(_generator(key, shape), *shape) / np.float32(np.sqrt(np.prod(shape[1:])))


class Parameters:
    """What a row learns, made at its first use and alike in both libraries.

    `w(8, 3)` is a weight of that shape, and `nn.LSTM(8, 3)` a layer.
    """

    def __init__(self, library, requires_grad):
        self._library, self._requires_grad, self._made = library, requires_grad, {}
        self.leaves = []

    def __call__(self, *shape):
        if shape not in self._made:
            self._made[shape] = self._library.tensor(weights(shape))
            self.leaves.append(self._made[shape].requires_grad_(self._requires_grad))
        return self._made[shape]

    def __getattr__(self, name):
        @functools.cache
        def layer(*arguments, **options):
            made = getattr(self._library.nn, name)(*arguments, **options)
            for key, parameter in made.named_parameters():
                with self._library.no_grad():
                    parameter.copy_(self._library.tensor(weights(tuple(parameter.shape), key)))
                self.leaves.append(parameter.requires_grad_(self._requires_grad))
            return made

        setattr(self, name, layer)
        return layer
