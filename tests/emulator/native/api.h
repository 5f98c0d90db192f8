// The driver API's result codes, and how entry points are exported.
#pragma once

#define RESULTS(X)                                                                      \
  X(INVALID_VALUE, 1, "invalid argument")                                               \
  X(OUT_OF_MEMORY, 2, "out of memory")                                                  \
  X(NOT_INITIALIZED, 3, "initialization error")                                         \
  X(NO_DEVICE, 100, "no CUDA-capable device is detected")                               \
  X(INVALID_DEVICE, 101, "invalid device ordinal")                                      \
  X(INVALID_IMAGE, 200, "device kernel image is invalid")                               \
  X(INVALID_CONTEXT, 201, "invalid device context")                                     \
  X(NO_BINARY_FOR_GPU, 209, "no kernel image is available for execution on the device") \
  X(INVALID_SOURCE, 300, "device kernel source is invalid")                             \
  X(FILE_NOT_FOUND, 301, "file not found")                                              \
  X(INVALID_HANDLE, 400, "invalid resource handle")                                     \
  X(NOT_FOUND, 500, "named symbol not found")                                           \
  X(NOT_READY, 600, "device not ready")                                                 \
  X(ILLEGAL_ADDRESS, 700, "an illegal memory access was encountered")                   \
  X(LAUNCH_OUT_OF_RESOURCES, 701, "too many resources requested for launch")            \
  X(CONTEXT_IS_DESTROYED, 709, "context is destroyed")                                  \
  X(MISALIGNED_ADDRESS, 716, "misaligned address")                                      \
  X(LAUNCH_FAILED, 719, "unspecified launch failure")                                   \
  X(NOT_SUPPORTED, 801, "operation not supported")

#define ENUMERATE(name, code, text) name = code,
enum Result : int { SUCCESS = 0, RESULTS(ENUMERATE) };

#define EXPORT extern "C" __attribute__((visibility("default")))

// Explains on stderr what a result code cannot, and returns that code.
__attribute__((format(printf, 2, 3))) Result complain(Result result, const char* format, ...);

// Weak, so that a real definition takes its place.
#define UNSUPPORTED(name) \
  EXPORT __attribute__((weak)) Result name() { return complain(NOT_SUPPORTED, "no " #name); }
