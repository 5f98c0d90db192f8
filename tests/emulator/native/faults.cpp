// Turns what goes wrong in a kernel into a result code, and leaves the process alive.
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>

#include "driver.h"
#include "intrinsics.h"

constexpr int FAULT_SIGNALS[] = {SIGSEGV, SIGBUS, SIGFPE};
static struct sigaction usual_actions[NSIG];
static pthread_t kernel_thread;
static sigjmp_buf escape;
static struct { Result result; const char* what; int line; } last_fault;

void fault(Result result, const char* what, int line) {
  last_fault = {result, what, line};
  siglongjmp(escape, 1);
}

static void on_signal(int number) {
  if (!pthread_equal(pthread_self(), kernel_thread))
    sigaction(number, &usual_actions[number], nullptr);  // not ours: it recurs, and goes there
  else if (number == SIGFPE)
    fault(LAUNCH_FAILED, "an integer division by zero, or of the least integer by -1");
  else
    fault(ILLEGAL_ADDRESS, "an access outside every allocation");
}

// g++ calls these when a check from -fsanitize fails.
struct CheckSite {
  const char* file;
  int line;
};

EXPORT void __ubsan_handle_type_mismatch_v1_abort(CheckSite* site) {
  fault(MISALIGNED_ADDRESS, "a misaligned access", site->line);
}

EXPORT void __ubsan_handle_out_of_bounds_abort(CheckSite* site) {
  fault(ILLEGAL_ADDRESS, "an index outside a shared or local array", site->line);
}

// The handlers are in place only while a kernel runs, so Python's own still see other crashes.
Result run_guarded(const Launch& launch) {
  struct sigaction action = {};
  action.sa_handler = on_signal;
  action.sa_flags = SA_NODEFER;  // the handler leaves by a jump, which would not unblock it
  kernel_thread = pthread_self();
  last_fault = {};
  for (int number : FAULT_SIGNALS) sigaction(number, &action, &usual_actions[number]);
  if (!sigsetjmp(escape, 0)) run_grid(launch);
  for (int number : FAULT_SIGNALS) sigaction(number, &usual_actions[number], nullptr);
  if (!last_fault.result) return SUCCESS;
  std::string place = launch.kernel->source_path;
  if (last_fault.line) place += ":" + std::to_string(last_fault.line);
  return complain(last_fault.result, "%s, in thread %u of block %u, at %s", last_fault.what,
                  threadIdx.x, blockIdx.x, place.c_str());
}
