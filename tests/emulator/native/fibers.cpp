#include "fibers.h"

#include <sys/mman.h>

#include "driver.h"

constexpr int SAVED_REGISTERS = 6;

asm(R"(
  .pushsection .text
  .globl switch_fiber
  .hidden switch_fiber
switch_fiber:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
  .popsection
)");

static char* new_stack_end() {
  constexpr size_t GUARD = 64 << 10, SIZE = 576 << 10;  // a thread's local memory is 512 KB at most
  void* area = mmap(nullptr, GUARD + SIZE, PROT_READ | PROT_WRITE,
                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
  if (area == MAP_FAILED) fault(OUT_OF_MEMORY, "no room for a thread's stack");
  mprotect(area, GUARD, PROT_NONE);
  return static_cast<char*>(area) + GUARD + SIZE;
}

Fiber start_fiber(unsigned slot, void (*body)()) {
  static char* stack_ends[MOST_THREADS];
  // Staggered, or the tops of all the stacks would compete for the same cache sets.
  if (!stack_ends[slot]) stack_ends[slot] = new_stack_end() - slot % 64 * 576;
  // `body` starts with the stack aligned as if it had been called.
  void** return_address = reinterpret_cast<void**>(stack_ends[slot]) - 2;
  *return_address = reinterpret_cast<void*>(body);
  return return_address - SAVED_REGISTERS;
}
