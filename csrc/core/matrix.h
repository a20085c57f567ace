// Views of column-major matrices. NVRTC compiles this too, so it needs no standard header there.
#pragma once

#ifdef __CUDACC_RTC__
using int32_t = int;
using int64_t = long;
#else
#include <cstdint>
#endif

namespace jaxmg {

constexpr int64_t CeilDiv(int64_t count, int64_t step) { return (count + step - 1) / step; }

inline int64_t Clamp(int64_t value, int64_t low, int64_t high) {
  return value < low ? low : value > high ? high : value;
}

// The rows top:bottom and the columns left:right, as `Window` in Python packs them.
struct Bounds {
  int32_t top, bottom, left, right;

  // Bounds are clipped to the matrix, so they can name no entry outside it.
  Bounds Within(int64_t rows, int64_t cols) const {
    const int64_t first_row = Clamp(top, 0, rows), first_col = Clamp(left, 0, cols);
    return {int32_t(first_row), int32_t(Clamp(bottom, first_row, rows)), int32_t(first_col),
            int32_t(Clamp(right, first_col, cols))};
  }
};

template <typename T>
struct Matrix {
  T* data;
  int64_t rows, cols, stride;

  bool Empty() const { return rows == 0 || cols == 0; }
  T* Column(int64_t j) const { return data + j * stride; }
  T& operator()(int64_t i, int64_t j) const { return Column(j)[i]; }

  Matrix Rows(int64_t begin, int64_t end) const {
    return {data + begin, end - begin, cols, stride};
  }
  Matrix RowsFrom(int64_t begin) const { return Rows(begin, rows); }
  Matrix Cols(int64_t begin, int64_t end) const {
    return {Column(begin), rows, end - begin, stride};
  }
  Matrix ColsFrom(int64_t begin) const { return Cols(begin, cols); }
  Matrix Window(Bounds bounds) const {
    const Bounds inside = bounds.Within(rows, cols);
    return Rows(inside.top, inside.bottom).Cols(inside.left, inside.right);
  }
};

}  // namespace jaxmg
