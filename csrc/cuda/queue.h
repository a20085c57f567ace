// One handler's use of XLA's stream and scratch memory, and of its GPU.
#pragma once

#include <span>
#include <tuple>
#include <vector>

#include "cuda/device/kernels.h"
#include "cuda/gpu.h"
#include "ffi/buffers.h"

namespace jaxmg::cuda {

// How long a handler waits for the work before it, which may be a collective with a dead peer.
void SetStreamTimeout(double seconds);

template <template <typename> class Kernel>
inline constexpr const char* kKernelName = nullptr;
#define JAXMG_NAME(Kernel) \
  template <>              \
  inline constexpr const char* kKernelName<Kernel> = #Kernel;
JAXMG_KERNELS_OF_ALL_TYPES(JAXMG_NAME)
JAXMG_KERNELS_OF_REAL_TYPES(JAXMG_NAME)
JAXMG_KERNELS_OF_TENSOR_CORES(JAXMG_NAME)
#undef JAXMG_NAME

class Queue {
 public:
  static constexpr char kName[] = "CUDA";

  using Context = std::tuple<Stream, ffi::ScratchAllocator>;
  static auto Bind() {
    return ffi::Ffi::Bind().Ctx<ffi::PlatformStream<Stream>>().Ctx<ffi::ScratchAllocator>();
  }
  Queue(Stream stream, ffi::ScratchAllocator scratch);

  // These three wait for the stream. No other member does.
  std::span<const int32_t> Read(const Descriptor& descriptor);
  void ToHost(const void* from, void* to, size_t bytes);
  void FromHost(const void* from, void* to, size_t bytes);

  // XLA takes it back when the handler returns, but gives it only to later work on the stream.
  template <typename T>
  Matrix<T> Scratch(int64_t rows, int64_t cols) {
    const int64_t stride = std::max<int64_t>(rows, 1);
    return {static_cast<T*>(Allocate(stride * cols * sizeof(T))), rows, cols, stride};
  }

  void CopyBytes(const void* from, void* to, size_t bytes);

  template <typename T>
  void Zero(T* entries, int64_t count) {
    if (count > 0) Cuda().cuMemsetD8Async(Address(entries), 0, count * sizeof(T), stream_);
  }

  int32_t* ZeroedCounters(int64_t count) {
    int32_t* counters = Scratch<int32_t>(count, 1).data;
    Zero(counters, count);
    return counters;
  }

  template <typename T>
  bool UsesTensorCores() {
    return gpu_.UsesTensorCores(kTypeIndex<T>);
  }

  // How many blocks of a kernel the GPU runs at once, up to those `wanted`.
  template <template <typename> class Kernel, typename T>
  int64_t Resident(int64_t wanted) {
    return std::min<int64_t>(wanted, Loaded<Kernel, T>().resident_blocks);
  }

  template <template <typename> class Kernel, typename T>
  void Launch(int64_t blocks, Kernel<T> kernel) {
    if (blocks == 0) return;
    void* parameter = &kernel;
    Cuda().cuLaunchKernel(Loaded<Kernel, T>().function, Narrow(blocks), 1, 1, kernel.kThreads, 1, 1,
                          kLargeSharedBytes<Kernel<T>>, stream_, &parameter, nullptr);
  }

  // For blocks that wait for each other: the driver runs them all at once, or refuses.
  template <template <typename> class Kernel, typename T>
  void LaunchTogether(int64_t blocks, Kernel<T> kernel) {
    void* parameter = &kernel;
    Cuda().cuLaunchCooperativeKernel(Loaded<Kernel, T>().function, Narrow(blocks), 1, 1,
                                     kernel.kThreads, 1, 1, 0, stream_, &parameter);
  }

 protected:
  static int Narrow(int64_t size);

  // These work on the stream.
  BlasHandle Blas();
  SolverHandle Solver();

 private:
  template <template <typename> class Kernel, typename T>
  const LoadedKernel& Loaded() {
    return gpu_.Kernel(kTypeIndex<T>, kKernelName<Kernel>);
  }

  void* Allocate(size_t bytes);
  void Wait();

  Stream stream_;
  ffi::ScratchAllocator scratch_;
  Gpu& gpu_;
  std::unique_lock<std::mutex> lock_;
  std::vector<int32_t> descriptor_;
  bool blas_is_set_ = false;
};

}  // namespace jaxmg::cuda
