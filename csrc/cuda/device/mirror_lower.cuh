// Makes a matrix Hermitian, from its lower triangle. Tiles are turned in shared memory.
#pragma once

#include "cuda/device/threads.cuh"

namespace jaxmg::cuda {

template <typename T>
__device__ __forceinline__ void Run(const MirrorLower<T>& kernel) {
  constexpr int kWarps = MirrorLower<T>::kThreads / kWarp;
  auto& tile = Shared<T[kWarp][kWarp + 1]>();
  const Matrix<T> a = kernel.a.Window(*kernel.bounds);
  const int64_t order = a.rows < a.cols ? a.rows : a.cols, tiles = CeilDiv(order, kWarp);

  for (int64_t index = blockIdx.x; index < tiles * tiles; index += gridDim.x) {
    const int64_t top = index % tiles * kWarp, left = index / tiles * kWarp;
    if (top < left) continue;
#pragma unroll
    for (int k = 0; k < kWarp / kWarps; ++k) {
      const int col = Warp() + k * kWarps;
      const int64_t i = top + Lane(), j = left + col;
      if (j <= i && i < order) tile[col][Lane()] = a(i, j);
    }
    __syncthreads();
#pragma unroll
    for (int k = 0; k < kWarp / kWarps; ++k) {
      const int row = Warp() + k * kWarps;
      const int64_t i = top + row, j = left + Lane();
      if (j <= i && i < order) {
        a(j, i) = i == j ? FromReal<T>(RealPart(tile[Lane()][row])) : Conjugate(tile[Lane()][row]);
      }
    }
    __syncthreads();
  }
}

}  // namespace jaxmg::cuda
