"""A loop gives what its unrolled form gives, from one plan for every length."""

from functools import partial

import numpy as np
import pytest
from engine.harness import counted

import aakaar
from aakaar import ir
from aakaar.compiler import Strided, compile, settings
from aakaar.inspection.plans import Report
from aakaar.ir import build, dtypes, ops
from aakaar.ir.dtypes import float16, float32, int64
from aakaar.ir.graph import ancestors, constant
from aakaar.ir.interpreter import interpret
from aakaar.ir.plan import Copy, Launch, Loop, walk
from aakaar.passes.autodiff import gradients_of
from aakaar.passes.decompose import decompose
from aakaar.passes.tangents import push_forward
from aakaar.rules.batch import Batch
from aakaar.rules.loops import scan
from aakaar.rules.normalization import SOFTMAX
from aakaar.rules.products import matmul
from aakaar.rules.reductions import SUM, reduce

pytestmark = pytest.mark.each_device

T = ir.symbol("t", 5)
RNN_TYPES = [ir.TensorType(float32, shape) for shape in ((3, 16), (T, 3, 16), (16, 16))]


def numbers(*shape, dtype=np.float32):
    return np.random.default_rng(shape).normal(0, 0.5, shape).astype(dtype)


def rnn_inputs(length):
    return numbers(3, 16), numbers(length, 3, 16), numbers(16, 16) / 2


def traced(body, *arrays, donated=()):
    types = [ir.TensorType(dtypes.named(x.dtype.name), x.shape) for x in arrays]
    return ir.Function.trace(body, types, (), donated)


def assert_all_close(found, expected):
    for x, y in zip(found, expected, strict=True):
        y = y.detach().numpy() if hasattr(y, "detach") else y
        np.testing.assert_allclose(x, y, rtol=1e-4, atol=1e-5, strict=True)


def cell(h, x, w):
    return [build.like(ops.TANH, matmul(h, w) + x)] * 2


def rnn(h, xs, w, reverse=False):
    return scan(cell, [h], [xs], [w], reverse)


def torch_rnn(torch, h, xs, w, reverse=False):
    rows = [None] * len(xs)
    for turn in range(len(xs))[:: -1 if reverse else 1]:
        h = rows[turn] = torch.tanh(h @ w + xs[turn])
    return h, torch.stack(rows) if rows else xs


def unrolled(body, carried=(), scanned=(), invariant=(), reverse=False, count=None):
    """What `scan` means, in ops that hold no region."""
    count, stacks = scanned[0].shape[0] if scanned else count, None
    for turn in map(build.extent, range(count)[:: -1 if reverse else 1]):
        rows = [build.reshape(build.narrow(x, 0, turn, 1), x.shape[1:]) for x in scanned]
        made = body(*carried, *rows, *invariant)
        carried, rows = made[: len(carried)], made[len(carried) :]
        stacks = stacks or [constant(0, x.dtype, (count, *x.shape)) for x in rows]
        places = [build.narrow(build.place(stack), 0, turn, 1) for stack in stacks]
        stacks = list(map(build.update, stacks, places, rows))
    return [*carried, *stacks]


@pytest.mark.parametrize("reverse", [False, True])
def test_one_plan_serves_an_rnn_and_its_gradients_at_every_length(device, torch, reverse):
    def body(*given):
        last, rows = rnn(*given, reverse)
        return last, rows, *gradients_of(given, {last: last, rows: rows * 3})

    function = compile(ir.Function.trace(body, RNN_TYPES), device)
    with counted() as growth:
        for length in (5, 2, 19):
            given = [torch.tensor(x, requires_grad=True) for x in rnn_inputs(length)]
            last, rows = torch_rnn(torch, *given, reverse)
            gradients = torch.autograd.grad([last, rows], given, [last, rows * 3])
            assert_all_close(function(*rnn_inputs(length)), [last, rows, *gradients])
    assert (growth.plans_built, growth.kernels_compiled) == (0, 0)


def test_counts_of_zero_and_one(device, torch):
    function = compile(ir.Function.trace(rnn, RNN_TYPES), device)
    for given in map(rnn_inputs, (0, 1)):
        assert_all_close(function(*given), torch_rnn(torch, *map(torch.tensor, given)))


def test_a_count_with_nothing_scanned_may_be_a_symbol_beside_scalars_and_a_symbolic_carry(device):
    def body(x, gain):
        return scan(lambda h, k: h * k + 1, [x], invariant=[gain], count=T)[0] * gain

    types = [ir.TensorType(int64, (ir.symbol("n", 4),))]
    function = compile(ir.Function.trace(body, types, [int64]), device)
    with counted() as growth:
        assert function(np.array([0, 1]), 2, t=3)[0].tolist() == [14, 30]
        assert function(np.array([0, 1, 2]), 3, t=2)[0].tolist() == [12, 39, 66]
    assert growth.plans_built == 0


def nested(scan, a, b, xs):
    def outer(h, x, k):
        total, rows = scan(lambda t, y, k: [t * k + y, t], [h], [x], [k], reverse=True)
        return [total, rows * h]

    return scan(outer, [a], [build.expand(build.reshape(xs, (4, 1, 6)), (4, 3, 6))], [b])


def written(scan, a, b, xs):
    def body(at, cache, x):
        place = build.narrow(build.place(cache), 0, at, 2)
        return [at + 1, build.update(cache, place, build.narrow(x, 0, at, 2), add=True), cache]

    return scan(body, [constant(0, int64), a], [xs])


def halves(scan, *given):
    a, b, xs = (build.cast(x, float16) for x in given)
    made = scan(lambda h, x, k: [h * k + x, h], [a], [xs], [b])
    return [build.cast(x, float32) for x in made]


def empties(scan, a, b, xs):
    none = build.narrow(a, 0, build.extent(0), 0)
    return scan(lambda e, h, x: [e, h * x + reduce(SUM, e, [0]), e], [none, a], [xs])


CASES = {
    "swapped": lambda scan, a, b, xs: scan(lambda p, q, x: [q, p, p * x], [a, b], [xs]),
    "fibonacci": lambda scan, a, b, xs: scan(lambda p, q: [q, p + q], [a, b], count=5),
    "unchanged": lambda scan, a, b, xs: scan(lambda p, x, k: [p, x, k, p], [a], [xs], [b]),
    "replaced": lambda scan, a, b, xs: scan(lambda p, q, x, k: [x, k, p + q], [a, a], [xs], [a]),
    "flipped": lambda scan, a, b, xs: scan(lambda p, x: [build.flip(p, 0) + x], [a], [xs]),
    "no carry": lambda scan, a, b, xs: scan(lambda x, k: [x * k], [], [xs], [b]),
    "unused": lambda scan, a, b, xs: scan(
        lambda p, q, r, x: [p * x, q + p, build.log(r * 0), p, q], [a, b, a], [xs]
    )[4:],
    "a composite": lambda scan, a, b, xs: scan(
        lambda p, x: [build.like(SOFTMAX, p * x, attribute=0)], [a], [xs]
    ),
    "nested": nested,
    "written": written,
    "halves": halves,
    "empties": empties,
}
GIVEN = numbers(6), numbers(1, 6)[0], numbers(4, 6)


def with_gradients(made, given):
    seeds = {build.like(ops.COPY, x): x + 1 for x in made if x.dtype.is_floating_point}
    pairs = zip(gradients_of(given, seeds), given, strict=True)
    return [grad or build.zeros_like(x) for grad, x in pairs]


def interpreted(body, *arrays):
    return interpret(decompose(traced(body, *arrays)), arrays, ())


@pytest.mark.parametrize("name", CASES)
def test_it_gives_what_the_unrolled_loop_gives(device, name):
    expected = interpreted(lambda *given: CASES[name](unrolled, *given), *GIVEN)
    function = traced(lambda *given: CASES[name](scan, *given), *GIVEN, donated=range(3))
    assert_all_close(compile(function, device)(*map(np.copy, GIVEN)), expected)


@pytest.mark.cpu_only
@pytest.mark.parametrize("name", [x for x in CASES if x != "halves"])
def test_its_reference_and_two_orders_of_gradients_are_the_unrolled_loops(name):
    def results(scan):
        def body(*given):
            first = with_gradients(made := CASES[name](scan, *given), given)
            return [*made, *first, *with_gradients(first, given)]

        return interpreted(body, *GIVEN)

    assert_all_close(results(scan), results(unrolled))


def test_unfused_a_nested_loop_gives_the_same(device):
    with settings.overridden(fuse=False):
        function = compile(traced(partial(nested, scan), *GIVEN), device)
    assert_all_close(function(*GIVEN), interpreted(partial(nested, unrolled), *GIVEN))


def test_a_half_invariants_gradient_is_summed_in_float32(device):
    def body(k):
        return gradients_of([k], {scan(lambda k: k, invariant=[k], count=2100)[0]: ones})

    ones, k = constant(1, float16, (2100,)), np.ones((), np.float16)
    assert compile(traced(body, k), device)(k)[0] == 2100  # float16 stops counting at 2048


@pytest.mark.cpu_only
def test_tangents_are_pytorchs(torch):
    def body(*given):
        loop = rnn(*given)[0].operands[0]
        return build.results(push_forward(loop, loop, given))

    given = tuple(map(torch.tensor, rnn_inputs(4)))
    expected = torch.autograd.functional.jvp(partial(torch_rnn, torch), given, given)[1]
    assert_all_close(interpreted(body, *rnn_inputs(4)), expected)


@pytest.mark.cpu_only
@pytest.mark.parametrize("batched", [(0,), (1,), (2,), (0, 1, 2)])
@pytest.mark.parametrize("name", ["swapped", "replaced", "unused", "nested", "written"])
def test_a_batch_gives_what_its_examples_give(name, batched):
    def body(*given):
        pairs = enumerate(given)
        examples = [
            ir.Node(ops.EXAMPLE, x.dtype, x.shape[1:]) if n in batched else x for n, x in pairs
        ]
        batch = Batch(2, {examples[n]: given[n] for n in batched})
        for node in ancestors(made := CASES[name](scan, *examples)):
            batch.add(node)
        return map(batch.whole, made)

    other = [x * 2 + 1 if n in batched else x for n, x in enumerate(GIVEN)]
    each = [interpreted(lambda *x: CASES[name](unrolled, *x), *given) for given in (GIVEN, other)]
    both = [np.stack([x, other[n]]) if n in batched else x for n, x in enumerate(GIVEN)]
    assert_all_close(interpreted(body, *both), map(np.stack, zip(*each, strict=True)))


@pytest.mark.parametrize("is_profiled", [False, True])
def test_a_failed_check_in_a_turn_gives_its_label_and_changes_nothing(device, is_profiled):
    def step(p, q, x):
        return q + build.like(ops.CHECK, x, x < 5, attribute=7), p, p

    def body(a, b, xs):
        made = scan(step, [a * 2, a], [xs])
        return b + 1, build.like(ops.CHECK, made[0], made[0] < 100, attribute=8), *made[1:]

    given = [np.array(1), np.array(2), np.array([1, 9, 2, 6])]
    function = compile(traced(body, *given, donated=[0, 1]), device)
    with aakaar.profile() if is_profiled else counted():
        for values, failure in (([1, 2, [1, 9, 2, 6]], (7, 9)), ([99, 2, [0] * 4], (8, 198))):
            inputs = [function.backend.store(np.array(x)) for x in values]
            with pytest.raises(ir.CheckFailed) as raised:
                function.run(
                    [Strided(x, y.shape, (1,) * y.ndim) for x, y in zip(inputs, given, strict=True)]
                )
            assert (raised.value.label, raised.value.value) == failure
            assert [function.backend.fetch(x, 0, 8).view(int)[0] for x in inputs[:2]] == values[:2]
        made = function(np.array(1), np.array(2), np.array([1, 2, 3, 4]))
    assert [x.tolist() for x in made] == [3, 8, 5, [2, 2, 4, 5]]


def test_a_gpu_counts_a_loop_after_a_check_as_writing_early(device):
    def body(x):
        return scan(
            lambda p: build.flip(p, 0), [build.like(ops.CHECK, x, x < 5, attribute=0)], count=2
        )

    early = compile(traced(body, np.array([1, 2])), device).bind({}).early_outputs()
    assert early == ({0} if device == "cuda" else set())  # since its copies go on after a failure


def test_a_turn_costs_a_row_and_is_counted(device):
    function = compile(ir.Function.trace(rnn, RNN_TYPES), device)
    work = {}
    for length in (10, 20, 30):
        with counted() as work[length], aakaar.profile() as profile:
            function(*rnn_inputs(length))
    before = int(device == "cpu")  # the kernel that packs the weight
    assert work[30].kernels_run == before + 30 * 2
    moved = [each.bytes_moved for each in work.values()]
    assert moved[2] - moved[1] == moved[1] - moved[0]
    assert {("copy", "", 1), (f"loop{before + 1}", "30 turns", 1)} <= {
        (x.name, x.shape, x.calls) for x in profile.kernels
    }
    assert sum(x.bytes_moved for x in profile.kernels) == moved[2]


@pytest.mark.cpu_only
def test_a_report_lists_a_loops_kernels_and_no_unwanted_gradient(tmp_path):
    def body(h, xs, w):
        last, _ = rnn(h, xs, w)
        return gradients_of([h], {last: h})

    report = Report(ir.Function.trace(body, RNN_TYPES), "cpu", 0, settings.current.options)
    assert [x.turns for x in report.kernels if "matmul" in x.ops] == [5] * 2
    assert "(5 turns)" in repr(report) and "\nfor scalar0 < t:\n  launch" in report.dump("plan")
    assert "cluster2" in report.dump("dot") and "a0=%" in report.dump("fused")
    report.save_html(tmp_path / "page.html")


@pytest.mark.cpu_only
def test_an_elementwise_carry_is_updated_in_place():
    plan = compile(traced(lambda h, xs: scan(lambda p, x: p + x, [h], [xs]), *GIVEN[1:])).plan
    assert [type(step) for step, _ in walk(plan.steps)] == [Copy, Loop, Launch]


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda h, xs, w: scan(lambda p: p, [h]), "needs a count"),
        (lambda h, xs, w: scan(lambda p, x: matmul(x, w), [h], [xs]), "was not given"),
        (lambda h, xs, w: scan(lambda p, x: p < x, [h], [xs]), r"next carries are \(bool"),
        (lambda h, xs, w: scan(lambda x: x, [], [xs], count=5), r"are .*\[t, 3, 16\]\), not"),
    ],
)
def test_a_bad_loop_is_refused(body, message):
    with pytest.raises(ValueError, match=f"scan: .*{message}"):
        ir.Function.trace(body, RNN_TYPES)
