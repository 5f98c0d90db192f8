"""Whole programs whose sizes change from run to run agree with PyTorch, and reuse their plans."""

import collections

import numpy as np
import pytest
from engine import sized_programs
from engine.decoder import Decoder
from engine.harness import assert_same_bits, counted, start_cold, threads

import aakaar
from aakaar.engine import plans

pytestmark = pytest.mark.slow

SEEN = [(2, 30, 32), (3, 34, 39)]  # every size has now varied, apart from the others
UNSEEN = [(5, 2, 47), (2, 33, 33), (4, 17, 64), (3, 65, 35)]


def outcome(library, program, sizes, device="cpu"):
    """The result, and the gradient of each leaf."""
    generator, leaves = np.random.default_rng(0), []

    def drawn(shape):
        return library.tensor(generator.standard_normal(shape, np.float32), device=device)

    def leaf(*shape):
        leaves.append(drawn(shape).requires_grad_())
        return leaves[-1]

    result = program(library, leaf, *sizes)
    result.backward(drawn(tuple(result.shape)))
    tensors = [result.detach(), *(x.grad for x in leaves)]
    if library is aakaar:
        aakaar.realize(*tensors)
    return [x.cpu().numpy() for x in tensors]


def assert_agrees(torch, program, sizes, device):
    found = outcome(aakaar, program, sizes, device)
    for actual, expected in zip(found, outcome(torch, program, sizes), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-4 * np.abs(expected).max())
    return found


def check_reuse(torch, program, unseen, device):
    start_cold()
    for sizes in SEEN:
        outcome(aakaar, program, sizes, device)
    with counted() as work:
        results = [assert_agrees(torch, program, sizes, device) for sizes in unseen]
    assert (work.plans_built, work.kernels_compiled) == (0, 0)
    return results


@pytest.mark.parametrize("program", sized_programs.PROGRAMS)
def test_sizes_that_have_varied_need_no_new_plan_and_change_no_bit(torch, program):
    *_, symbolic = check_reuse(torch, program, UNSEEN, "cpu")
    start_cold()
    for actual, expected in zip(symbolic, outcome(aakaar, program, UNSEEN[-1]), strict=True):
        assert_same_bits(actual.view("u4"), expected.view("u4"))


@pytest.mark.gpu
def test_sizes_that_have_varied_need_no_new_plan_on_a_gpu(torch, device):
    check_reuse(torch, sized_programs.joined_and_shifted, UNSEEN[:2], device)


@pytest.mark.parametrize("stride", [1, 2])
def test_a_convolution_reads_lines_of_every_width(torch, stride):
    def convolution(library, leaf, height, width):
        x, weight = leaf(1, 5, height, width), leaf(8, 5, 3, 3)
        return library.nn.functional.conv2d(x, weight.detach(), None, stride, 1) + weight.sum()

    start_cold()
    with threads(3):
        for width in (601, *range(3, 36), 130, 513):  # the first is constant, and the rest symbolic
            assert_agrees(torch, convolution, (3 + width % 11, width), "cpu")


def test_groups_that_shrink_to_one_channel_give_the_bits_of_a_specialized_plan():
    def convolution(library, leaf, outputs):
        return library.nn.functional.conv2d(leaf(2, 8, 5, 6), leaf(outputs, 4, 3, 3), groups=2)

    start_cold()
    *_, symbolic = (outcome(aakaar, convolution, (outputs,)) for outputs in (4, 6, 2))
    start_cold()
    for actual, expected in zip(symbolic, outcome(aakaar, convolution, (2,)), strict=True):
        assert_same_bits(actual.view("u4"), expected.view("u4"))


def check_generation(torch, cache, prompt, count, device):
    start_cold()
    room = prompt + count - 1  # so that the last token fills the cache
    expected = list(Decoder(torch, cache, room).generate(range(prompt), count))
    steps = Decoder(aakaar, cache, room, device).generate(range(prompt), count)
    logits = [next(steps) for _ in range(5)]
    with counted() as work:
        logits += steps
    assert (work.plans_built, work.kernels_compiled) == (0, 0)
    np.testing.assert_allclose(logits, expected, atol=1e-4)


@pytest.mark.parametrize(
    ("cache", "prompt", "count"), [("sliced", 5, 1000), ("joined", 1, 300), ("none", 3, 100)]
)
def test_generation_builds_nothing_after_the_fifth_token(torch, cache, prompt, count):
    check_generation(torch, cache, prompt, count, "cpu")


@pytest.mark.gpu
def test_generation_on_a_gpu_builds_nothing_after_the_fifth_token(torch, device):
    check_generation(torch, "sliced", 1, 12, device)


def continued(library, count, reads):
    """Greedy tokens from a model that sees the mean of all tokens so far."""
    generator = np.random.default_rng(0)
    table, weight = (
        library.tensor(generator.standard_normal((30, 30), np.float32)).requires_grad_()
        for _ in range(2)
    )
    tokens, past = library.tensor([3, 4]), library.zeros(2, 30)
    for _ in range(count):
        past = library.cat([past, library.nn.functional.embedding(tokens[-1:], table) @ weight])
        chosen = (past[-1] * past.tanh().mean(0)).argmax(0, keepdim=True)
        tokens = library.cat([tokens, chosen])
        if reads:
            chosen.item()
        yield tokens


@pytest.mark.parametrize("reads", [False, True])
def test_tokens_that_are_joined_and_fed_back_build_nothing_after_the_fifth(torch, reads):
    """Gradients are on, and `tokens` is always pending, so both could grow without end."""
    start_cold()
    steps = continued(aakaar, 200, reads)
    for _ in range(5):
        next(steps)
    with counted() as work:
        [tokens] = collections.deque(steps, maxlen=1)
    assert work.plans_built == 0
    *_, expected = continued(torch, 200, reads)
    assert tokens.tolist() == expected.tolist()


def test_work_that_has_run_does_not_count_towards_cutting_a_chain():
    def step(x):
        for _ in range(50):
            x = x + 1
        following = x + 1
        x.realize()
        return following

    start_cold()
    x = aakaar.zeros(3).realize()
    for _ in range(2):
        x = step(x)
    with counted() as work:
        for _ in range(40):
            x = step(x)
    assert (work.plans_built, work.kernels_run) == (0, 40)
    assert x.tolist() == [42 * 51] * 3


def test_a_new_size_takes_no_pass_over_the_graph(monkeypatch):
    start_cold()
    steps = Decoder(aakaar, "sliced", 20).generate(range(3), 10)
    for _ in range(5):
        next(steps)
    monkeypatch.delattr(plans, "retain")
    assert len(list(steps)) == 5


def test_what_is_kept_still_follows_the_sizes():
    def is_product_kept(rows, columns, others):
        a, b, c = (aakaar.ones(*shape).realize() for shape in ((rows, 1), (columns,), (others,)))
        held = a.softmax(0) * b
        (held.sum() + c.sum()).realize()
        with counted() as work:
            held.realize()
        return work.kernels_run == 0

    start_cold()
    runs = [(9, 10, 200), (11, 12, 300), (13, 14, 400), (13, 14, 100), (15, 16, 500)]
    assert [is_product_kept(*sizes) for sizes in runs] == [True, True, True, False, True]
