// What the kernels in this folder need of a platform.
//
// Matrices and pointers are in the platform's memory, which the kernels never read themselves.
// Work may run later, but runs in order. Any matrix may be empty.
#pragma once

#include <array>
#include <concepts>
#include <cstddef>

#include "core/matrix.h"

namespace jaxmg {

// The values are BLAS's letters.
enum class Op : char { kNone = 'N', kAdjoint = 'C' };
enum class Side : char { kLeft = 'L', kRight = 'R' };

struct Triangle {
  bool lower;
  Op op = Op::kNone;
  bool unit_diagonal = false;
};

// How a platform wants a staircase cut into products.
struct StaircaseBlocking {
  int64_t fewest_columns;  // in a product
  int64_t tolerated_drop;  // rows by which an update need not follow the steps
  int64_t run_drop;        // rows by which the steps may fall in one run of a product
  int64_t run_columns;     // at most
};

// It may also have TryUpdate and TryMultiply, to take a whole staircase; see products.h.
template <class P>
concept Provider = requires(P& p, Matrix<double> a, double* factors, int32_t* integers, int64_t n) {
  // C <- alpha op(A) op(B) + beta C
  p.Gemm(1.0, Op::kNone, a, Op::kNone, a, 0.0, a);
  // B <- op(A)^-1 B, or B op(A)^-1
  p.Trsm(Side::kLeft, Triangle{}, a, a);
  // A = L L^H; info is the order of the first minor that is not positive definite, or 0.
  p.Potrf(a, integers);
  // P A = L U; the swaps count from 1, and info is the position of the first zero pivot, or 0.
  p.Getrf(a, integers, integers);
  // These six are as the structs of their names in cuda/device/kernels.h. Sources come first.
  p.Copy(a, a);
  p.CopyThree(std::array{a, a, a}, std::array{a, a, a});
  p.GatherRows(a, integers, a);
  p.CopyStaircase(a, integers, n, a);
  p.MoveUpper(a, n, a);
  p.ScaleColumns(a, factors);
  p.Zero(factors, n);
  // These copy bytes, and return only when the host's side may be used again.
  p.ToHost(factors, factors, sizeof n);
  p.FromHost(factors, factors, sizeof n);
  // Uninitialised, and valid until the handler's work is done.
  { p.template Scratch<double>(n, n) } -> std::same_as<Matrix<double>>;
  // The rows of each partial sum in a product with reflectors: of a staircase, and of a panel.
  { P::template kLongestSum<float> } -> std::convertible_to<int64_t>;
  { P::GramChunk(n, a) } -> std::same_as<int64_t>;
  // The entries of the largest result of AddProduct that is summed in chunks of GramChunk.
  { P::kLargestInParts } -> std::convertible_to<int64_t>;
  // The terms of each partial sum in its other products. Both chunks may depend on the result.
  { P::ProductChunk(n, a) } -> std::same_as<int64_t>;
  // The entries of a copy that is made just before it is used.
  { P::kEntriesInCache } -> std::convertible_to<int64_t>;
  { P::kStaircase } -> std::convertible_to<StaircaseBlocking>;
};

}  // namespace jaxmg
