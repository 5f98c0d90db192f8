// What PyTorch's core asks of libtorch_cuda, from the emulated driver: an allocator, each thread's
// current device and streams, and events. A stream's id is its handle.
#include <ATen/detail/CUDAHooksInterface.h>
#include <c10/core/TensorImpl.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include <map>
#include <mutex>

extern "C" {
int cuInit(unsigned);
int cuDeviceGetCount(int*);
int cuDevicePrimaryCtxRetain(void**, int);
int cuCtxPushCurrent_v2(void*);
int cuCtxPopCurrent_v2(void**);
int cuMemAlloc_v2(void**, size_t);
int cuStreamCreate(void**, unsigned);
int cuStreamSynchronize(void*);
int cuStreamWaitEvent(void*, void*, unsigned);
int cuEventCreate(void**, unsigned);
int cuEventRecord(void*, void*);
}

namespace {
using namespace c10;

constexpr unsigned NON_BLOCKING = 1;
thread_local DeviceIndex current_device;
thread_local StreamId current_streams[8];

void check(int status) { TORCH_CHECK(!status, "the emulated driver gave error ", status); }

DeviceIndex index_of(Device device) { return device.has_index() ? device.index() : current_device; }

void* handle_of(const Stream& stream) { return reinterpret_cast<void*>(stream.id()); }

struct InContext {
  explicit InContext(DeviceIndex index) {
    void* context;
    check(cuInit(0));
    check(cuDevicePrimaryCtxRetain(&context, index));
    check(cuCtxPushCurrent_v2(context));
  }
  ~InContext() {
    void* context;
    cuCtxPopCurrent_v2(&context);
  }
};

// As in PyTorch, a freed block goes at once to the next tensor of its stream, whatever is queued.
// Sizes are not rounded up, so that the emulator sees an overrun.
struct CachingAllocator : Allocator {
  using Key = std::tuple<DeviceIndex, StreamId, size_t>;
  using Block = std::pair<const Key, void*>;
  static inline auto& spare = *new std::multimap<Key, void*>;
  static inline std::mutex mutex;

  DataPtr allocate(size_t size) override {
    std::lock_guard lock(mutex);
    auto block = new Block{{current_device, current_streams[current_device], size}, nullptr};
    if (auto found = spare.extract(block->first)) block->second = found.mapped();
    else if (InContext context(current_device); size) check(cuMemAlloc_v2(&block->second, size));
    return {block->second, block, release, Device(kCUDA, current_device)};
  }

  static void release(void* block) {
    std::lock_guard lock(mutex);
    spare.insert(*std::unique_ptr<Block>(static_cast<Block*>(block)));
  }

  void copy_data(void* to, const void* from, size_t size) const override {
    default_copy_data(to, from, size);
  }
} allocator;

struct Guard : impl::DeviceGuardImplInterface {
  DeviceType type() const override { return kCUDA; }
  Device getDevice() const override { return {kCUDA, current_device}; }
  void setDevice(Device device) const override { uncheckedSetDevice(device); }
  void uncheckedSetDevice(Device device) const noexcept override { exchangeDevice(device); }
  Device exchangeDevice(Device device) const override {
    return {kCUDA, std::exchange(current_device, index_of(device))};
  }
  DeviceIndex deviceCount() const noexcept override {
    int count = 0;
    return cuInit(0), cuDeviceGetCount(&count), count;
  }

  static Stream stream(Device device, StreamId id) {
    return Stream(Stream::UNSAFE, {kCUDA, index_of(device)}, id);
  }
  Stream getStream(Device device) const override {
    return stream(device, current_streams[index_of(device)]);
  }
  Stream getDefaultStream(Device device) const override { return stream(device, 0); }
  Stream getNewStream(Device device, int) const override {
    InContext context(index_of(device));
    void* handle;
    check(cuStreamCreate(&handle, NON_BLOCKING));
    return stream(device, reinterpret_cast<StreamId>(handle));
  }
  Stream exchangeStream(Stream next) const override {
    return stream(next.device(), std::exchange(current_streams[next.device_index()], next.id()));
  }
  void* getStreamNativeHandle(const Stream stream) const override { return handle_of(stream); }
  void synchronizeStream(const Stream& stream) const override {
    InContext context(stream.device_index());
    check(cuStreamSynchronize(handle_of(stream)));
  }

  void record(void** event, const Stream& stream, DeviceIndex, EventFlag) const override {
    InContext context(stream.device_index());
    if (!*event) check(cuEventCreate(event, 0));
    check(cuEventRecord(*event, handle_of(stream)));
  }
  void block(void* event, const Stream& stream) const override {
    InContext context(stream.device_index());
    if (event) check(cuStreamWaitEvent(handle_of(stream), event, 0));
  }
};

C10_REGISTER_GUARD_IMPL(CUDA, Guard)
}  // namespace

namespace at {
struct CUDAHooks : CUDAHooksInterface {
  explicit CUDAHooks(CUDAHooksArgs) {}
  void init() const override {}
  bool isBuilt() const override { return true; }
  bool hasCUDA() const override { return true; }
  bool hasPrimaryContext(DeviceIndex) const override { return true; }
};

REGISTER_CUDA_HOOKS(CUDAHooks);
}  // namespace at

// Turn a tensor of the CPU's into one of a GPU's, with as many bytes, which are not initialized.
extern "C" void move_to_gpu(TensorImpl* tensor, int index) {
  DeviceIndex before = std::exchange(current_device, index < 0 ? current_device : index);
  Storage storage(Storage::use_byte_size_t(), tensor->storage().nbytes(), &allocator, true);
  current_device = before;
  tensor->_change_backend_component_keys(storage.device());
  tensor->set_storage_keep_dtype(storage);
}
