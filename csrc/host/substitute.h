// The native form of kernels/substitute.py.
#pragma once

#include "host/lapack.h"

namespace jaxmg::host {

struct Triangle {
  bool lower, adjoint, unit_diagonal;
};

// `columns` are the factor's columns from `start`, at full length.
template <typename T>
void SubstituteTile(Matrix<T> x, Matrix<T> columns, int64_t start, Triangle triangle) {
  if (x.cols == 0) return;
  const int64_t end = start + columns.cols;
  auto rest = [&](Matrix<T> m) { return triangle.lower ? m.RowsFrom(end) : m.Rows(0, start); };
  const Matrix<T> unknowns = x.Rows(start, end);

  if (triangle.adjoint) Gemm<T>(-1, 'C', rest(columns), 'N', rest(x), 1, unknowns);
  Trsm('L', triangle.lower ? 'L' : 'U', triangle.adjoint ? 'C' : 'N',
       triangle.unit_diagonal ? 'U' : 'N', columns.Rows(start, end), unknowns);
  if (!triangle.adjoint) Gemm<T>(-1, 'N', rest(columns), 'N', unknowns, 1, rest(x));
}

}  // namespace jaxmg::host
