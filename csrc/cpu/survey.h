// The CPU forms of _kernels/survey.py: each is one pass over memory.
#pragma once

#include <cmath>
#include <limits>
#include <tuple>

#include "cpu/simd.h"
#include "cpu/strip.h"

namespace jaxmg::cpu {

// The largest real or imaginary part of the entries. A NaN does not count.
template <typename T>
Real<T> LargestPart(const T* entries, int64_t count) {
  const Real<T>* x = reinterpret_cast<const Real<T>*>(entries);
  const int64_t parts = count * (sizeof(T) / sizeof(Real<T>));
  Real<T> largest = 0;
#pragma omp simd reduction(max : largest)
  for (int64_t i = 0; i < parts; ++i) largest = std::abs(x[i]) > largest ? std::abs(x[i]) : largest;
  return largest;
}

template <typename T>
Real<T> LongestHead(Matrix<T> a, const int32_t* lengths, Real<T> scale) {
  using R = Real<T>;
  R longest = 0;
  Vectorized<32>([&]<int>() {
    for (int64_t j = 0; j < a.cols; ++j) {
      const R* x = reinterpret_cast<const R*>(a.Column(j));
      const int64_t parts = Clamp(lengths[j], 0, a.rows) * (sizeof(T) / sizeof(R));
      R sum = 0;
#pragma omp simd reduction(+ : sum)
      for (int64_t i = 0; i < parts; ++i) sum += (x[i] * scale) * (x[i] * scale);
      longest = std::isnan(sum) ? std::numeric_limits<R>::infinity() : std::max(longest, sum);
    }
  });
  return longest;
}

// A scale and, of x = scale v, the 2-norm and the 1-norm. U^T x goes to `products`.
template <typename T>
std::tuple<Real<T>, Real<T>, Real<T>> SurveyVector(const T* v, Matrix<T> u, T* products) {
  using R = Real<T>;
  // Equal terms all round one way, so short sums are added up in double precision.
  constexpr int64_t kTerms = 256;
  const R scale = Normalizer(LargestPart(v, u.rows));
  double squares = 0, magnitudes = 0;
  std::vector<std::conditional_t<kIsComplex<T>, std::complex<double>, double>> totals(u.cols);
  alignas(32) T conjugate[kTerms];
  for (int64_t first = 0; first < u.rows; first += kTerms) {
    const int64_t count = std::min(kTerms, u.rows - first);
    for (int64_t i = 0; i < count; ++i) conjugate[i] = Conj(v[first + i]) * scale;
    const R* parts = reinterpret_cast<const R*>(conjugate);
    R square_sum = 0, magnitude_sum = 0;
#pragma omp simd reduction(+ : square_sum, magnitude_sum)
    for (int64_t i = 0; i < count; ++i) {
      const R square = kIsComplex<T>
                           ? parts[2 * i] * parts[2 * i] + parts[2 * i + 1] * parts[2 * i + 1]
                           : parts[i] * parts[i];
      square_sum += square;
      magnitude_sum += kIsComplex<T> ? std::sqrt(square) : std::abs(parts[i]);
    }
    squares += square_sum;
    magnitudes += magnitude_sum;
    for (int64_t k = 0; k < u.cols; ++k) totals[k] += Dot(count, conjugate, &u(first, k));
  }
  for (int64_t k = 0; k < u.cols; ++k) products[k] = T(totals[k]);
  return {scale, R(std::sqrt(squares)), R(magnitudes)};
}

// A P and A^T Q for the probes P and Q, and two sums over A, all of A times a scale.
// The scale follows the largest entry seen so far.
template <typename T>
class Survey {
 public:
  using R = Real<T>;

  // Both results arrive zeroed.
  Survey(Matrix<T> p, Matrix<T> q, Matrix<T> a_p, Matrix<T> at_q)
      : p_(p), q_(q), a_p_(a_p), at_q_(at_q) {}

  R scale() const { return scale_; }
  R squared_norm() const { return squared_norm_; }
  R sum_of_parts() const { return sum_of_parts_; }

  void Pass(Matrix<T> a) {
    Vectorized<32>([&]<int>() {
      for (int64_t j = 0; j < a.cols; j += kStripWidth) {
        const Matrix<T> strip = a.Cols(j, std::min(j + kStripWidth, a.cols));
        for (int64_t i = 0; i < a.rows; i += kHeight) {
          Add(strip.Rows(i, std::min(i + kHeight, a.rows)), i, j);
        }
      }
    });
  }

 private:
  static constexpr int64_t kHeight = 256, kReals = sizeof(T) / sizeof(R);

  void Add(Matrix<T> block, int64_t row, int64_t column) {
    FitScaleTo(block);
    // A strip has four columns and a multiple of four rows; the rest of it is zero.
    const int64_t rows = (block.rows + 3) / 4 * 4;
    if (rows > block.rows || block.cols < kStripWidth)
      std::fill_n(scaled_.data, kStripWidth * kHeight, T(0));
    R squares = 0, parts = 0;
    for (int64_t j = 0; j < block.cols; ++j) {
      const R *from = reinterpret_cast<const R*>(block.Column(j)), scale = scale_;
      R* to = reinterpret_cast<R*>(scaled_.Column(j));
      Prefetch(block.Column(j) + kHeight, kHeight);
#pragma omp simd reduction(+ : squares, parts)
      for (int64_t i = 0; i < kReals * block.rows; ++i) {
        to[i] = from[i] * scale;
        squares += to[i] * to[i];
        parts += std::abs(to[i]);
      }
    }
    squared_norm_ += squares;
    sum_of_parts_ += parts;

    const Strip<T> strip{scaled_.Rows(0, rows)};
    for (int64_t k = 0; k < p_.cols; ++k) {
      strip.AddProduct({p_(column, k), p_(column + 1, k), p_(column + 2, k), p_(column + 3, k)},
                       &a_p_(row, k));
      const auto sums = strip.AdjointProduct(&q_(row, k));
      for (int j = 0; j < kStripWidth; ++j) at_q_(column + j, k) += Conj(sums[j]);
    }
  }

  void FitScaleTo(Matrix<T> block) {
    R largest = 0;
    for (int64_t j = 0; j < block.cols; ++j) {
      largest = std::max(largest, LargestPart(block.Column(j), block.rows));
    }
    if (largest * scale_ < 2) return;
    const R ratio = Normalizer(largest) / scale_;
    if (ratio == 1) return;
    scale_ = Normalizer(largest);
    squared_norm_ = squared_norm_ * ratio * ratio;
    sum_of_parts_ *= ratio;
    for (const Matrix<T>& sums : {a_p_, at_q_}) {
      for (int64_t i = 0; i < sums.rows * sums.cols; ++i) sums.data[i] *= ratio;
    }
  }

  Matrix<T> p_, q_, a_p_, at_q_;  // padded to a multiple of four rows; the probes are real
  Scratch<T> scaled_{kHeight, kStripWidth};
  R scale_ = Normalizer(R(0));
  double squared_norm_ = 0, sum_of_parts_ = 0;
};

}  // namespace jaxmg::cpu
