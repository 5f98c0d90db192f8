"""A random permutation. A round is one long chain of latencies, so several vectors go abreast."""

from __future__ import annotations

from aakaar.codegen.cpu.frame import CpuFrame, schedule
from aakaar.codegen.ordering import Feistel
from aakaar.ir.dtypes import int32
from aakaar.ir.kernel import Call
from aakaar.rules.permutations import FEISTEL

ABREAST = 4


@schedule(FEISTEL)
def _schedule_feistel(frame: CpuFrame, call: Call) -> None:
    network, lanes = Feistel(frame, call), ABREAST * frame.target.lanes(int32)
    for line, span in frame.spans(network.lines, network.length, lanes):
        network.permute(line, span)
