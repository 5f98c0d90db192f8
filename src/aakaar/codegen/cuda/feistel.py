"""A random permutation, by a thread for each element."""

from __future__ import annotations

from aakaar.codegen.cuda.frame import CudaFrame, schedule
from aakaar.codegen.ordering import Feistel
from aakaar.codegen.spans import Span
from aakaar.ir.kernel import Call
from aakaar.rules.permutations import FEISTEL


@schedule(FEISTEL)
def _schedule_feistel(frame: CudaFrame, call: Call) -> None:
    network = Feistel(frame, call)
    with frame.items(network.lines * network.length) as item:
        line, at = frame.b.unravel(item, (network.lines, network.length))
        network.permute(line, Span(at))
