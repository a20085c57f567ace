// Native forms of kernels/householder.py.
#pragma once

#include <cmath>

#include "host/lapack.h"

namespace jaxmg::host {

template <typename T>
void FactorPanel(Matrix<T> panel, int64_t start, Matrix<T> t) {
  Geqrt(panel.RowsFrom(start), t);
}

// X <- X - V (I + D S)^-1 D V^H X, where D = diag(tau) and S is the strict upper triangle of V^H V.
template <typename T>
void ApplyReflectors(Matrix<T> x, Matrix<T> v, const T* tau, int64_t start) {
  x = x.RowsFrom(start);
  v = v.RowsFrom(start);
  Scratch<T> coupling(v.cols, v.cols), weights(x.cols, v.cols);  // both as their adjoints
  // Nearly constant reflectors give sums whose rounding errors all have one sign. Short partial
  // sums keep those from spoiling orthogonality.
  const int64_t chunk = 1 + static_cast<int64_t>(std::sqrt(v.rows));
  for (int64_t row = 0; row < v.rows; row += chunk) {
    const Matrix<T> part = v.Rows(row, std::min(row + chunk, v.rows));
    Gemm<T>(1, 'C', part, 'N', part, 1, coupling);
  }
  Gemm<T>(1, 'C', x, 'N', v, 0, weights);
  for (Matrix<T> matrix : {Matrix<T>(coupling), Matrix<T>(weights)}) {
    for (int64_t j = 0; j < matrix.cols; ++j) {
      for (int64_t i = 0; i < matrix.rows; ++i) matrix(i, j) = Times(matrix(i, j), Conj(tau[j]));
    }
  }
  Trsm<T>('R', 'L', 'N', 'U', coupling, weights);
  Gemm<T>(-1, 'N', v, 'C', weights, 1, x);
}

}  // namespace jaxmg::host
