"""Many kernels that differ only in their sizes share their code, and keep their bits."""

import numpy as np
import pytest
from engine.harness import assert_same_bits, bits, counted, given, start_cold

import aakaar
from aakaar import ir
from aakaar.compiler import compile, linking, settings
from aakaar.ir.dtypes import float32
from aakaar.passes import families
from support.reference import assert_equal, read

LENGTHS = [2, 9, 16, 17, 33, 64, 100, 1025, 1500, 4097, 11, 5]


@pytest.fixture
def lowered(monkeypatch):
    """Each kernel that is lowered from now on."""
    found, compile_kernel = [], linking.compile_kernel

    def spy(kernel, *rest):
        found.append(kernel)
        return compile_kernel(kernel, *rest)

    start_cold()
    linking.forget_kernels()
    monkeypatch.setattr(linking, "compile_kernel", spy)
    return found


def fused(function, *arguments):
    with settings.overridden(op_by_op=False):
        aakaar.realize(*(results := function(*arguments)))
    return results


def test_maps_and_reductions_of_many_shapes_keep_their_bits(lowered, monkeypatch):
    def program(tensors):
        return [x.exp() for x in tensors] + [(x * x).sum(1) for x in tensors]

    tensors = [given(3 + n % 2 * 4, 8 + length, seed=n) for n, length in enumerate(LENGTHS)]
    found = list(map(bits, fused(program, tensors)))
    assert len(lowered) <= 4
    monkeypatch.setattr(families, "FEW", len(tensors))
    start_cold()
    for ours, own in zip(found, fused(program, tensors), strict=True):
        assert_same_bits(ours, bits(own))


@pytest.mark.parametrize("axis", [0, 1])
def test_ragged_pieces_and_their_gradients_share_kernels(lowered, axis):
    def program(pieces):
        whole = aakaar.cat([x * 2 for x in pieces], axis)
        return whole, *aakaar.autograd.grad((whole * whole).sum(), pieces)

    pieces = [given(*(n, 3)[:: 1 - 2 * axis], seed=n).requires_grad_() for n in range(9, 39)]
    whole, *grads = fused(program, pieces)
    assert_equal(whole, np.concatenate([2 * read(x) for x in pieces], axis))
    for grad, piece in zip(grads, pieces, strict=True):
        assert_equal(grad, 8 * read(piece))
    assert len(lowered) <= 4


@pytest.mark.each_device
def test_kernels_over_many_size_symbols_share_their_code(device, lowered):
    sizes = [ir.symbol(f"length{n}", 40 + n) for n in range(len(LENGTHS))]
    function = ir.Function.trace(lambda *xs: [x * x for x in xs], [(float32, (n,)) for n in sizes])
    arrays = [np.arange(n, dtype=np.float32) for n in LENGTHS]
    with counted() as growth:
        results = compile(function, device)(*arrays)
    assert (len(lowered), growth.kernels_run) == (1, len(LENGTHS))
    for result, array in zip(results, arrays, strict=True):
        np.testing.assert_array_equal(result, array * array)
