// Products of Householder reflectors. _kernels/householder.py says what each does.
#pragma once

#include "core/failure.h"
#include "kernels/provider.h"
#include "kernels/short_sums.h"

namespace jaxmg {

// C <- V^H X
template <Provider P, typename T>
void ProjectInShortSums(P& p, Matrix<T> v, Matrix<T> x, Matrix<T> c) {
  GemmInShortSums<T>(p, P::GramChunk(v.rows, c), 1, {Op::kAdjoint, v, Op::kNone, x}, 0, c);
}

// X <- X - V (I + D S)^-1 D V^H X, where D = diag(tau) and S is the strict upper triangle of V^H V.
template <Provider P, typename T>
void ApplyReflectors(P& p, Matrix<T> x, Matrix<T> v, const T* tau) {
  if (x.Empty() || v.Empty()) return;
  Require(x.rows == v.rows, "the reflectors do not fit the vectors");
  // Both are kept as their adjoints.
  const Matrix<T> coupling = p.template Scratch<T>(v.cols, v.cols);
  const Matrix<T> weights = p.template Scratch<T>(x.cols, v.cols);
  ProjectInShortSums(p, v, v, coupling);
  p.Gemm(1, Op::kAdjoint, x, Op::kNone, v, 0, weights);
  p.ScaleColumns(coupling, tau);
  p.ScaleColumns(weights, tau);
  p.Trsm(Side::kRight, {.lower = true, .unit_diagonal = true}, coupling, weights);
  p.Gemm(-1, Op::kNone, v, Op::kAdjoint, weights, 1, x);
}

template <typename T>
void DelayReflection(Provider auto& p, Matrix<T> left, Matrix<T> right, Matrix<T> v, Matrix<T> y,
                     Matrix<T> t) {
  if (left.Empty()) return;
  const int64_t b = t.cols, pending = left.cols - 2 * b;
  Require(pending >= 0 && right.cols == left.cols && v.cols == b && y.cols == b && t.rows == b &&
              right.rows == left.rows && v.rows == left.rows && y.rows == left.rows,
          "the reflectors do not fit the delayed update");
  const Matrix<T> w = left.ColsFrom(pending + b), current = right.ColsFrom(pending + b);
  const Matrix<T> small = p.template Scratch<T>(pending + 2 * b, b);
  const Matrix<T> overlap = small.Rows(0, pending), inner = small.Rows(pending, pending + b);
  const Matrix<T> turned = small.RowsFrom(pending + b);

  // Z = (Y - left right^H V) T, by way of columns that are not yet in use.
  if (pending > 0) {
    p.Copy(y, current);
    ProjectInShortSums(p, right.Cols(0, pending), v, overlap);
    p.Gemm(-1, Op::kNone, left.Cols(0, pending), Op::kNone, overlap, 1, current);
  }
  p.Gemm(1, Op::kNone, pending > 0 ? current : y, Op::kNone, t, 0, w);
  // W = Z - V (T^H V^H Z) / 2
  ProjectInShortSums(p, v, w, inner);
  p.Gemm(1, Op::kAdjoint, t, Op::kNone, inner, 0, turned);
  p.Gemm(-0.5, Op::kNone, v, Op::kNone, turned, 1, w);

  p.CopyThree(std::array{v, w, v}, std::array{left.Cols(pending, pending + b),
                                              right.Cols(pending, pending + b), current});
}

}  // namespace jaxmg
