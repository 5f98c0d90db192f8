"""Linking does not depend on where the process's other memory lies."""

import sys

import pytest
from engine.harness import run_python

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
