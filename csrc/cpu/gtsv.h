// CPU forms of the kernels in _algorithms/chains/pivoted.py, and of `solve_whole`.
//
// They round as LAPACK's gtsv does, operation for operation, and so meet the same zero pivots.
// Each row depends on the one before, so several systems advance side by side.
#pragma once

#include <cmath>
#include <memory>
#include <utility>

#include "cpu/gradual_underflow.h"
#include "cpu/reorder.h"

namespace jaxmg::cpu {

// A column of each diagonal is a system. A column of b is one row's right-hand sides.
template <typename T>
struct Systems {
  Matrix<T> b, dl, d, du;
  Matrix<T> links;  // a column stands in for dl[0] and du[-1]

  T Below(int64_t i, int64_t s) const { return i > 0 ? dl(i, s) : links(0, s); }
  T Above(int64_t i, int64_t s) const { return i + 1 < d.rows ? du(i, s) : links(1, s); }
};

template <typename T>
Real<T> SumOfParts(T x) {
  if constexpr (kIsComplex<T>) return std::abs(x.real()) + std::abs(x.imag());
  return std::abs(std::real(x));
}

// a / b, by Smith's rule as in Fortran, but NaN and not zero if that overflows.
template <typename T>
T Over(T a, T b) {
  if constexpr (kIsComplex<T>) {
    if (std::abs(b.real()) < std::abs(b.imag())) {
      a = {a.imag(), -a.real()}, b = {b.imag(), -b.real()};
    }
    const Real<T> ratio = b.imag() / b.real(), sum = b.imag() * ratio + b.real();
    const Real<T> divisor = std::isinf(sum) ? sum - sum : sum;
    return {(a.imag() * ratio + a.real()) / divisor, (a.imag() - a.real() * ratio) / divisor};
  } else {
    return a / b;
  }
}

// As `InLanes`, but without FMA instructions, which GCC uses for complex products even if told not
// to.
void InFours(int64_t count, auto body) {
  int64_t first = 0;
  for (; first + 4 <= count; first += 4) body.template operator()<4>(first);
  for (; first < count; ++first) body.template operator()<1>(first);
}

// For the systems from `first` on, with which the other arguments start. A column of `carried` is
// the row that waits for its pivot: two entries and the right-hand sides.
template <int kLanes, typename T>
void EliminateRows(Systems<T> in, int64_t first, Matrix<T> carried, Matrix<T> upper, Matrix<T> y) {
  const int64_t n = in.d.rows;
  T pivot[kLanes], beside[kLanes];
  for (int l = 0; l < kLanes; ++l) pivot[l] = carried(0, l), beside[l] = carried(1, l);
  auto eliminate = [&](int64_t i, auto columns) {
    for (int l = 0; l < kLanes; ++l) {
      const int64_t s = first + l;
      const T dl = in.Below(i, s), d = in.d(i, s), du = in.Above(i, s);
      const T* b = in.b.Column(s * n + i);
      T *u = upper.Column(l * n + i), *done = y.Column(l * n + i), *waiting = carried.Column(l) + 2;
      if (SumOfParts(dl) > SumOfParts(pivot[l])) {
        const T multiplier = Over(pivot[l], dl);
        u[0] = dl, u[1] = d, u[2] = du;
        pivot[l] = beside[l] - Times(multiplier, d), beside[l] = -Times(multiplier, du);
        for (int64_t k = 0; k < columns; ++k) done[k] = b[k], waiting[k] -= Times(multiplier, b[k]);
      } else {
        const T multiplier = Over(dl, pivot[l]);
        u[0] = pivot[l], u[1] = beside[l], u[2] = 0;
        pivot[l] = d - Times(multiplier, beside[l]), beside[l] = du;
        for (int64_t k = 0; k < columns; ++k) {
          const T top = waiting[k];
          done[k] = top, waiting[k] = b[k] - Times(multiplier, top);
        }
      }
    }
  };
  for (int64_t i = 0; i < n; ++i) {
    y.rows == 1 ? eliminate(i, std::integral_constant<int, 1>()) : eliminate(i, y.rows);
  }
  for (int l = 0; l < kLanes; ++l) carried(0, l) = pivot[l], carried(1, l) = beside[l];
}

// An infinite pivot gives NaN, where it would otherwise give a finite unknown.
template <typename T>
T Unknown(T y, const T* u, T later, T latest) {
  return Over(y + u[0] * Real<T>(0) - Times(u[1], later) - Times(u[2], latest), u[0]);
}

// x starts as y. Each system has two columns of `pair`: the unknowns n - 1 and n, which become the
// unknowns -1 and 0.
template <int kLanes, typename T>
void SubstituteRows(Matrix<T> x, Matrix<T> upper, Matrix<T> pair, int64_t n) {
  for (int64_t k = 0; k < x.rows; ++k) {
    T later[kLanes], latest[kLanes];
    for (int l = 0; l < kLanes; ++l) later[l] = pair(k, 2 * l), latest[l] = pair(k, 2 * l + 1);
    for (int64_t i = n - 1; i >= 0; --i) {
      for (int l = 0; l < kLanes; ++l) {
        const T found = Unknown(x(k, l * n + i), upper.Column(l * n + i), later[l], latest[l]);
        x(k, l * n + i) = latest[l] = std::exchange(later[l], found);
      }
    }
    for (int l = 0; l < kLanes; ++l) pair(k, 2 * l) = later[l], pair(k, 2 * l + 1) = latest[l];
  }
}

template <typename T>
void EliminateRows(Systems<T> in, Matrix<T> carried, Matrix<T> upper, Matrix<T> y) {
  const GradualUnderflow mode;
  const int64_t n = in.d.rows;
  InFours(in.d.cols, [=]<int kLanes>(int64_t first) {
    const int64_t end = first + kLanes;
    EliminateRows<kLanes>(in, first, carried.Cols(first, end), upper.Cols(first * n, end * n),
                          y.Cols(first * n, end * n));
  });
}

template <typename T>
void SubstituteRows(Matrix<T> x, Matrix<T> upper, Matrix<T> pair) {
  const GradualUnderflow mode;
  const int64_t systems = pair.cols / 2, n = x.cols / systems;
  InFours(systems, [=]<int kLanes>(int64_t first) {
    const int64_t end = first + kLanes;
    SubstituteRows<kLanes>(x.Cols(first * n, end * n), upper.Cols(first * n, end * n),
                           pair.Cols(2 * first, 2 * end), n);
  });
}

// Both of the above, for a few systems at a time, whose factors stay in the cache.
template <typename T>
void SolveWhole(Systems<T> in, Matrix<T> x, int32_t* status) {
  constexpr int32_t kSingular = 1, kOverflowed = -4;
  const GradualUnderflow mode;
  const int64_t n = in.d.rows, most = in.d.cols < 4 ? 1 : 4;
  const auto storage = std::make_unique_for_overwrite<T[]>(3 * most * n);
  const Matrix<T> upper = InHugePages(Matrix<T>{storage.get(), 3, most * n, 3});
  const Scratch<T> carried(2 + x.rows, most), pair(x.rows, 2 * most);
  InFours(in.d.cols, [&]<int kLanes>(int64_t first) {
    const Matrix<T> y = x.Cols(first * n, (first + kLanes) * n);
    for (int l = 0; l < kLanes; ++l) {
      for (int64_t k = 0; k < carried.rows; ++k) carried(k, l) = k == 0;
    }
    EliminateRows<kLanes, T>(in, first, carried, upper, y);
    for (int l = 0; l < kLanes; ++l) {
      const T last[] = {carried(0, l), 0, 0};
      for (int64_t k = 0; k < x.rows; ++k) {
        pair(k, 2 * l) = Unknown<T>(carried(2 + k, l), last, 0, 0), pair(k, 2 * l + 1) = 0;
      }
    }
    SubstituteRows<kLanes, T>(y, upper, pair, n);
    for (int l = 0; l < kLanes; ++l) {
      // What is not finite spreads to the first unknown.
      bool finite = true, singular = carried(0, l) == T(0);
      for (int64_t k = 0; k < x.rows; ++k) finite &= y(k, l * n) * Real<T>(0) == T(0);
      for (int64_t i = 0; i < n && !finite; ++i) singular |= upper(0, l * n + i) == T(0);
      status[first + l] = finite ? 0 : singular ? kSingular : kOverflowed;
    }
  });
}

}  // namespace jaxmg::cpu
