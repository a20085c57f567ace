// Packed operands of real products, and the tiles of a result that AVX2's registers hold.
#pragma once

#include "cpu/simd.h"

namespace jaxmg::cpu {

template <typename T>
inline constexpr int kLanes = 32 / sizeof(T);

// Twelve vectors of sums, three of the left factor and one of the right fill the registers.
template <typename T>
inline constexpr int kTileRows = 3 * kLanes<T>;
inline constexpr int kTileCols = 4;

constexpr int64_t RoundUp(int64_t count, int64_t step) { return CeilDiv(count, step) * step; }

// A matrix as it is stored, or its transpose.
template <typename T>
struct Operand {
  Matrix<T> stored;
  bool turned;

  int64_t rows() const { return turned ? stored.cols : stored.rows; }
  int64_t cols() const { return turned ? stored.rows : stored.cols; }
  Operand Transposed() const { return {stored, !turned}; }
  Operand Rows(int64_t begin, int64_t end) const {
    return {turned ? stored.Cols(begin, end) : stored.Rows(begin, end), turned};
  }
  Operand Cols(int64_t begin, int64_t end) const {
    return Transposed().Rows(begin, end).Transposed();
  }
};

// Copies 4 x 4 entries between column-major places, transposing them if `kTurns`.
template <bool kTurns, typename T>
void MoveSquare(const T* from, int64_t from_stride, T* to, int64_t to_stride) {
  typedef T Four __attribute__((vector_size(4 * sizeof(T)), aligned(alignof(T)), may_alias));
  Four x[4];
  for (int j = 0; j < 4; ++j) x[j] = *reinterpret_cast<const Four*>(from + j * from_stride);
  if constexpr (kTurns) {
    Four pairs[4];
    for (int j = 0; j < 4; j += 2) {
      pairs[j] = __builtin_shufflevector(x[j], x[j + 1], 0, 4, 2, 6);
      pairs[j + 1] = __builtin_shufflevector(x[j], x[j + 1], 1, 5, 3, 7);
    }
    for (int j = 0; j < 2; ++j) {
      x[j] = __builtin_shufflevector(pairs[j], pairs[j + 2], 0, 1, 4, 5);
      x[j + 2] = __builtin_shufflevector(pairs[j], pairs[j + 2], 2, 3, 6, 7);
    }
  }
  for (int j = 0; j < 4; ++j) *reinterpret_cast<Four*>(to + j * to_stride) = x[j];
}

// A matrix in panels of `kHeight` rows, each of them column-major and in one piece. Zeros fill up
// the last panel.
template <typename T, int kHeight>
struct Panels {
  T* data;
  int64_t cols;

  T* At(int64_t i, int64_t j = 0) const {
    return data + i / kHeight * kHeight * cols + j * kHeight + i % kHeight;
  }
  // `row` must start a panel.
  Panels From(int64_t row) const { return {At(row), cols}; }

  void Pack(Operand<T> x) const {
    const int64_t whole = x.rows() / kHeight * kHeight;
    if (whole < x.rows()) std::fill_n(At(whole), kHeight * cols, T(0));
    x.turned ? Move<true, true>(x.stored) : Move<true, false>(x.stored);
  }

  void Unpack(Operand<T> x) const {
    x.turned ? Move<false, true>(x.stored) : Move<false, false>(x.stored);
  }

 private:
  // Goes down four columns at a time: at a stride of a power of two, few more stay in the cache.
  template <bool kPacks, bool kTurned>
  void Move(const Matrix<T> x) const {
    Vectorized<32>([x, self = *this]<int>() {
      const auto at = [&](int64_t i, int64_t j) { return kTurned ? self.At(j, i) : self.At(i, j); };
      const int64_t rows = x.rows / 4 * 4, cols = x.cols / 4 * 4;
      constexpr int64_t kRun = kTurned ? 4 : kHeight;  // rows of x that go to the same panel
      for (int64_t j = 0; j < cols; j += 4) {
        T* packed = at(0, j);
        for (int64_t i = 0; i < rows; i += kRun, packed += kHeight * (kTurned ? 4 : self.cols)) {
          for (int64_t k = 0; k < kRun && i + k < rows; k += 4) {
            if constexpr (kPacks) MoveSquare<kTurned>(&x(i + k, j), x.stride, packed + k, kHeight);
            if constexpr (!kPacks) MoveSquare<kTurned>(packed + k, kHeight, &x(i + k, j), x.stride);
          }
        }
      }
      for (int64_t j = rows < x.rows ? 0 : cols; j < x.cols; ++j) {
        for (int64_t i = j < cols ? rows : 0; i < x.rows; ++i) {
          kPacks ? *at(i, j) = x(i, j) : x(i, j) = *at(i, j);
        }
      }
    });
  }
};

// The kTileCols rows of a right factor that a tile needs. The default strides are a panel's.
template <typename T>
struct TileFactor {
  const T* data;
  int64_t term_stride = kTileCols, row_stride = 1;
};

// `kVectors` registers of rows, by kTileCols columns.
template <typename T, int kVectors = 3>
struct Tile {
  typedef T Vector __attribute__((vector_size(32), aligned(alignof(T)), may_alias));
  Vector sums[kTileCols][kVectors] = {};

  // Adds L R^T for a panel L. It prefetches `terms` entries from `ahead`, which need not exist.
  void Accumulate(const T* left, TileFactor<T> right, int64_t terms, const T* ahead) {
#pragma GCC unroll 4
    for (int64_t p = 0; p < terms; ++p, left += kTileRows<T>) {
      __builtin_prefetch(ahead + p, 0, 2);
      Vector entries[kVectors];
      for (int i = 0; i < kVectors; ++i) entries[i] = reinterpret_cast<const Vector*>(left)[i];
      for (int j = 0; j < kTileCols; ++j) {
        for (int i = 0; i < kVectors; ++i)
          sums[j][i] += entries[i] * right.data[p * right.term_stride + j * right.row_stride];
      }
    }
  }

  // C <- C + alpha L R^T, where C is no larger than the tile.
  static void AddProduct(T alpha, const T* left, TileFactor<T> right, int64_t terms, const T* ahead,
                         Matrix<T> c) {
    constexpr int kRows = kVectors * kLanes<T>;
    if constexpr (kVectors > 1) {
      if (c.rows <= kRows - kLanes<T>) {
        return Tile<T, kVectors - 1>::AddProduct(alpha, left, right, terms, ahead, c);
      }
    }
    for (int j = 0; j < kTileCols; ++j) {
      for (int i : {0, kRows / 2, kRows - 1}) __builtin_prefetch(c.Column(j) + i, 1);
    }
    Tile tile;
    tile.Accumulate(left, right, terms, ahead);
    const auto add = [&](T* to, int64_t stride) {
      for (int j = 0; j < kTileCols; ++j) {
        Vector* column = reinterpret_cast<Vector*>(to + j * stride);
        for (int i = 0; i < kVectors; ++i) column[i] += alpha * tile.sums[j][i];
      }
    };
    if (c.rows == kRows && c.cols == kTileCols) return add(c.data, c.stride);
    T entries[kTileCols * kRows] = {};
    const Matrix<T> edge = {entries, c.rows, c.cols, kRows};
    Copy(c, edge);
    add(entries, kRows);
    Copy(edge, c);
  }

  // X <- (X - sums) D^-T for `count` columns of a panel X, and a triangle D in a panel of its own.
  template <bool kLower>
  void Solve(T* panel, const T* d, int64_t count, bool unit_diagonal) {
    Vector* x = reinterpret_cast<Vector*>(panel);
#pragma GCC unroll 4
    for (int step = 0; step < kTileCols; ++step) {
      const int j = kLower ? step : kTileCols - 1 - step;
      if (j >= count) continue;
      for (int i = 0; i < kVectors; ++i) {
        Vector found = x[j * kVectors + i] - sums[j][i];
        if (!unit_diagonal) found /= d[j * kTileCols + j];
        x[j * kVectors + i] = found;
        for (int k = kLower ? j + 1 : 0; k < (kLower ? kTileCols : j); ++k) {
          sums[k][i] += found * d[j * kTileCols + k];
        }
      }
    }
  }
};

}  // namespace jaxmg::cpu
