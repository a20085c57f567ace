// Products and triangular solves, by our own kernels where those are the faster, or else by BLAS.
#pragma once

#include <atomic>
#include <utility>

#include "cpu/blas_threads.h"
#include "cpu/lapack.h"
#include "cpu/own_product.h"
#include "kernels/provider.h"

namespace jaxmg::cpu {

// BLAS keeps the machines with wider vectors. Tests and benchmarks set this either way.
inline std::atomic<bool> prefers_own_products = WidestVector() == 32;

// Ours have one thread.
inline bool UsesOwnProducts() { return prefers_own_products && BlasThreads() == 1; }

template <typename T>
Operand<T> Applied(Op op, Matrix<T> a) {
  return {a, op == Op::kAdjoint};
}

// C <- alpha op(A) op(B) + beta C
template <typename T>
void Gemm(Real<T> alpha, Op op_a, Matrix<T> a, Op op_b, Matrix<T> b, Real<T> beta, Matrix<T> c) {
  if constexpr (!kIsComplex<T>) {
    const bool fills_a_tile = c.rows >= kTileRows<T> && c.cols >= kTileCols;
    if (fills_a_tile && (beta == 0 || beta == 1) && UsesOwnProducts()) {
      for (int64_t j = 0; beta == 0 && j < c.cols; ++j) std::fill_n(c.Column(j), c.rows, T(0));
      return AddOwnProduct(alpha, Applied(op_a, a), Applied(op_b, b).Transposed(), c);
    }
  }
  BlasGemm(alpha, char(op_a), a, char(op_b), b, beta, c);
}

// B <- op(A)^-1 B, or B op(A)^-1. BLAS solves at a fraction of the speed at which it multiplies, so
// A is halved until it is small.
template <typename T>
void Trsm(Side side, Triangle triangle, Matrix<T> a, Matrix<T> b) {
  constexpr int64_t kSmallest = 16;
  const bool on_left = side == Side::kLeft;
  const bool goes_forward = (triangle.lower == (triangle.op == Op::kNone)) == on_left;
  const bool is_small = std::min(b.rows, b.cols) < kSmallest;
  if constexpr (!kIsComplex<T>) {
    if (!is_small && a.rows <= kBlockTerms && UsesOwnProducts()) {
      const Operand<T> x = {b, on_left}, applied = Applied(triangle.op, a);
      const auto solve = goes_forward ? OwnSolve<true, T> : OwnSolve<false, T>;
      return solve(x, on_left ? applied : applied.Transposed(), triangle.unit_diagonal);
    }
  }
  if (is_small || a.rows <= kSmallest) {
    return BlasTrsm(char(side), triangle.lower ? 'L' : 'U', char(triangle.op),
                    triangle.unit_diagonal ? 'U' : 'N', a, b);
  }
  const int64_t n = a.rows, half = (n / kSmallest + 1) / 2 * kSmallest;
  const Matrix<T> coupling =
      triangle.lower ? a.Rows(half, n).Cols(0, half) : a.Rows(0, half).Cols(half, n);
  Matrix<T> a_first = a.Rows(0, half).Cols(0, half), a_then = a.Rows(half, n).Cols(half, n);
  Matrix<T> b_first = on_left ? b.Rows(0, half) : b.Cols(0, half);
  Matrix<T> b_then = on_left ? b.Rows(half, n) : b.Cols(half, n);
  if (!goes_forward) {
    std::swap(a_first, a_then);
    std::swap(b_first, b_then);
  }
  Trsm(side, triangle, a_first, b_first);
  if (on_left) {
    Gemm<T>(-1, triangle.op, coupling, Op::kNone, b_first, 1, b_then);
  } else {
    Gemm<T>(-1, Op::kNone, b_first, triangle.op, coupling, 1, b_then);
  }
  Trsm(side, triangle, a_then, b_then);
}

}  // namespace jaxmg::cpu
