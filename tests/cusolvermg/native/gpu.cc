// This double as a GPU of the imitated XLA client. A handler finds its uploads and a collective
// unfinished on its stream, and its results are read on that stream.
#include "machine.h"
#include "runtime.h"
#include "xla_client/gpu_client.h"

using namespace fake;
using xla_client::Buffer;

namespace {

// Within its scope, this thread's calls are XLA's own and not the product's.
struct AsXla {
  AsXla() { acting_as_xla = true; }
  ~AsXla() { acting_as_xla = false; }
};

class Gpu {
 public:
  explicit Gpu(int device) : queue_{device, nullptr} {
    const AsXla role;
    cudaSetDevice(device);
    cudaStreamCreateWithFlags(&queue_.stream, kNonBlocking);
    std::lock_guard lock(machine.mutex);
    machine.collectives.insert(queue_);
  }

  void* stream() const { return queue_.stream; }

  void* Place(const Buffer& buffer) {
    const AsXla role;
    void*& memory = placed_.emplace_back();
    cudaMalloc(&memory, buffer.bytes);
    if (buffer.is_operand)
      cudaMemcpyAsync(memory, buffer.host, buffer.bytes, kHostToDevice, stream());
    return memory;
  }

  void* AllocateScratch(size_t bytes) {
    const bool refused = EnterOn(queue_.device, "scratch", 0, [] { return 0; });
    const AsXla role;
    void* memory = nullptr;
    current_device = queue_.device;
    if (!refused && cudaMalloc(&memory, bytes) == 0) {
      // The memory's last owner may still be at work on the stream.
      std::lock_guard lock(machine.mutex);
      machine.allocations.at(reinterpret_cast<uintptr_t>(memory)).unfinished.insert(queue_);
    }
    // XLA restores the device that it believes to be current, which need not be the caller's.
    current_device = 0;
    return memory;
  }

  void FreeScratch(void* memory) {
    const AsXla role;
    cudaFree(memory);
  }

  void Report(const char* violation) {
    std::lock_guard lock(machine.mutex);
    machine.violations.push_back(violation);
  }

  void Finish(const std::vector<Buffer>& results) {
    const AsXla role;
    for (const Buffer& result : results) {
      cudaMemcpyAsync(result.host, result.device, result.bytes, kDeviceToHost, stream());
    }
    cudaStreamSynchronize(stream());
    cudaStreamDestroy(stream());
    for (void* memory : placed_) cudaFree(memory);
  }

 private:
  Queue queue_;
  std::vector<void*> placed_;
};

}  // namespace

extern "C" XLA_FFI_Handler* double_wrap_cuda_handler(size_t slot, XLA_FFI_Handler* handler) {
  return xla_client::Wrap<Gpu>(slot, handler);
}
