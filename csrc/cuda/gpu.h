// What is kept of each GPU between calls.
//
// Making it allocates and loads code, which can deadlock the driver while another device waits in
// a collective. So the self-test in Python has it all made, before the first routine runs.
#pragma once

#include <array>
#include <map>
#include <mutex>
#include <set>
#include <span>
#include <string>
#include <string_view>

#include "cuda/library.h"

namespace jaxmg::cuda {

// Those of the GPUs that the driver sees, as in sm_90.
std::set<int> Architectures();

// Whether the driver loads all of a library's code at once, and not each kernel when it first runs.
bool LoadsEagerly();

// Whether the module of a scalar type, by its place in BLAS's order, has kernels for tensor cores.
// Most kinds of GPU have none for float64, or slow ones.
bool HasTensorCoreKernels(int type, int architecture);
// They serve unless this forbids it, as it does when their self-test has failed.
void AllowTensorCores(int type, bool allowed);

// Supplies the module of a scalar type.
void InstallImage(int type, int architecture, std::string image);

struct LoadedKernel {
  Function function;
  int resident_blocks;  // that the whole GPU can hold at once
};

// Nothing in it is ever destroyed: XLA's threads, and its contexts, may outlive static objects.
class Gpu {
 public:
  // That of this thread's context, which XLA makes current for a handler.
  static Gpu& Current();

  // All that follows needs this lock.
  std::unique_lock<std::mutex> Lock();

  BlasHandle blas() const { return blas_; }
  SolverHandle solver() const { return solver_; }
  Event event() const { return event_; }
  std::span<int32_t> pinned() const { return {pinned_, kPinnedEntries}; }
  const LoadedKernel& Kernel(int type, std::string_view name);
  bool UsesTensorCores(int type);

 private:
  static constexpr size_t kPinnedEntries = 1 << 18;
  using Kernels = std::map<std::string_view, LoadedKernel>;

  const Kernels& KernelsOf(int type);
  Kernels Load(int type) const;

  std::mutex mutex_;
  BlasHandle blas_ = nullptr;
  SolverHandle solver_ = nullptr;
  Event event_ = nullptr;
  int32_t* pinned_ = nullptr;
  std::array<Kernels, 4> kernels_;
};

}  // namespace jaxmg::cuda
