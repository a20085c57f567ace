// Matrices in the host's memory.
#pragma once

#include <algorithm>
#include <vector>

#include "core/matrix.h"
#include "core/scalars.h"

namespace jaxmg::cpu {

// A zero-filled matrix that owns its memory.
template <typename T>
class Scratch : public Matrix<T> {
 public:
  Scratch(int64_t rows, int64_t cols)
      : Matrix<T>{nullptr, rows, cols, std::max<int64_t>(rows, 1)}, storage_(rows * cols) {
    this->data = storage_.data();
  }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

 private:
  std::vector<T> storage_;
};

template <typename T>
void Copy(Matrix<T> from, Matrix<T> to) {
  for (int64_t j = 0; j < from.cols; ++j) std::copy_n(from.Column(j), from.rows, to.Column(j));
}

// The first row that counts in each column of a matrix. Without `rows`, all count.
struct Tops {
  const int32_t* rows = nullptr;  // they do not decrease
  int64_t origin = 0;             // the number of the matrix's first row

  int64_t operator()(int64_t j) const { return rows ? std::max<int64_t>(rows[j] - origin, 0) : 0; }
  Tops From(int64_t j) const { return {rows ? rows + j : rows, origin}; }
  Tops Below(int64_t i) const { return {rows, origin + i}; }
};

// With zeros above the tops.
template <typename T>
void CopyBelow(Matrix<T> from, Tops tops, Matrix<T> to) {
  for (int64_t j = 0; j < to.cols; ++j) {
    const int64_t top = std::min(tops(j), to.rows);
    std::fill_n(to.Column(j), top, T(0));
    std::copy_n(from.Column(j) + top, to.rows - top, to.Column(j) + top);
  }
}

}  // namespace jaxmg::cpu
