// Views of column-major matrices, and helpers that treat real and complex scalars alike.
#pragma once

#include <algorithm>
#include <cmath>
#include <complex>
#include <cstdint>
#include <limits>
#include <type_traits>
#include <vector>

namespace jaxmg::host {

template <typename T>
using Real = decltype(std::real(T{}));

template <typename T>
inline constexpr bool kIsComplex = !std::is_floating_point_v<T>;

template <typename T>
T Conj(T x) {
  if constexpr (kIsComplex<T>) return std::conj(x);
  return x;
}

// a * b, without the recovery of infinities that keeps std::complex from vectorising.
template <typename T>
T Times(T a, T b) {
  if constexpr (kIsComplex<T>) {
    return {a.real() * b.real() - a.imag() * b.imag(), a.real() * b.imag() + a.imag() * b.real()};
  } else {
    return a * b;
  }
}

// The larger of the real and the imaginary part.
template <typename T>
Real<T> Magnitude(T x) {
  if constexpr (kIsComplex<T>) return std::max(std::abs(x.real()), std::abs(x.imag()));
  return std::abs(std::real(x));
}

// The power of two that brings a magnitude into [1, 2), as `normalizer` in Python.
template <typename R>
R Normalizer(R magnitude) {
  constexpr R kTiny = std::numeric_limits<R>::min();
  return std::ldexp(R(1), -std::ilogb(std::fmin(std::fmax(magnitude, kTiny), 1 / kTiny)));
}

template <typename T>
struct Matrix {
  T* data;
  int64_t rows, cols, stride;

  T* Column(int64_t j) const { return data + j * stride; }
  T& operator()(int64_t i, int64_t j) const { return Column(j)[i]; }

  Matrix Rows(int64_t begin, int64_t end) const {
    return {data + begin, end - begin, cols, stride};
  }
  Matrix RowsFrom(int64_t begin) const { return Rows(begin, rows); }
  Matrix Cols(int64_t begin, int64_t end) const {
    return {Column(begin), rows, end - begin, stride};
  }
};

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

}  // namespace jaxmg::host
