// Native forms of kernels/cholesky.py and kernels/lu.py.
#pragma once

#include <utility>

#include "host/hermitian.h"
#include "host/lapack.h"

namespace jaxmg::host {

// The columns of the tile that starts at a global index, kept from column `first` of a.
template <typename T>
Matrix<T> TileColumns(Matrix<T> a, int64_t first, int64_t start, int64_t tile) {
  return a.Cols(first, first + std::min(tile, a.rows - start));
}

// `panel` arrives zeroed. Returns the order of the failing minor within the tile, or 0.
template <typename T>
int CholeskyPanel(Matrix<T> a, int64_t first, int64_t start, Matrix<T> panel) {
  const Matrix<T> columns = TileColumns(a, first, start, panel.cols);
  const int64_t end = start + columns.cols;
  const Matrix<T> corner = columns.Rows(start, end), below = columns.RowsFrom(end);
  if (const int info = Potrf(corner)) return info;
  // Overflow in an indefinite matrix can leave a NaN pivot, which some LAPACKs let pass.
  for (int j = 0; j < corner.cols; ++j) {
    if (!(std::real(corner(j, j)) > 0)) return j + 1;
  }
  constexpr int64_t kRowsInCache = 200;
  Scratch<T> cached(kRowsInCache, corner.cols);
  for (int64_t top = 0; top < below.rows; top += kRowsInCache) {
    const Matrix<T> rows = below.Rows(top, std::min(top + kRowsInCache, below.rows));
    const Matrix<T> solved = cached.Rows(0, rows.rows);
    Copy(rows, solved);
    Trsm('R', 'L', 'C', 'N', corner, solved);
    Copy(solved, rows);
    Copy(solved, panel.RowsFrom(end + top));
  }
  return 0;
}

// `panel` arrives zeroed. Returns the position of the first zero pivot within the tile, or 0.
template <typename T>
int LuPanel(Matrix<T> a, int64_t first, int64_t start, Matrix<T> panel, int32_t* swaps) {
  const Matrix<T> active = TileColumns(a, first, start, panel.cols).RowsFrom(start);
  const int info = Getrf(active, swaps);
  for (int64_t j = 0; j < panel.cols; ++j) swaps[j] = start + (j < active.cols ? swaps[j] - 1 : j);
  Copy(active, panel.RowsFrom(start));
  return info;
}

template <typename T>
void LuUpdate(Matrix<T> a, Matrix<T> panel, const int32_t* swaps, const int32_t* columns,
              int64_t start) {
  const int64_t end = std::min(start + panel.cols, a.rows);
  auto columns_below = [&](int64_t bound) {
    return std::lower_bound(columns, columns + a.cols, bound) - columns;
  };
  const Matrix<T> earlier = a.Cols(0, columns_below(start));
  const Matrix<T> later = a.Cols(columns_below(end), columns_below(a.rows));
  for (const Matrix<T>& side : {earlier, later}) {
    for (int64_t j = 0; j < side.cols; ++j) {
      const T* next = side.Column(std::min(j + 1, side.cols - 1));
      for (int64_t i = start; i < end; ++i) {
        __builtin_prefetch(next + swaps[i - start]);
        std::swap(side(i, j), side(swaps[i - start], j));
      }
    }
  }
  if (later.cols == 0) return;
  Trsm('L', 'L', 'N', 'U', panel.Rows(start, end), later.Rows(start, end));
  Gemm<T>(-1, 'N', panel.RowsFrom(end), 'N', later.Rows(start, end), 1, later.RowsFrom(end));
}

}  // namespace jaxmg::host
