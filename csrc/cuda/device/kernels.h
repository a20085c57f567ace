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
  const Bounds* bounds;  // null for the whole of a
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

// On tensor cores, the reflectors of a block act in bundles of this many.
inline constexpr int kBundle = 8;

// Makes -T of each bundle, row by row. A block of threads for each block of reflectors.
template <typename T>
struct CoupleBundles {
  static constexpr int kThreads = kBand * kBundle;
  const T* reflectors;
  T* minus_t;
};

// Does the job of ApplyGroups on tensor cores. A block for each share of a panel.
template <typename T>
struct ApplyBundles {
  static constexpr int kThreads = ApplyGroups<T>::kThreads;
  static constexpr int kFewestVectors = 16;
  static constexpr int kMostVectors = sizeof(T) == 16 ? 16 : 32;  // that fit a warp's registers
  ApplyGroups<T> job;
  const T* minus_t;
  int32_t vectors;  // in a share: the fewest or the most
};
template <typename T>
inline constexpr int kLargeSharedBytes<ApplyBundles<T>> = 163 << 10;  // all that an A100 has

// a(j, i) = conj(a(i, j)) for j < i, and the diagonal becomes real, in a square window.
template <typename T>
struct MirrorLower {
  static constexpr int kThreads = 256;
  Matrix<T> a;
  const Bounds* bounds;
};

// B <- op(A)^-1 B or B op(A)^-1, for a triangle of order kBand at most. A thread for each vector.
template <typename T>
struct SolveTriangle {
  static constexpr int kThreads = 128;
  Matrix<T> a, b;
  bool on_left, lower, adjoint, unit_diagonal;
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

// Three copies between matrices of one shape.
template <typename T>
struct CopyThree {
  static constexpr int kThreads = 256;
  Matrix<T> from[3], to[3];
};

// Sums `count` matrices like `sum`, which lie end to end in `parts`, and `sum` too if `adds`.
template <typename T>
struct SumParts {
  static constexpr int kThreads = 256;
  Matrix<T> sum;
  const T* parts;
  int32_t count, adds;
};

// to(i, j) = from(i, j) if first_row + i >= tops[j], and else zero.
template <typename T>
struct CopyStaircase {
  static constexpr int kThreads = 256;
  Matrix<T> from, to;
  const int32_t* tops;
  int64_t first_row;
};

// Moves the entries with i <= j + diagonal, and leaves ones on that diagonal and zeros above it.
template <typename T>
struct MoveUpper {
  static constexpr int kThreads = 256;
  Matrix<T> from, to;
  int64_t diagonal;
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

// Makes info the position of the first zero on the diagonal, or 0. One block.
template <typename T>
struct FindZeroPivot {
  static constexpr int kThreads = kWarp;
  Matrix<T> a;
  int32_t* info;
};

// The module of a type has an entry point `jaxmg_<name>` for each of these.
// clang-format off
#define JAXMG_KERNELS_OF_ALL_TYPES(X)                                                            \
  X(FactorPanel) X(ChaseBulges) X(ApplyGroups) X(SwapRows) X(GatherRows) X(CopyStaircase)        \
  X(ScaleColumns) X(FindBadPivot) X(FindZeroPivot) X(MirrorLower) X(CopyThree) X(SumParts)    \
  X(MoveUpper) X(SolveTriangle)
#define JAXMG_KERNELS_OF_REAL_TYPES(X) X(SecularRoots)
// Only for float64 and complex128, on GPUs with fast tensor cores for them.
#define JAXMG_KERNELS_OF_TENSOR_CORES(X) X(CoupleBundles) X(ApplyBundles)
// clang-format on

}  // namespace jaxmg::cuda
