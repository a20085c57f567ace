// The factor T of each bundle of the sweeps' reflectors: H_0 H_1 ... H_7 = I - V T V^H.
#pragma once

#include "cuda/device/threads.cuh"

namespace jaxmg::cuda {
namespace coupling {

template <typename T>
struct Memory {
  T stored[kBand][kBand + 1];      // a reflector to a row, with tau in the place of its leading 1
  T overlaps[kBand][kBundle + 1];  // V^H V of each bundle, above the diagonal
};

}  // namespace coupling

template <typename T>
__device__ __forceinline__ void Run(const CoupleBundles<T>& kernel) {
  auto& [stored, overlaps] = Shared<coupling::Memory<T>>();
  const int64_t block = blockIdx.x;
  for (int i = threadIdx.x; i < kBand * kBand; i += blockDim.x) {
    stored[i / kBand][i % kBand] = kernel.reflectors[block * kBand * kBand + i];
  }
  __syncthreads();

  // Each reflector starts one row below the one before.
  const int own = threadIdx.x / kBundle, col = threadIdx.x % kBundle;
  const int row = own % kBundle, first = own - row;
  if (const int shift = col - row; shift > 0) {
    T sum = Conjugate(stored[own][shift]);
    for (int i = 1; i + shift < kBand; ++i) {
      sum = MultiplyAdd(Conjugate(stored[own][i + shift]), stored[first + col][i], sum);
    }
    overlaps[own][col] = sum;
  }
  __syncthreads();

  // T(i, j) = -tau_j sum of T(i, k) v_k^H v_j over i <= k < j. One thread makes a row.
  if (col > 0) return;
  T t[kBundle];
#pragma unroll
  for (int j = 0; j < kBundle; ++j) {
    T sum{};
#pragma unroll
    for (int k = 0; k < j; ++k) sum = MultiplyAdd(t[k], overlaps[first + k][j], sum);
    const T tau = stored[first + j][0];
    t[j] = j == row ? tau : -(tau * sum);
    kernel.minus_t[(block * kBand + own) * kBundle + j] = -t[j];
  }
}

}  // namespace jaxmg::cuda
