// Included before a kernel's source, to make CUDA C++ into C++. Every kernel pays to parse it,
// so it includes no standard header.
#include "intrinsics.h"

#define __global__
#define __device__
#define __grid_constant__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
// Blocks run one at a time, so they can all use one copy.
#define __shared__ static __attribute__((section("block_shared")))

struct __align__(8) float2 { float x, y; };
struct __align__(16) float4 { float x, y, z, w; };
inline float2 make_float2(float x, float y) { return {x, y}; }
inline float4 make_float4(float x, float y, float z, float w) { return {x, y, z, w}; }

template <int Pending> void cp_async_wait() { shim::wait_for_copies(Pending); }
template <int Pending> void wgmma_wait(CALLER_LINE) { shim::wait_for_wgmmas(Pending, line); }
inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline void barrier_anywhere() { __syncthreads(0); }
inline void any_in_warp(bool& flag, CALLER_LINE) {
  for (int bit = 1; bit < 32; bit *= 2) flag |= __shfl_xor_sync(~0u, int(flag), bit, 32, line);
}
#define pin(...)

#pragma GCC visibility push(default)
#define UNARY(name) float name##f(float); double name(double);
#define BINARY(name) float name##f(float, float); double name(double, double);
extern "C" {
UNARY(fabs) UNARY(sqrt) UNARY(floor) UNARY(ceil) UNARY(trunc) UNARY(rint)
UNARY(exp) UNARY(exp2) UNARY(expm1) UNARY(log) UNARY(log2) UNARY(log1p)
UNARY(sin) UNARY(cos) UNARY(tan) UNARY(tanh) UNARY(erf) UNARY(erfc)
BINARY(fmod) BINARY(pow) BINARY(fmin) BINARY(fmax) BINARY(copysign) BINARY(atan2)
float fmaf(float, float, float);
double fma(double, double, double);
}
#undef UNARY
#undef BINARY
#pragma GCC visibility pop

namespace shim {
template <int... Positions>
struct Sequence {};

template <class... Parameters, int... Positions>
__attribute__((no_sanitize("alignment")))
void call(void (*kernel)(Parameters...), const long long* arguments, Sequence<Positions...>) {
  static_assert(((sizeof(Parameters) == 8) && ...), "every parameter must be 8 bytes");
  kernel(*(Parameters*)(arguments + Positions)...);
}

// A lone parameter may be a struct of any number of words.
template <class Parameter>
__attribute__((no_sanitize("alignment")))
void call(void (*kernel)(Parameter), const long long* arguments, Sequence<0>) {
  kernel(*(Parameter*)arguments);
}

template <class... Parameters>
auto positions(void (*)(Parameters...)) -> Sequence<__integer_pack(int(sizeof...(Parameters)))...>;
}  // namespace shim

// The linker defines the ends of a section, if the section exists.
asm(".pushsection block_shared, \"aw\"; .byte 0; .popsection");
extern "C" __attribute__((visibility("hidden"))) char __start_block_shared[], __stop_block_shared[];

// The driver appends this to the source.
#define EXPORT_KERNEL(name)                                                            \
  extern "C" {                                                                         \
  __attribute__((visibility("default"))) void run_thread(const long long* arguments) { \
    shim::call(name, arguments, decltype(shim::positions(name))());                    \
  }                                                                                    \
  __attribute__((visibility("default")))                                               \
  char* shared_memory[] = {__start_block_shared, __stop_block_shared};                 \
  }
