// The small kernels that the provider needs beside cuBLAS and cuSOLVER.
#pragma once

#include "cuda/device/threads.cuh"

namespace jaxmg::cuda {

// Calls visit(i, j) for this thread's entries. A warp takes consecutive rows of one column.
template <typename T, typename Visit>
__device__ __forceinline__ void ForEachEntry(Matrix<T> a, Visit visit) {
  const int64_t pieces = CeilDiv(a.rows, blockDim.x);
  for (int64_t piece = blockIdx.x; piece < pieces * a.cols; piece += gridDim.x) {
    const int64_t i = piece % pieces * blockDim.x + threadIdx.x;
    if (i < a.rows) visit(i, piece / pieces);
  }
}

template <typename T>
__device__ __forceinline__ void Run(const GatherRows<T>& kernel) {
  ForEachEntry(kernel.to, [&](int64_t i, int64_t j) {
    const int64_t row = kernel.picks ? kernel.picks[i] : i;
    kernel.to(i, j) = 0 <= row && row < kernel.from.rows ? kernel.from(row, j) : T{};
  });
}

template <typename T>
__device__ __forceinline__ void Run(const CopyThree<T>& kernel) {
  ForEachEntry(kernel.to[0], [&](int64_t i, int64_t j) {
    const T entries[] = {kernel.from[0](i, j), kernel.from[1](i, j), kernel.from[2](i, j)};
#pragma unroll
    for (int k = 0; k < 3; ++k) kernel.to[k](i, j) = entries[k];
  });
}

template <typename T>
__device__ __forceinline__ void Run(const SumParts<T>& kernel) {
  const int64_t rows = kernel.sum.rows, step = rows * kernel.sum.cols;
  ForEachEntry(kernel.sum, [&](int64_t i, int64_t j) {
    T sum{};
#pragma unroll 8
    for (int part = 0; part < kernel.count; ++part) {
      sum = sum + kernel.parts[part * step + j * rows + i];
    }
    kernel.sum(i, j) = kernel.adds ? kernel.sum(i, j) + sum : sum;
  });
}

template <typename T>
__device__ __forceinline__ void Run(const CopyStaircase<T>& kernel) {
  ForEachEntry(kernel.to, [&](int64_t i, int64_t j) {
    kernel.to(i, j) = kernel.first_row + i >= kernel.tops[j] ? kernel.from(i, j) : T{};
  });
}

template <typename T>
__device__ __forceinline__ void Run(const MoveUpper<T>& kernel) {
  ForEachEntry(kernel.to, [&](int64_t i, int64_t j) {
    if (i > j + kernel.diagonal) return;
    kernel.to(i, j) = kernel.from(i, j);
    kernel.from(i, j) = FromReal<T>(i == j + kernel.diagonal);
  });
}

template <typename T>
__device__ __forceinline__ void Run(const ScaleColumns<T>& kernel) {
  ForEachEntry(kernel.a, [&](int64_t i, int64_t j) {
    kernel.a(i, j) = kernel.a(i, j) * Conjugate(kernel.factors[j]);
  });
}

// The position, counted from 1, of the first diagonal entry that `is_bad`, or 0. For one warp.
template <typename T, typename IsBad>
__device__ __forceinline__ int FirstOnDiagonal(Matrix<T> a, IsBad is_bad) {
  const int order = a.rows < a.cols ? a.rows : a.cols;
  int first = order;
  for (int j = order - 1 - Lane(); j >= 0; j -= kWarp) {
    if (is_bad(a(j, j))) first = j;
  }
  first = WarpReduce(first, [](int a, int b) { return a < b ? a : b; });
  return first < order ? first + 1 : 0;
}

template <typename T>
__device__ __forceinline__ void Run(const FindBadPivot<T>& kernel) {
  const int first = FirstOnDiagonal(kernel.a, [](T pivot) { return !(RealPart(pivot) > 0); });
  if (Lane() == 0 && *kernel.info == 0) *kernel.info = first;
}

template <typename T>
__device__ __forceinline__ void Run(const FindZeroPivot<T>& kernel) {
  const int first = FirstOnDiagonal(kernel.a, [](T pivot) { return pivot == T{}; });
  if (Lane() == 0) *kernel.info = first;
}

}  // namespace jaxmg::cuda
