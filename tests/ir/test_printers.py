from textwrap import dedent

from ir.examples import KERNEL, PLAN, PROGRAM

from aakaar.ir import build, ops
from aakaar.ir import index as ix
from aakaar.ir.combiner import adding
from aakaar.ir.dtypes import float32
from aakaar.ir.graph import Node
from aakaar.rules.combining import REDUCE, Reduction
from support.functions import function_of

N = ix.of(ix.Symbol("n", 5))


def assert_prints(value, text):
    assert str(value) == dedent(text).strip()


def test_index():
    i, j = ix.counter("i", 9), ix.counter("j", 9)
    assert_prints(3 - j + 8 * i * N, "8*i*n - j + 3")
    assert_prints(-((i + j) // 4), "-((i + j) // 4)")
    assert_prints(i % (2 * N), "(i % (2*n))")


def test_graph():
    x = Node(ops.INPUT, float32, (N, 8), attribute=0)
    total = Node(REDUCE, float32, (N, 2), (build.exp(x),), Reduction(adding(float32), 1, 4))
    assert_prints(
        function_of([total * 0.5, x]),
        """
        %0: float32[n, 8] = input ; 0
        %1: float32[n, 8] = exp %0
        %2: float32[n, 2] = reduce %1 ; add from 0.0 axis=1 block=4
        %3: float32[] = constant ; 0.5
        %4: float32[n, 2] = mul %2 %3
        return %4 %0
        """,
    )


def test_kernel():
    assert_prints(
        KERNEL,
        """
        rows kernel:
          input b0: float32[32]
          local b1: float32[4]
          output b2: float32[32]
          scalar a0: float32
          reduce_row for row < 4, i0 < 8:
            t0: float32 = b0[8*row + i0]
            b1[row] add= t0 from 0.0
          map for row < 4, i0 < 8:
            t0: float32 = b0[8*row + i0]
            t1: float32 = b1[row]
            t2: float32 = div(t0, t1)
            t3: float32 = a0
            t4: float32 = mul(t2, t3)
            b2[8*row + i0] = t4
        """,
    )


def test_program():
    assert_prints(
        PROGRAM,
        """
        def kernel(input b0: float32[], output b1: float32[], n: int64):
          for i0 in parallel(n):
            acc = 0.0
            for i1 in range(3):
              v0: float32x8 = load b0[i1]
              v1: float32x8 = read(acc)
              v2: float32x8 = add(v1, v0)
              acc = v2
            v3: float32x8 = read(acc)
            b1[i0] = v3
        """,
    )


def test_plan():
    assert_prints(
        PLAN._replace(guards=(N - 2,)),
        """
        guard n - 2 >= 0
        arena0: 128, 64 bytes
        output0: 128 bytes, in place of input0
        launch scale(input0, arena0, scalar2)
        copy arena0 -> output0, 128 bytes
        """,
    )
