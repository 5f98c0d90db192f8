"""A process that runs machine code for one target, so that a fault is an exception here.

Its whole program is "read a function and six words, call it, write the result". The two processes
share memory: slots, with a wide stretch on each side that the sandbox may not touch.
"""

import mmap
import os
import shutil
import signal
import struct
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from aakaar.codegen.cpu.target import NAMED
from aakaar.runtime.cpu import toolchain

SLOT_BYTES, SLOTS = 1 << 28, 256  # untouched pages cost nothing
READ_AND_WRITE = 3
ARM_ROOT = Path("/usr/aarch64-linux-gnu")
ARM_PACKAGES = "qemu-user binutils-aarch64-linux-gnu libc6-arm64-cross"

SERVER = """
declare i64 @read(i32, ptr, i64)
declare i64 @write(i32, ptr, i64)
declare void @_exit(i32)
declare void @mmap()
declare void @mprotect()
declare void @dlopen()
declare void @dlsym()
declare void @dlclose()

define internal i1 @poll(ptr %watch) { ret i1 false }

@watch = internal constant ptr @poll
@functions = constant [6 x ptr] [
  ptr @mmap, ptr @mprotect, ptr @dlopen, ptr @dlsym, ptr @dlclose, ptr @watch
]
@request = global [7 x i64] zeroinitializer

define void @_start() "stackrealign" {
  call i64 @write(i32 1, ptr @functions, i64 48)
  br label %wait
wait:
  %count = call i64 @read(i32 0, ptr @request, i64 56)
  %whole = icmp eq i64 %count, 56
  br i1 %whole, label %serve, label %leave
serve:
  %function = load ptr, ptr @request
  %words = load [7 x i64], ptr @request
  %a = extractvalue [7 x i64] %words, 1
  %b = extractvalue [7 x i64] %words, 2
  %c = extractvalue [7 x i64] %words, 3
  %d = extractvalue [7 x i64] %words, 4
  %e = extractvalue [7 x i64] %words, 5
  %f = extractvalue [7 x i64] %words, 6
  %result = call i64 %function(i64 %a, i64 %b, i64 %c, i64 %d, i64 %e, i64 %f)
  store i64 %result, ptr @request
  call i64 @write(i32 1, ptr @request, i64 8)
  br label %wait
leave:
  call void @_exit(i32 0)
  unreachable
}
"""


class Fault(AssertionError):
    """The sandbox died, most likely on a guard page."""


def missing_requirement(name: str) -> str | None:
    """Why code for the named target cannot run here, if it cannot."""
    host = toolchain.host()
    if name == "neon":
        programs = map(shutil.which, ("qemu-aarch64", "aarch64-linux-gnu-ld"))
        is_ready = all(programs) and (ARM_ROOT / "lib/libm.so.6").exists()
        return None if is_ready else f"needs Debian's {ARM_PACKAGES}"
    if not (host.triple.startswith("x86_64") and "linux" in host.triple and shutil.which("ld")):
        return "needs x86-64 Linux and binutils"
    needed = set(NAMED[name].features.split(",")) - {""}
    return None if needed <= set(host.features.split(",")) else f"this CPU cannot run {name} code"


class Sandbox:
    def __init__(self, name: str) -> None:
        target = NAMED[name]
        self.machine = toolchain.Machine(target.triple, target.cpu, target.features)
        if name == "neon":
            self._linker = ["aarch64-linux-gnu-ld", f"-L{ARM_ROOT}/lib"]
            self._emulator, loader = ["qemu-aarch64", "-L", ARM_ROOT], "/lib/ld-linux-aarch64.so.1"
        else:
            self._linker, self._emulator, loader = ["ld"], [], "/lib64/ld-linux-x86-64.so.2"
        self._folder = tempfile.TemporaryDirectory()
        self._server = Path(self._folder.name, "server")
        code = toolchain.object_code(f'target triple = "{target.triple}"{SERVER}', self.machine)
        libraries = ["-l:libm.so.6", "-l:libc.so.6", "--allow-shlib-undefined"]  # for kernels too
        self._link(code, self._server, "-pie", "-dynamic-linker", loader, *libraries)
        self._file = os.memfd_create("sandbox")
        os.ftruncate(self._file, 2 * SLOTS * SLOT_BYTES)
        self._memory = np.frombuffer(mmap.mmap(self._file, 0), np.uint8)
        self._start()

    def _link(self, code: bytes, result: Path, *flags: str) -> None:
        source = result.with_suffix(".o")
        source.write_bytes(code)
        subprocess.run([*self._linker, source, *flags, "-o", result], check=True)
        source.unlink()

    def _start(self) -> None:
        self._process = subprocess.Popen(
            [*self._emulator, self._server],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            pass_fds=[self._file],
            cwd=self._folder.name,  # for core files
        )
        *functions, self.watch = struct.unpack("6q", self._process.stdout.read(48))
        self._map, self._protect, self._open, self._find, self._close = functions
        self._slots, self._loaded = {}, {}

    def stop(self) -> int:
        self._process.communicate()
        return self._process.returncode

    def call(self, function: int, *words: int) -> int:
        self._process.stdin.write(struct.pack("7q", function, *words, *[0] * (6 - len(words))))
        if answer := self._process.stdout.read(8):
            return struct.unpack("q", answer)[0]
        status = self.stop()
        self._start()
        raise Fault(signal.strsignal(-status) if status < 0 else f"exit status {status}")

    def place(self, slot: int, nbytes: int, at_end: bool = False) -> tuple[np.ndarray, int]:
        """Bytes that touch one of a slot's guards, and their address in the sandbox."""
        assert slot < SLOTS and nbytes <= SLOT_BYTES, "too much for the sandbox"
        stretch, guard = 2 * SLOT_BYTES, SLOT_BYTES // 2
        if slot not in self._slots:
            base = self.call(self._map, 0, stretch, 0, mmap.MAP_SHARED, self._file, slot * stretch)
            refused = self.call(self._protect, base + guard, SLOT_BYTES, READ_AND_WRITE)
            assert base > 0 and not refused, "the sandbox cannot map its memory"
            self._slots[slot] = base
        start = guard + (SLOT_BYTES - nbytes) * at_end
        return self._memory[slot * stretch + start :][:nbytes], self._slots[slot] + start

    def put(self, slot: int, data: bytes) -> int:
        memory, address = self.place(slot, len(data))
        memory[:] = np.frombuffer(data, np.uint8)
        return address

    def kernel(self, code: bytes) -> int:
        """The address of an object file's kernel. Asking for another may unload it."""
        if code not in self._loaded:
            if len(self._loaded) == 1000:
                for library, _ in self._loaded.values():
                    self.call(self._close, library)
                self._loaded = {}
            path = Path(self._folder.name, f"kernel{len(self._loaded)}.so")
            self._link(code, path, "-shared")
            library = self.call(self._open, self.put(0, bytes(path) + b"\0"), os.RTLD_NOW)
            assert library, "the kernel calls something that libc and libm do not have"
            self._loaded[code] = library, self.call(self._find, library, self.put(0, b"kernel\0"))
        return self._loaded[code][1]
