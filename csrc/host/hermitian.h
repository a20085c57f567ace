// Native forms of kernels/hermitian.py.
#pragma once

#include <span>

#include "host/lapack.h"

namespace jaxmg::host {

// Those of `count` ascending indices that are from `first` up to `stop`.
inline std::span<const int32_t> IndicesWithin(const int32_t* index, int64_t count, int64_t first,
                                              int64_t stop) {
  const int32_t* end = std::lower_bound(index, index + count, stop);
  return {std::lower_bound(index, end, first), end};
}

// The global indices of this device's columns of A[start:, start:].
template <typename T>
std::span<const int32_t> TrailingColumns(Matrix<T> a, const int32_t* columns, int64_t start) {
  return IndicesWithin(columns, a.cols, start, a.rows);
}

// Calls visit(some columns of a, their global indices) for the columns of A[start:, start:].
// A run spans few global columns, so that little of it lies above the diagonal.
template <typename T, typename Visit>
void ForEachRun(Matrix<T> a, const int32_t* columns, int64_t start, Visit visit) {
  constexpr int64_t kMinColumns = 64, kMaxSpan = 256;
  const std::span<const int32_t> trailing = TrailingColumns(a, columns, start);
  for (const int32_t *first = trailing.data(), *end = first + trailing.size(); first < end;) {
    const int32_t* last = std::lower_bound(first + std::min<int64_t>(kMinColumns, end - first), end,
                                           *first + kMaxSpan);
    visit(a.Cols(first - columns, last - columns), std::span(first, last));
    first = last;
  }
}

template <typename T>
void GatherRows(Matrix<T> from, std::span<const int32_t> rows, Matrix<T> to) {
  for (int64_t j = 0; j < from.cols; ++j) {
    for (size_t i = 0; i < rows.size(); ++i) to(i, j) = from(rows[i], j);
  }
}

// Y <- Y + L V + L^H V, where L is this device's part of the triangle with half its diagonal.
template <typename T>
void HermitianProduct(Matrix<T> a, Matrix<T> v, const int32_t* columns, int64_t start,
                      Matrix<T> y) {
  ForEachRun(a, columns, start, [&](Matrix<T> run, std::span<const int32_t> index) {
    Scratch<T> own_v(run.cols, v.cols), mirrored(run.cols, v.cols);
    GatherRows<T>(v, index, own_v);
    auto multiply = [&](Matrix<T> lower, int64_t row) {
      Gemm<T>(1, 'N', lower, 'N', own_v, 1, y.Rows(row, row + lower.rows));
      Gemm<T>(1, 'C', lower, 'N', v.Rows(row, row + lower.rows), 1, mirrored);
    };

    // The diagonal crosses the rows from top to bottom, which are copied without what is above it.
    const int64_t top = index.front(), bottom = index.back() + 1;
    Scratch<T> crossed(bottom - top, run.cols);
    for (int64_t j = 0; j < run.cols; ++j) {
      std::copy(&run(index[j], j), run.Column(j) + bottom, &crossed(index[j] - top, j));
      crossed(index[j] - top, j) = std::real(run(index[j], j)) / 2;
    }
    multiply(crossed, top);
    multiply(run.RowsFrom(bottom), bottom);

    for (int64_t j = 0; j < y.cols; ++j) {
      for (int64_t i = 0; i < run.cols; ++i) y(index[i], j) += mirrored(i, j);
    }
  });
}

// A <- A - left right^H, from the diagonal down to row `end`. Row j of `right` is for column j.
// Halving the columns puts most of the work into a few large products.
template <typename T>
void SubtractStaircase(Matrix<T> a, Matrix<T> left, Matrix<T> right, const int32_t* columns,
                       int64_t end) {
  constexpr int64_t kSmallest = 64;
  const int64_t half = a.cols < 2 * kSmallest ? 0 : a.cols / (2 * kSmallest) * kSmallest;
  const int64_t top = columns[half], count = half == 0 ? a.cols : half;
  Gemm<T>(-1, 'N', left.Rows(top, end), 'C', right.Rows(0, count), 1,
          a.Cols(0, count).Rows(top, end));
  if (half == 0) return;
  SubtractStaircase(a.Cols(0, half), left, right, columns, top);
  SubtractStaircase(a.Cols(half, a.cols), left, right.RowsFrom(half), columns + half, end);
}

// A <- A - left right^H, where right is left with its first `shift` columns moved to the end.
template <typename T>
void SubtractFromTriangle(Matrix<T> a, Matrix<T> left, int64_t shift, const int32_t* columns,
                          int64_t start) {
  const std::span<const int32_t> index = TrailingColumns(a, columns, start);
  if (index.empty()) return;
  Scratch<T> right(index.size(), left.cols);
  GatherRows(left.Cols(shift, left.cols), index, right.Cols(0, left.cols - shift));
  GatherRows(left.Cols(0, shift), index, right.Cols(left.cols - shift, left.cols));
  const int64_t first = index.data() - columns;
  SubtractStaircase<T>(a.Cols(first, first + right.rows), left, right, index.data(), a.rows);
}

// A <- A + Z Z^H
template <typename T>
void AddOuterProduct(Matrix<T> a, Matrix<T> z, const int32_t* columns) {
  const std::span<const int32_t> index = TrailingColumns(a, columns, 0);
  if (index.empty()) return;
  Scratch<T> negated(index.size(), z.cols);
  GatherRows(z, index, negated);
  for (T& entry : std::span(negated.data, negated.rows * negated.cols)) entry = -entry;
  SubtractStaircase<T>(a.Cols(0, negated.rows), z, negated, columns, a.rows);
}

// A <- A - [V W] [W V]^H, where W = Z - V (T^H V^H Z) / 2 and Z = Y T.
template <typename T>
void ReflectBothSides(Matrix<T> a, Matrix<T> v, Matrix<T> t, Matrix<T> y, const int32_t* columns,
                      int64_t start) {
  const int64_t b = v.cols;
  Scratch<T> left(a.rows, 2 * b), inner(b, b);
  const Matrix<T> tail_v = left.Cols(0, b).RowsFrom(start), w = left.Cols(b, 2 * b).RowsFrom(start);
  Copy(v.RowsFrom(start), tail_v);
  Gemm<T>(1, 'N', y.RowsFrom(start), 'N', t, 0, w);
  Gemm<T>(1, 'C', tail_v, 'N', w, 0, inner);
  Trmm<T>('L', 'U', 'C', t, inner);
  Gemm<T>(-0.5, 'N', tail_v, 'N', inner, 1, w);

  SubtractFromTriangle<T>(a, left, b, columns, start);
}

}  // namespace jaxmg::host
