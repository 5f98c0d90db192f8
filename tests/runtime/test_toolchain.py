"""Compiling and linking survive Ctrl-C and forks, wherever the process's other memory lies."""

import sys

import pytest
from engine.harness import run_python

pytestmark = pytest.mark.slow

# Leaves one free page above 8 GiB of mapped addresses, and all the rest below them.
BESIDE_A_LARGE_MAPPING = """
import ctypes, mmap
from aakaar.runtime.cpu import toolchain

source = "define double @scaled(double %x) { %y = fmul double %x, 1.25 ret double %y }"
code = toolchain.object_code(source, toolchain.host())
toolchain.Library(code, ["scaled"])

def page():
    memory = mmap.mmap(-1, mmap.PAGESIZE)
    return ctypes.addressof(ctypes.c_char.from_buffer(memory)), memory

pages = [page()]
large = mmap.mmap(-1, 8 << 30, mmap.MAP_PRIVATE, prot=0)
while pages[0][0] - pages[-1][0] < 8 << 30 and len(pages) < 50_000:
    pages.append(page())
pages[0][1].close()
library = toolchain.Library(code, ["scaled"])
print(ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(library.address("scaled"))(4))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="relies on how Linux places mappings")
def test_code_reaches_its_constants_beside_a_tensor_of_many_gigabytes():
    assert run_python(BESIDE_A_LARGE_MAPPING).stdout.strip() == "5.0"


ABANDONED_IN_A_CYCLE = """
import gc, threading
from aakaar.runtime.cpu import toolchain

for _ in range(20):
    cycle = [toolchain.object_code_soon("define i32 @f() { ret i32 1 }", toolchain.host())]
    cycle.append(cycle)
    for thread in set(threading.enumerate()) - {threading.current_thread()}:
        thread.join()
    del cycle
    gc.collect()
print("alive")
"""


def test_a_compilation_that_a_traceback_holds_can_be_collected():
    assert run_python(ABANDONED_IN_A_CYCLE).stdout.strip() == "alive"


INTERRUPTED_WHILE_SAVING = """
import aakaar
from aakaar.runtime import disk_cache

def save(key, code, name, target):
    if "runner" in name:
        disk_cache.save = lambda *arguments: None
        raise KeyboardInterrupt

disk_cache.load, disk_cache.save = lambda key: None, save
x = aakaar.tensor([1.0, 2.0]) * 3
try:
    x.tolist()
except KeyboardInterrupt:
    print(x.tolist())
"""


def test_ctrl_c_while_the_runner_is_being_saved_leaves_the_process_usable():
    assert run_python(INTERRUPTED_WHILE_SAVING).stdout.strip() == "[3.0, 6.0]"


# The compiler's thread is held up for half a second.
HELD_UP = """
import os, signal, time
from llvmlite.binding import ffi
from aakaar.runtime.cpu import toolchain

wrapper = ffi.lib.LLVMPY_TargetMachineEmitToMemory
emit, finished = wrapper._cfn, []

def held(*arguments):
    time.sleep(0.5)
    finished.append(emit(*arguments))
    print("compiled", flush=True)
    return finished[-1]

wrapper._cfn = held
wait = toolchain.object_code_soon("define i32 @f() { ret i32 1 }", toolchain.host())
"""
INTERRUPT = """
signal.signal(signal.SIGALRM, signal.default_int_handler)
try:
    signal.setitimer(signal.ITIMER_REAL, 0.05)
    wait()
    signal.pause()
except KeyboardInterrupt:
    pass
"""
FORK = """
if os.fork() == 0:
    os._exit(len(finished))
assert os.waitstatus_to_exitcode(os.wait()[1]) == 1
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork and interval timers")
@pytest.mark.parametrize("ending", [INTERRUPT, FORK], ids=["exit after Ctrl-C", "fork"])
def test_the_process_waits_for_the_compiler(ending):
    assert run_python(HELD_UP + ending).stdout.split() == ["compiled"]
