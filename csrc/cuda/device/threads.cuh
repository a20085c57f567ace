// How the threads of a warp, and the blocks of a grid, work together.
#pragma once

#include "cuda/device/arithmetic.cuh"
#include "cuda/device/kernels.h"

namespace jaxmg::cuda {

inline constexpr unsigned kAllLanes = 0xffffffff;

__device__ inline int Lane() { return threadIdx.x % kWarp; }
__device__ inline int Warp() { return threadIdx.x / kWarp; }

// The x of another lane.
template <typename R>
__device__ R Shuffle(R x, int lane) {
  return __shfl_sync(kAllLanes, x, lane);
}
template <typename R>
__device__ Complex<R> Shuffle(Complex<R> x, int lane) {
  return {Shuffle(x.re, lane), Shuffle(x.im, lane)};
}

// Every lane gets the same bits, since `combine` commutes.
template <typename T, typename Combine>
__device__ T WarpReduce(T x, Combine combine) {
#pragma unroll
  for (int distance = kWarp / 2; distance > 0; distance /= 2) {
    x = combine(x, Shuffle(x, Lane() ^ distance));
  }
  return x;
}

template <typename T>
__device__ T WarpSum(T x) {
  return WarpReduce(x, [](T a, T b) { return a + b; });
}

// Holds the block until another has raised a counter to `goal`, and makes that one's earlier writes
// visible. `gave_up` is in shared memory. Once a wait has timed out it stays set, and no later one
// waits; the caller then computes NaN, which every device reports as a status. A trap would
// instead destroy this device's context, and leave the others in their next collective.
//
// In the machine code all threads load `gave_up`, though only thread 0 uses it. So that racecheck
// reports no race, it is written only on a time-out, and a barrier must follow its clearing.
__device__ inline void AwaitCount(const int32_t* counter, int goal, bool& gave_up) {
  if (threadIdx.x == 0) {
    for (int polls = 0; !gave_up && LoadAcquire(counter) < goal; ++polls) {
      if (polls == kMostPolls) gave_up = true;
      __nanosleep(20);
    }
  }
  __syncthreads();
}

}  // namespace jaxmg::cuda
