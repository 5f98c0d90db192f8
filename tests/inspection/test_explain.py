"""`explain` shows every stage, and runs nothing."""

import re

import pytest
from engine.harness import counted, given

import aakaar
from aakaar.inspection.tables import format_table, with_unit
from support.reference import assert_close, make, read, softmax

# What each stage shows of the program below.
STAGES = {
    "graph": ["float32[64, 32] = softmax", "= matmul"],
    "optimized": ["= reduce", "= exp", "= contract"],
    "fused": ["rows kernel:", "contract kernel:"],
    "loops": ["# rows0", "# contract1", "in parallel("],
    "plan": ["arena0: 8192 bytes", "launch rows0(", "launch contract1("],
    "source": ["; rows0", "; contract1", "define void @kernel", " x float>"],
    "asm": ["# rows0", "# contract1", "kernel:"],
    "dot": ["digraph plan {", 'label="rows0"', 'label="exp\\nfloat32[64, 32]"'],
}


def program():
    return given(64, 32).softmax(1) @ given(32, 16, seed=1) + 1


def test_the_table_has_a_row_for_each_kernel_and_a_total():
    rows = [re.split(r"\s{2,}", line) for line in str(aakaar.explain(program())).splitlines()]
    assert rows == [
        ["kernel", "ops", "bytes", "FLOPs", "why it starts here"],
        ["rows0", "max sub exp sum div mul", "16.4k", "10.3k", "it is the first"],
        ["contract1", "matmul add", "14.3k", "66.6k", "a matrix product needs its operands whole"],
        ["2 in all", "30.7k", "76.9k"],
    ]


def test_the_report_agrees_with_the_run():
    result = program()
    kernels = aakaar.explain(result).kernels
    with counted() as work:
        result.realize()
    assert work.kernels_run == len(kernels)
    assert work.bytes_moved == sum(kernel.bytes_moved for kernel in kernels)


@pytest.mark.parametrize("stage", STAGES)
def test_a_stage_has_its_text(stage):
    text = aakaar.explain(program()).dump(stage)
    assert [part for part in STAGES[stage] if part not in text] == []


def test_each_kernel_has_its_own_source():
    report = aakaar.explain(program())
    first, second = (kernel.source for kernel in report.kernels)
    assert first != second
    assert first in report.dump("source")
    assert second in report.dump("source")


def test_explaining_runs_nothing_and_leaves_the_work_pending():
    result = program()
    with counted() as work:
        report = aakaar.explain(result)
        texts = [report.dump(stage) for stage in STAGES]
    assert (work.kernels_run, work.plans_built) == (0, 0)
    assert_close(result, softmax(read(given(64, 32))) @ read(given(32, 16, seed=1)) + 1, rtol=1e-5)
    assert [report.dump(stage) for stage in STAGES] == texts


def test_a_gradient_shows_its_request_and_then_its_derivative():
    x = make([1, 2], requires_grad=True)
    x.sin().sum().backward()
    report = aakaar.explain(x.grad)
    assert "backward" in report.dump("graph")
    assert "backward" not in report.dump("optimized")
    assert "= cos" in report.dump("optimized")


def test_dot_joins_each_node_to_its_operands_across_kernels():
    text = aakaar.explain(program()).dump("dot")
    labels = dict(re.findall(r'(n\d+) \[label="(\w+)', text))
    edges = {(labels[a], labels[b]) for a, b in re.findall(r"(n\d+) -> (n\d+)", text)}
    assert {(a.rstrip("01"), b) for a, b in edges} == {
        *(("input", "max"), ("input", "sub"), ("max", "sub"), ("sub", "exp"), ("exp", "sum")),
        *(("sum", "div"), ("exp", "mul"), ("div", "mul")),
        *(("mul", "matmul"), ("input", "matmul"), ("matmul", "add")),
    }


def test_dot_shows_a_custom_kernel_by_name_with_only_what_it_reads():
    x, y = given(8), given(8, seed=1)
    aakaar.execute_kernel("vector_scale", x.exp(), y, scale=2.0)
    text = aakaar.explain(y).dump("dot")
    assert re.findall(r'\[label="([a-z_]+)', text) == ["input", "exp", "vector_scale", "result"]


def test_a_computed_tensor_has_no_kernels():
    report = aakaar.explain(program().realize())
    assert report.kernels == []
    assert "nothing is left to compute" in str(report)
    assert report.dump("source") == ""


def test_an_unknown_stage_is_refused_with_the_choices():
    with pytest.raises(ValueError, match=f"'llvm'; choose from {', '.join(STAGES)}"):
        aakaar.explain(program()).dump("llvm")


@pytest.mark.parametrize("target", ["tpu", "cpu:z80", "avx2"])
def test_an_unknown_target_is_refused_with_the_choices(target):
    with pytest.raises(ValueError, match=f"explain: .*'{target}'.*cpu:avx2"):
        aakaar.explain(program(), target=target)


@pytest.mark.parametrize("arguments", [(), (3,)], ids=["nothing", "a_number"])
def test_only_tensors_are_explained(arguments):
    with pytest.raises(TypeError, match="explain"):
        aakaar.explain(*arguments)


def test_counts_keep_three_figures():
    counts = [0, 999, 1000, 999_499, 999_500, 4_194_304, 2.5e12]
    assert list(map(with_unit, counts)) == ["0", "999", "1k", "999k", "1M", "4.19M", "2.5T"]


def test_a_long_cell_wraps_within_its_column():
    lines = format_table([("a", "word " * 12, "1"), ("bb", "x", "22")], right_aligned=[2])
    assert lines.splitlines() == [
        "a   " + "word " * 9 + "  1",
        "    word word word",
        "bb  " + "x".ljust(44) + "  22",
    ]
