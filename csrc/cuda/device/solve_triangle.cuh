// Substitution with a small triangle, for many vectors.
//
// A thread keeps one vector in its registers, and the block shares the triangle. Every case becomes
// M x = b for a lower M: a row vector takes the transpose, and an upper triangle the reverse order.
#pragma once

#include "cuda/device/threads.cuh"

namespace jaxmg::cuda {

template <typename T>
__device__ __forceinline__ void Run(const SolveTriangle<T>& kernel) {
  const int order = kernel.a.rows;
  const bool transposes = kernel.on_left == kernel.adjoint, reverses = kernel.lower == transposes;
  const auto place = [&](int i) { return reverses ? order - 1 - i : i; };

  // Each column of M from the diagonal down, with the reciprocal of its first entry.
  auto& columns = Shared<T[kBand][kBand]>();
  for (int j = Warp(); j < order; j += kernel.kThreads / kWarp) {
    const int i = j + Lane();
    T entry = FromReal<T>(i == j);
    if (i < order && (i > j || !kernel.unit_diagonal)) {
      entry = transposes ? kernel.a(place(j), place(i)) : kernel.a(place(i), place(j));
      if (kernel.adjoint) entry = Conjugate(entry);
      if (i == j) entry = Reciprocal(entry);
    }
    columns[j][Lane()] = entry;
  }
  __syncthreads();

  const Matrix<T> b = kernel.b;
  const int64_t vector = int64_t{blockIdx.x} * kernel.kThreads + threadIdx.x;
  if (vector >= (kernel.on_left ? b.cols : b.rows)) return;
  T* const x = kernel.on_left ? &b(place(0), vector) : &b(vector, place(0));
  const int64_t step = (kernel.on_left ? 1 : b.stride) * (reverses ? -1 : 1);

  // The entries from j on. They move up in each step, since a register cannot have an index.
  T rest[kBand];
#pragma unroll
  for (int k = 0; k < kBand; ++k) rest[k] = k < order ? x[k * step] : T{};
#pragma unroll 1
  for (int j = 0; j < order; ++j) {
    const T found = rest[0] * columns[j][0];
    x[j * step] = found;
#pragma unroll
    for (int k = 1; k < kBand; ++k) rest[k - 1] = MultiplyAdd(-found, columns[j][k], rest[k]);
  }
}

}  // namespace jaxmg::cuda
