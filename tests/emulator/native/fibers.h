// Fibers for x86-64. Unlike swapcontext, a switch makes no system call.
#pragma once

// A suspended fiber is its stack pointer; its registers are on that stack.
using Fiber = void*;

// A fiber that will call `body`, which must never return, on the reused stack numbered `slot`.
Fiber start_fiber(unsigned slot, void (*body)());

extern "C" void switch_fiber(Fiber* suspended, Fiber resumed);
