// The CPU form of factor_panel and factor_wide_panel.
//
// LAPACK's own would add up whole columns, with an error that grows with their length.
#pragma once

#include "cpu/provider.h"
#include "cpu/simd.h"
#include "kernels/wide_panel.h"

namespace jaxmg::cpu {

// x^H y, as a tree of short sums.
template <typename T>
T LongDot(int64_t n, const T* x, const T* y) {
  constexpr int64_t kTerms = 128, kSumsInLeaf = 8;
  if (n > kTerms * kSumsInLeaf) {
    const int64_t half = CeilDiv(n, 2 * kTerms) * kTerms;
    return LongDot(half, x, y) + LongDot(n - half, x + half, y + half);
  }
  T sum = 0;
  Vectorized<32>([&]<int>() {
    for (int64_t i = 0; i < n; i += kTerms) sum += Dot(std::min(kTerms, n - i), x + i, y + i);
  });
  return sum;
}

template <typename T>
void Scale(int64_t n, T factor, T* x) {
  Vectorized<32>([=]<int>() {
#pragma omp simd
    for (int64_t i = 0; i < n; ++i) x[i] = Times(factor, x[i]);
  });
}

// As Larfg, which gets only the head of x and the norm of its tail.
template <typename T>
T LongReflector(int64_t n, T* x) {
  using R = Real<T>;
  T* const tail = x + 1;
  R scale = 1, squares = std::real(LongDot(n - 1, tail, tail));
  if (squares < std::sqrt(std::numeric_limits<R>::min()) || std::isinf(squares)) {
    R largest = 0;
    for (int64_t i = 0; i < n - 1; ++i) largest = std::max(largest, Magnitude(tail[i]));
    scale = Normalizer(largest);
    Scale(n - 1, T(scale), tail);
    squares = std::real(LongDot(n - 1, tail, tail));
  }
  const R norm = std::sqrt(squares);
  T pair[] = {x[0], norm / scale};
  const T tau = Larfg(2, pair);
  x[0] = pair[0];
  if (norm != 0) Scale(n - 1, pair[1] / norm, tail);
  return tau;
}

// As FactorPanel, a column at a time. A is not wide.
template <typename T>
void FactorNarrowPanel(Matrix<T> a, Matrix<T> t) {
  for (int64_t j = 0; j < a.cols; ++j) {
    const int64_t length = a.rows - j;
    T* const v = &a(j, j);
    const T tau = LongReflector(length, v), beta = std::exchange(*v, T(1));
    for (int64_t k = j + 1; k < a.cols; ++k) {
      const T weight = -Times(Conj(tau), LongDot(length, v, &a(j, k)));
      Vectorized<32>([=]<int>() { Axpy(length, weight, v, &a(j, k)); });
    }
    // T(:j, j) = -tau T(:j, :j) V(:, :j)^H v
    for (int64_t k = 0; k < j; ++k) {
      const T weight = -Times(tau, LongDot(length, &a(j, k), v));
      for (int64_t i = 0; i <= k; ++i) t(i, j) += Times(t(i, k), weight);
    }
    t(j, j) = tau;
    *v = beta;
  }
}

// A = (I - V T V^H) R. R and V replace A, which is not empty, and T arrives zeroed.
template <typename T>
void FactorPanel(Cpu& cpu, Matrix<T> a, Matrix<T> t) {
  // LAPACK takes so few columns one at a time. Then a first column of ones takes the large means
  // out of the others before they can cost any digits, and the same must hold here.
  constexpr int64_t kFew = 32;
  const PanelBlocking blocking = {.narrow = 8, .starts_with_one = a.cols <= kFew};
  WidePanel<Cpu, T>(cpu, a, t).Factor(blocking, FactorNarrowPanel<T>);
}

}  // namespace jaxmg::cpu
