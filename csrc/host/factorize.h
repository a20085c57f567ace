// Native forms of kernels/cholesky.py and kernels/lu.py.
#pragma once

#include <span>
#include <utility>

#include "host/hermitian.h"
#include "host/lapack.h"

namespace jaxmg::host {

// The columns of the tile that starts at a global index, kept from column `first` of a.
template <typename T>
Matrix<T> TileColumns(Matrix<T> a, int64_t first, int64_t start, int64_t tile) {
  return a.Cols(first, first + std::min(tile, a.rows - start));
}

// As sent_panel in panels.py.
template <typename T>
Matrix<T> SentPanel(Matrix<T> panels, int64_t start) {
  return TileColumns(panels, start % panels.cols, start, panels.cols / 2);
}

// Some of this device's columns, with their ascending global indices.
template <typename T>
struct OwnColumns : Matrix<T> {
  const int32_t* index;

  // Those whose global index is from `first` up to `stop`.
  OwnColumns Within(int64_t first, int64_t stop) const {
    const std::span<const int32_t> found = IndicesWithin(index, this->cols, first, stop);
    const int64_t begin = found.data() - index;
    return {this->Cols(begin, begin + found.size()), found.data()};
  }
};

// Returns the order of the failing minor within the tile, or 0.
template <typename T>
int CholeskyPanel(Matrix<T> columns, int64_t start) {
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
  }
  return 0;
}

template <typename T>
void CholeskyUpdate(OwnColumns<T> a, Matrix<T> panel, int64_t start) {
  SubtractFromTriangle(a, panel, 0, a.index, start + panel.cols);
}

// Returns the position of the first zero pivot within the tile, or 0.
template <typename T>
int LuPanel(Matrix<T> columns, int64_t start, std::span<int32_t> swaps) {
  const int info = Getrf(columns.RowsFrom(start), swaps.data());
  for (int64_t j = 0; j < std::ssize(swaps); ++j) {
    swaps[j] = start + (j < columns.cols ? swaps[j] - 1 : j);
  }
  return info;
}

template <typename T>
void LuUpdate(OwnColumns<T> a, Matrix<T> panel, int64_t start, const int32_t* pivots) {
  const int64_t end = start + panel.cols;
  const Matrix<T> earlier = a.Within(0, start), later = a.Within(end, a.rows);
  for (const Matrix<T>& side : {earlier, later}) {
    for (int64_t j = 0; j < side.cols; ++j) {
      const T* next = side.Column(std::min(j + 1, side.cols - 1));
      for (int64_t i = start; i < end; ++i) {
        __builtin_prefetch(next + pivots[i]);
        std::swap(side(i, j), side(pivots[i], j));
      }
    }
  }
  if (later.cols == 0) return;
  Trsm('L', 'L', 'N', 'U', panel.Rows(start, end), later.Rows(start, end));
  Gemm<T>(-1, 'N', panel.RowsFrom(end), 'N', later.Rows(start, end), 1, later.RowsFrom(end));
}

}  // namespace jaxmg::host
