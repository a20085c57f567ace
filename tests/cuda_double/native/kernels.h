// The product's own kernels, compiled from their source for the emulator.
#pragma once

#include <functional>
#include <vector>

#include "emulator.h"
#include "extent.h"

namespace imitation {

// A kernel with a copy of its parameter.
struct BoundKernel {
  Extents extents;
  std::function<void()> check_start, thread, corrupt;
};

struct Kernel {
  const char* name;
  int threads;
  size_t shared_bytes;  // of the dynamic kind
  bool waits;           // for other blocks
  BoundKernel (*bind)(const void* parameter, int64_t blocks);
};

// `type` is a letter of BLAS.
const std::vector<Kernel>& KernelsOfModule(char type, bool for_tensor_cores);

}  // namespace imitation
