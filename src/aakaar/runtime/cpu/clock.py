"""CPython's own counter of nanoseconds, for native code. It needs no GIL."""

from __future__ import annotations

import ctypes
import sys

if sys.version_info >= (3, 13):
    _NAME, DECLARATION = "PyTime_PerfCounterRaw", "declare i32 @clock(ptr)"
    READ = "call i32 @clock(ptr %stamp)"  # LLVM IR that stores the time at `%stamp`
else:
    _NAME, DECLARATION = "_PyTime_GetPerfCounter", "declare i64 @clock()"
    READ = "%time = call i64 @clock()\n  store i64 %time, ptr %stamp"

FUNCTION = getattr(ctypes.pythonapi, _NAME)  # what to import as `clock`
