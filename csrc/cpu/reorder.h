// CPU forms of the kernels that only move numbers.
#pragma once

#include <sys/mman.h>

#include <numeric>
#include <span>
#include <utility>

#include "cpu/tiles.h"

namespace jaxmg::cpu {

// XLA maps fresh memory for each call. Faulting it in by huge pages is five times as fast.
template <typename T>
Matrix<T> InHugePages(Matrix<T> out) {
#ifdef MADV_HUGEPAGE
  constexpr uintptr_t kHugePage = 2 << 20;
  const uintptr_t begin = (reinterpret_cast<uintptr_t>(out.data) + kHugePage - 1) & -kHugePage;
  const uintptr_t end = reinterpret_cast<uintptr_t>(out.Column(out.cols)) & -kHugePage;
  if (begin < end) madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);  // a hint
#endif
  return out;
}

// The columns of a strip are short and far apart, so the processor does not foresee them.
inline constexpr int64_t kColumnsAhead = 4;

// Column j of `out` is column wanted[j] of a, if there is such a column.
template <typename T>
void PackStrip(Matrix<T> a, const int32_t* wanted, Matrix<T> out) {
  auto exists = [&](int64_t j) { return j < out.cols && wanted[j] >= 0 && wanted[j] < a.cols; };
  for (int64_t j = 0; j < out.cols; ++j) {
    if (exists(j + kColumnsAhead)) Prefetch(a.Column(wanted[j + kColumnsAhead]), out.rows);
    if (exists(j)) std::copy_n(a.Column(wanted[j]), out.rows, out.Column(j));
  }
}

// Column j of a becomes column source[j] of `packed`, or zero if there is no such column. From
// column `count` on, only the zeros are written.
template <typename T>
void UnpackStrip(Matrix<T> a, Matrix<T> packed, const int32_t* source, int64_t count) {
  for (int64_t j = 0; j < a.cols; ++j) {
    if (source[j] >= packed.cols) {
      std::fill_n(a.Column(j), a.rows, T(0));
    } else if (j < count) {
      if (j + kColumnsAhead < a.cols) Prefetch(a.Column(j + kColumnsAhead), a.rows);
      std::copy_n(packed.Column(source[j]), a.rows, a.Column(j));
    }
  }
}

// Column j of `out` is row wanted[j] of a, or zero if there is no such row.
template <typename T>
void TakeColumns(Matrix<T> a, const int32_t* wanted, Matrix<T> out) {
  // Shards often have a stride of a power of two, at which few lines fit in the cache together.
  constexpr int64_t kAtOnce = 8;
  for (int64_t first = 0; first < a.cols; first += kAtOnce) {
    const int64_t last = std::min(first + kAtOnce, a.cols);
    for (int64_t j = 0; j < out.cols; ++j) {
      const int64_t row = wanted[j];
      if constexpr (!kIsComplex<T>) {
        const bool starts_run = j + 4 <= out.cols && row + 4 <= a.rows &&
                                wanted[j + 1] == row + 1 && wanted[j + 2] == row + 2 &&
                                wanted[j + 3] == row + 3;
        if (starts_run && last - first == kAtOnce) {
          for (int64_t i = first; i < last; i += 4) {
            MoveSquare<true>(&a(row, i), a.stride, &out(i, j), out.stride);
          }
          j += 3;
          continue;
        }
      }
      for (int64_t i = first; i < last; ++i) out(i, j) = row < a.rows ? a(row, i) : T(0);
    }
  }
}

// Swaps row i with row swaps[i], in turn, if there are such rows.
template <typename T>
void SwapRows(Matrix<T> a, std::span<const int32_t> swaps) {
  const int64_t count = std::min(std::ssize(swaps), a.rows);
  for (int64_t j = 0; j < a.cols; ++j) {
    const T* next = a.Column(std::min(j + 1, a.cols - 1));
    for (int64_t i = 0; i < count; ++i) {
      if (swaps[i] < 0 || swaps[i] >= a.rows) continue;
      __builtin_prefetch(next + swaps[i]);
      std::swap(a(i, j), a(swaps[i], j));
    }
  }
}

inline void SwapsToPermutation(std::span<const int32_t> swaps, int32_t* permutation) {
  std::iota(permutation, permutation + swaps.size(), 0);
  for (size_t i = 0; i < swaps.size(); ++i) {
    // After a failure, the swaps may be anything.
    if (static_cast<size_t>(swaps[i]) < swaps.size())
      std::swap(permutation[i], permutation[swaps[i]]);
  }
}

}  // namespace jaxmg::cpu
