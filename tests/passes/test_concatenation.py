"""On a CPU, each piece of a concatenation is written once, and where it belongs."""

import pytest

import aakaar
from support.reference import assert_close, make, sample

pytestmark = pytest.mark.cpu_only

ARRAYS = sample((2, 8, 6, 5)), sample((8, 8, 3, 3), seed=1) / 8


def convolved(library, x, weight):
    return library.nn.functional.conv2d(x[:, -8:], weight, padding=1).relu()


def branches(library, x, weight):
    first = convolved(library, x, weight)
    second = library.nn.functional.conv2d(first, weight[:, :, :1, :1])
    return [library.cat([second, first], 1)]


def dense_block(library, x, weight):
    features = [convolved(library, x, weight)]
    for _ in range(4):
        features.append(convolved(library, library.cat(features, 1) * 2, weight))
    return [library.cat(features, 1)]


def nested(library, x, weight):
    x, results = convolved(library, x, weight), []
    for _ in range(3):
        x = library.cat([x, convolved(library, x, weight)], 1)
        results.append(x)
    return results


def forked(library, x, weight):
    a, b = x.exp(), x.sin()
    both = library.cat([a, b], 3)
    longer = library.cat([a, b, both.cos()], 3)
    return [library.cat([a, b, x], 3), library.cat([a, b], 2), longer[..., 5:15] + both]


def repeated(library, x, weight):
    y = x.flatten(1) @ x.flatten(1).T
    return [library.cat([y, y, y[:, :0], y.T], 1), library.cat([y, y + 1], 0)]


@pytest.mark.parametrize("program", [branches, dense_block, nested, forked, repeated])
def test_concatenations_match_pytorch(torch, program):
    found = program(aakaar, *map(make, ARRAYS))
    aakaar.realize(*found)
    for ours, theirs in zip(found, program(torch, *map(torch.tensor, ARRAYS)), strict=True):
        assert_close(ours, theirs.numpy(), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(("program", "pieces"), [(branches, 2), (dense_block, 5)])
def test_a_piece_is_written_once_by_the_convolution_that_makes_it(program, pieces):
    report = aakaar.explain(*program(aakaar, *map(make, ARRAYS)))
    writers = [kernel.ops for kernel in report.kernels if "piece" in kernel.ops]
    assert len(writers) == pieces
    assert all(ops[0] in ("direct", "matmul") for ops in writers)
    assert "copy " not in report.dump("plan")
