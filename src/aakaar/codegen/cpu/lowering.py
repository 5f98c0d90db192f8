"""Lower a kernel to loops, by the schedule for its form."""

from __future__ import annotations

from collections.abc import Callable

from aakaar.codegen.cpu.frame import CpuFrame, schedule
from aakaar.codegen.cpu.gemm import schedule_contraction
from aakaar.codegen.cpu.maps import schedule_columns, schedule_map
from aakaar.codegen.cpu.polling import add_polls
from aakaar.codegen.cpu.rows import schedule_rows
from aakaar.codegen.cpu.scans import schedule_scan
from aakaar.codegen.cpu.scatter import schedule_scatter
from aakaar.codegen.cpu.target import CpuTarget
from aakaar.ir.kernel import Action, Form, Kernel
from aakaar.ir.loops import Program


def _schedule_map(frame: CpuFrame) -> None:
    (schedule_scatter if frame.stages(Action.SCATTER) else schedule_map)(frame)


def _schedule_attention(frame: CpuFrame) -> None:
    from aakaar.codegen import attention  # `import aakaar` need not wait for these
    from aakaar.codegen.cpu.team import CpuTeam

    attention.schedule_attention(frame, CpuTeam(frame))


_SCHEDULES: dict[Form, Callable[[CpuFrame], None]] = {
    Form.MAP: _schedule_map,
    Form.ROWS: schedule_rows,
    Form.COLUMNS: schedule_columns,
    Form.CONTRACT: schedule_contraction,
    Form.SCAN: schedule_scan,
    Form.CUSTOM: lambda frame: frame.run_call(schedule, __package__),
    Form.ATTENTION: _schedule_attention,
}


def lower(kernel: Kernel, target: CpuTarget) -> Program:
    frame = CpuFrame(kernel, target)
    _SCHEDULES[kernel.form](frame)
    return add_polls(frame.b.finish(), is_work_known=kernel.form is not Form.CUSTOM)
