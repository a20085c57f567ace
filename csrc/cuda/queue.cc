#include "cuda/queue.h"

#include <atomic>
#include <chrono>
#include <thread>
#include <utility>

namespace jaxmg::cuda {
namespace {

std::atomic<double> stream_timeout = 1800;

}  // namespace

void SetStreamTimeout(double seconds) { stream_timeout = seconds; }

Queue::Queue(Stream stream, ffi::ScratchAllocator scratch)
    : stream_(stream), scratch_(std::move(scratch)), gpu_(Gpu::Current()), lock_(gpu_.Lock()) {}

std::span<const int32_t> Queue::Read(const Descriptor& descriptor) {
  descriptor_.resize(descriptor.element_count());
  ToHost(descriptor.typed_data(), descriptor_.data(), descriptor.size_bytes());
  return descriptor_;
}

// A copy to pageable memory would block inside the driver, behind any collective on the stream.
void Queue::ToHost(const void* from, void* to, size_t bytes) {
  const std::span<std::byte> pinned = std::as_writable_bytes(gpu_.pinned());
  for (size_t first = 0; first < bytes; first += pinned.size()) {
    const size_t count = std::min(pinned.size(), bytes - first);
    Cuda().cuMemcpyDtoHAsync_v2(pinned.data(), Address(from) + first, count, stream_);
    Wait();
    std::copy_n(pinned.data(), count, static_cast<std::byte*>(to) + first);
  }
}

// It waits for the last piece too, since a handler on another stream may use the pinned memory
// next.
void Queue::FromHost(const void* from, void* to, size_t bytes) {
  const std::span<std::byte> pinned = std::as_writable_bytes(gpu_.pinned());
  for (size_t first = 0; first < bytes; first += pinned.size()) {
    const size_t count = std::min(pinned.size(), bytes - first);
    std::copy_n(static_cast<const std::byte*>(from) + first, count, pinned.data());
    Cuda().cuMemcpyHtoDAsync_v2(Address(to) + first, pinned.data(), count, stream_);
    Wait();
  }
}

// cuEventSynchronize spins too, but has no deadline. The stream itself may never be idle, if other
// threads keep it fed.
void Queue::Wait() {
  using Seconds = std::chrono::duration<double>;
  const auto start = std::chrono::steady_clock::now();
  Cuda().cuEventRecord(gpu_.event(), stream_);
  const auto& query = Cuda().cuEventQuery;
  DriverStatus status;
  while ((status = query.unchecked(gpu_.event())) == DriverStatus::kNotReady) {
    if (Seconds(std::chrono::steady_clock::now() - start).count() > stream_timeout) {
      Fail("the work before it has not ended in ", stream_timeout.load(),
           " s. Another device or process has probably failed");
    }
    std::this_thread::yield();
  }
  Check(query.name, status);
}

void Queue::CopyBytes(const void* from, void* to, size_t bytes) {
  if (bytes > 0) Cuda().cuMemcpyDtoDAsync_v2(Address(to), Address(from), bytes, stream_);
}

int Queue::Narrow(int64_t size) {
  if (!std::in_range<int>(size)) Fail("the size ", size, " exceeds CUDA's 2^31 - 1");
  return static_cast<int>(size);
}

BlasHandle Queue::Blas() {
  constexpr size_t kWorkspaceBytes = 32 << 20;  // NVIDIA's advice for Hopper
  if (!std::exchange(blas_is_set_, true)) {
    Cuda().cublasSetStream_v2(gpu_.blas(), stream_);  // which forgets the workspace
    Cuda().cublasSetWorkspace_v2(gpu_.blas(), Allocate(kWorkspaceBytes), kWorkspaceBytes);
  }
  return gpu_.blas();
}

SolverHandle Queue::Solver() {
  Cuda().cusolverDnSetStream(gpu_.solver(), stream_);
  return gpu_.solver();
}

void* Queue::Allocate(size_t bytes) {
  // cuBLAS needs an alignment of 256, and XLA promises no more than 16.
  constexpr size_t kPromised = 16, kNeeded = 256;
  const std::optional<void*> memory = scratch_.Allocate(bytes + kNeeded, kPromised);
  if (!memory) {
    Fail("XLA has no room for ", bytes,
         " bytes of scratch memory. Free other arrays, or raise XLA_CLIENT_MEM_FRACTION");
  }
  return reinterpret_cast<void*>((Address(*memory) + kNeeded - 1) / kNeeded * kNeeded);
}

}  // namespace jaxmg::cuda
