// Our own CUDA kernels, each as the struct of its arguments. The host and the device share this.
//
// A kernel has one-dimensional blocks of kThreads threads. `bounds` points to device memory, so
// that launching it needs no wait.
#pragma once

#include "core/matrix.h"

namespace jaxmg::cuda {

inline constexpr int kWarp = 32;
// The width of the band and of a panel: a lane for each row or column.
inline constexpr int kBand = kWarp;

// The shared memory of a kernel that needs more than the 48 KB that it can have without asking.
template <typename Kernel>
inline constexpr int kLargeSharedBytes = 0;

// QR factorisation of a window of at most kBand columns. Cooperative.
template <typename T>
struct FactorPanel {
  static constexpr int kThreads = 256;  // each stands for one row
  Matrix<T> a;
  const Bounds* bounds;
  Matrix<T> t;
  T* sums;            // scratch of 2 (blocks + 1) kBand entries
  int32_t* arrivals;  // zero at the start
};

// From a band matrix to a tridiagonal one. Cooperative; a block for each sweep in flight.
template <typename T>
struct ChaseBulges {
  static constexpr int kThreads = 128;
  Matrix<T> band, reflectors;
  const int32_t* first_block;
  int32_t size;
  int32_t* steps_done;  // by each sweep; zero at the start
};

// The way back through the sweeps. A block for each panel of kWarp vectors.
template <typename T>
struct ApplyGroups {
  static constexpr int kThreads = 256;  // a warp for each group
  T* x;
  int64_t length;
  const T* reflectors;
  int32_t groups, steps;
  const int32_t* first_group;
};

template <typename T>
struct SwapRows {
  static constexpr int kThreads = 256;
  Matrix<T> a;
  const Bounds* bounds;
  const int32_t* swaps;
  int32_t count;
};

// A warp for each root. Every matrix has a column for each equation. T is real.
template <typename T>
struct SecularRoots {
  static constexpr int kThreads = 128;
  Matrix<T> poles, weights, below;
  Matrix<bool> wanted;
  Matrix<T> origin, offset;
};

// to(i, j) = from(picks[i], j), or zero if there is no such row. Null picks copy the matrix.
template <typename T>
struct GatherRows {
  static constexpr int kThreads = 256;
  Matrix<T> from, to;
  const int32_t* picks;
};

// to(i, j) = from(i, j) if first_row + i >= tops[j], and else zero.
template <typename T>
struct CopyStaircase {
  static constexpr int kThreads = 256;
  Matrix<T> from, to;
  const int32_t* tops;
  int64_t first_row;
};

// a(i, j) *= conj(factors[j])
template <typename T>
struct ScaleColumns {
  static constexpr int kThreads = 256;
  Matrix<T> a;
  const T* factors;
};

// If info is 0, makes it the position of the first diagonal entry that is not positive. One block.
template <typename T>
struct FindBadPivot {
  static constexpr int kThreads = kWarp;
  Matrix<T> a;
  int32_t* info;
};

// The module of a type has an entry point `jaxmg_<name>` for each of these.
// clang-format off
#define JAXMG_KERNELS_OF_ALL_TYPES(X)                                                            \
  X(FactorPanel) X(ChaseBulges) X(ApplyGroups) X(SwapRows) X(GatherRows) X(CopyStaircase)        \
  X(ScaleColumns) X(FindBadPivot)
#define JAXMG_KERNELS_OF_REAL_TYPES(X) X(SecularRoots)
// clang-format on

}  // namespace jaxmg::cuda
