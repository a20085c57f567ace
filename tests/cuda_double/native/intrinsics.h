// The twin for CPUs of cuda/device/intrinsics.cuh, and of the CUDA built-ins that the kernels use.
#pragma once

#include <math.h>

#include <cstring>

#include "emulator.h"

#define __device__
#define __forceinline__ inline __attribute__((always_inline))
#define threadIdx (imitation::running->thread_index)
#define blockIdx (imitation::running->block_index)
#define blockDim (imitation::running->block_size)
#define gridDim (imitation::running->grid_size)

// The search for races sets these to what the PTX of intrinsics.cuh says.
#ifndef ORDER_OF_LOAD
#define ORDER_OF_LOAD __ATOMIC_ACQUIRE
#define ORDER_OF_STORE __ATOMIC_RELEASE
#define ORDER_OF_ADD __ATOMIC_RELEASE
#endif

inline void __syncthreads(const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
  imitation::SyncBlock(file, line);
}

inline void __syncwarp() { imitation::SyncWarp(); }

inline void __nanosleep(unsigned) { imitation::Sleep(); }

template <typename T>
T __shfl_sync(unsigned mask, T value, int lane) {
  static_assert(sizeof(T) == 4 || sizeof(T) == 8);
  uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof value);
  bits = imitation::Shuffle(mask, bits, lane);
  std::memcpy(&value, &bits, sizeof value);
  return value;
}

namespace jaxmg::cuda {

inline constexpr int kMostPolls = imitation::kMostPolls;

template <typename Contents>
Contents& LargeShared() {
  static char type;
  return *static_cast<Contents*>(imitation::SharedMemory(&type, sizeof(Contents)));
}

template <typename Contents>
Contents& Shared() {
  static_assert(sizeof(Contents) <= imitation::kSharedBytes);
  return LargeShared<Contents>();
}

inline void MeetOtherWarps() { __syncthreads(); }

inline void MultiplyOnTensorCores(double (&c)[4], const double (&a)[4], const double (&b)[2]) {
  imitation::MultiplyTiles(c, a, b);
}

// The target is undefined from the start of a copy, and right only after the wait.
inline void StartCopy(double* to, const double* from) {
  auto& [copies, count] = imitation::running->pending;
  copies.at(count++) = {to, from};
  *to = NAN;
}

inline void AwaitCopies() {
  auto& [copies, count] = imitation::running->pending;
  for (; count > 0; --count) *copies[count - 1].to = *copies[count - 1].from;
}

template <int kCount, typename T>
void PrefetchRow(const T*) {}

inline int LoadAcquire(const int* flag) { return __atomic_load_n(flag, ORDER_OF_LOAD); }

inline void StoreRelease(int* flag, int value) {
  __atomic_store_n(flag, value, ORDER_OF_STORE);
  imitation::WakeSleepers();
}

inline void AddRelease(int* counter, int value) {
  __atomic_fetch_add(counter, value, ORDER_OF_ADD);
  imitation::WakeSleepers();
}

}  // namespace jaxmg::cuda
