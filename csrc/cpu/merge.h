// The CPU form of merge_strip.
#pragma once

#include "cpu/level3.h"
#include "cpu/simd.h"

namespace jaxmg::cpu {

template <typename T>
bool IsSparse(Matrix<T> u) {
  constexpr int64_t kAxpyCost = 12;  // of a flop in Axpy, over one in Gemm
  const int64_t most = u.rows * u.cols / kAxpyCost;
  int64_t nonzeros = 0;
  for (int64_t j = 0; j < u.cols && nonzeros <= most; ++j) {
    nonzeros += u.rows - std::count(u.Column(j), u.Column(j) + u.rows, T(0));
  }
  return nonzeros <= most;
}

// OUT <- OUT + Z U. Deflation leaves whole ranges of U's rows and columns nearly empty, and those
// are multiplied entry by entry.
template <typename T>
void AddDeflatedProduct(Matrix<T> z, Matrix<T> u, Matrix<T> out) {
  constexpr int64_t kRowsAtOnce = 64;
  int64_t dense_from = 0;
  auto multiply_dense_until = [&](int64_t end) {
    Gemm<T>(1, Op::kNone, z.Cols(dense_from, end), Op::kNone, u.Rows(dense_from, end), 1, out);
  };
  for (int64_t first = 0; first < u.rows; first += kRowsAtOnce) {
    const int64_t last = std::min(first + kRowsAtOnce, u.rows);
    if (!IsSparse(u.Rows(first, last))) continue;
    multiply_dense_until(first);
    dense_from = last;
    Vectorized([&]<int>() {
      for (int64_t j = 0; j < u.cols; ++j) {
        for (int64_t i = first; i < last; ++i) {
          if (u(i, j) != 0) Axpy(z.rows, u(i, j), z.Column(i), out.Column(j));
        }
      }
    });
  }
  multiply_dense_until(u.rows);
}

// Z holds 2 * pairs blocks side by side. U has `width` columns for each pair, and `merged` as many
// as U has rows. Its columns from `start` become diag(Z_1, Z_2) U.
template <typename T>
void MergeStrip(Matrix<T> merged, Matrix<T> z, Matrix<T> u, int64_t width, int64_t start) {
  const int64_t half = u.rows / 2;
  for (int64_t block = 0; block < z.cols / half; ++block) {
    const int64_t pair = block / 2, side = block % 2, first = pair * u.rows + start;
    const Matrix<T> out =
        merged.Cols(first, first + width).Rows(side * z.rows, (side + 1) * z.rows);
    for (int64_t j = 0; j < width; ++j) std::fill_n(out.Column(j), out.rows, T(0));
    AddDeflatedProduct(
        z.Cols(block * half, (block + 1) * half),
        u.Cols(pair * width, (pair + 1) * width).Rows(side * half, (side + 1) * half), out);
  }
}

}  // namespace jaxmg::cpu
