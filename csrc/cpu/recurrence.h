// CPU forms of the kernels in _algorithms/chains/steps.py. A column of a and b is one step.
#pragma once

#include <cmath>
#include <limits>

#include "cpu/simd.h"

namespace jaxmg::cpu {

// a s + b, fused as in the loop that XLA compiles.
template <typename T>
T TimesPlus(T a, T s, T b) {
  if constexpr (kIsComplex<T>) {
    return Times(a, s) + b;
  } else {
    return std::fma(a, s, b);
  }
}

struct Steps {
  bool reverse, transposed;

  // Returns x, and advances the state s.
  template <typename T>
  T Take(T a, T b, T& s) const {
    const T x = transposed ? s + b : TimesPlus(a, s, b);
    s = transposed ? Times(a, x) : x;
    return x;
  }

  int64_t At(int64_t k, int64_t count) const { return reverse ? count - 1 - k : k; }
};

// A product of any number of factors: mantissa * 2^exponent.
template <typename T>
struct LongProduct {
  using R = Real<T>;

  void MultiplyBy(T factor) {
    constexpr R kSafe = 0x1p60;
    const T next = Times(mantissa, factor);
    if (const R size = Magnitude(next); (size > 1 / kSafe && size < kSafe) || mantissa == T(0)) {
      mantissa = next;
    } else {
      mantissa = Times(Normalized(mantissa), Normalized(factor));
    }
  }

  // x without its exponent, which goes to that of the product.
  T Normalized(T x) {
    const R scale = Normalizer(Magnitude(x));
    exponent -= std::ilogb(scale);
    return x * scale;
  }

  T mantissa = 1;
  int64_t exponent = 0;
};

template <typename T>
void SummariseSteps(Matrix<T> a, Matrix<T> b, Steps steps, T* mantissa, int32_t* exponent,
                    T* total) {
  constexpr int64_t kLargestExponent = 1 << 29;
  InLanes(a.rows, [=]<int kLanes>(int64_t first) {
    LongProduct<T> products[kLanes];
    T s[kLanes] = {};
    for (int64_t k = 0; k < a.cols; ++k) {
      const int64_t t = steps.At(k, a.cols);
      for (int i = 0; i < kLanes; ++i) {
        steps.Take(a(first + i, t), b(first + i, t), s[i]);
        products[i].MultiplyBy(a(first + i, t));
      }
    }
    for (int i = 0; i < kLanes; ++i) {
      mantissa[first + i] = products[i].Normalized(products[i].mantissa);
      exponent[first + i] = std::clamp(products[i].exponent, -kLargestExponent, kLargestExponent);
      total[first + i] = s[i];
    }
  });
}

template <typename T>
void RunSteps(Matrix<T> a, Matrix<T> b, const T* incoming, Steps steps, Matrix<T> x) {
  InLanes(a.rows, [=]<int kLanes>(int64_t first) {
    T s[kLanes];
    std::copy_n(incoming + first, kLanes, s);
    for (int64_t k = 0; k < a.cols; ++k) {
      const int64_t t = steps.At(k, a.cols);
      for (int i = 0; i < kLanes; ++i)
        x(first + i, t) = steps.Take(a(first + i, t), b(first + i, t), s[i]);
    }
  });
}

}  // namespace jaxmg::cpu
