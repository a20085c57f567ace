// The native form of kernels/secular.py, which explains the iteration. Here each root stops as
// soon as it has converged, and deflated poles cost nothing.
#pragma once

#include <cmath>
#include <limits>
#include <utility>

#include "host/simd.h"

namespace jaxmg::host {

template <typename T>
class SecularEquation {
 public:
  SecularEquation(const T* poles, const T* weights, int64_t count) {
    std::vector<std::pair<T, T>> terms;
    for (int64_t i = 0; i < count; ++i) {
      if (weights[i] > 0 && !std::isnan(poles[i])) terms.emplace_back(poles[i], weights[i]);
    }
    std::sort(terms.begin(), terms.end());
    for (auto [pole, weight] : terms) {
      if (poles_.empty() || poles_.back() != pole) {
        poles_.push_back(pole);
        weights_.push_back(0);
      }
      weights_.back() += weight;
      total_ += weight;
    }
  }

  // The root next above a pole, as its nearest pole and an offset; NaN if the search fails.
  std::pair<T, T> RootAbove(T below) const {
    constexpr int kTrustedSteps = 16, kMaxSteps = 160;
    constexpr T kEps = std::numeric_limits<T>::epsilon();
    constexpr T kNan = std::numeric_limits<T>::quiet_NaN();
    const int64_t count = std::ssize(poles_);
    const int64_t left = std::find(poles_.begin(), poles_.end(), below) - poles_.begin();
    if (left == count) return {below, kNan};

    const bool is_last = left + 1 == count;
    const T gap = is_last ? 2 * total_ : poles_[left + 1] - below;
    const bool from_below = is_last || 1 + Sum(0, count, below, gap / 2).value >= 0;
    const int64_t nearest = from_below ? left : left + 1;
    const T side = from_below ? 1 : -1, origin = poles_[nearest], own = weights_[nearest];

    T x = gap / 2, low = own / (2 + 4 * total_ / gap), high = gap, previous = 0;
    bool lumped = false;
    for (int step = 0; step < kMaxSteps; ++step) {
      Terms behind = Sum(0, nearest, origin, side * x);
      Terms ahead = Sum(nearest + 1, count, origin, side * x);
      if (!from_below) std::swap(behind, ahead);
      const T g = side * (1 + behind.value + ahead.value) - own / x;
      (g < 0 ? low : high) = x;
      const T magnitude = 1 + std::abs(behind.value) + std::abs(ahead.value) + own / x;
      const bool converged = std::abs(g) <= 8 * kEps * magnitude || high - low <= 2 * kEps * high;

      lumped ^= (g < 0) == (previous < 0) && step > 0 && 10 * std::abs(g) > std::abs(previous);
      previous = g;
      const T near = own + (lumped ? behind.slope * x * x : 0);
      const T far = (ahead.slope + (lumped ? 0 : behind.slope)) * (gap - x) * (gap - x);
      const T proposal = RootOfModel(g, x, gap, near, far);

      const bool inside = low < proposal && proposal < high;
      if (converged) return {origin, side * (inside ? proposal : x)};
      const bool trusted = step < kTrustedSteps || step % 2 == 0;
      x = trusted && inside ? proposal : std::sqrt(low) * std::sqrt(high);
    }
    return {origin, kNan};
  }

 private:
  struct Terms {
    T value, slope;
  };

  // Some poles' terms of the equation at origin + offset.
  Terms Sum(int64_t begin, int64_t end, T origin, T offset) const {
    T value = 0, slope = 0;
    const T *poles = poles_.data(), *weights = weights_.data();
#pragma omp simd reduction(+ : value, slope)
    for (int64_t i = begin; i < end; ++i) {
      const T inverse = 1 / (poles[i] - origin - offset), term = weights[i] * inverse;
      value += term;
      slope += term * inverse;
    }
    return {value, slope};
  }

  static T RootOfModel(T g, T x, T gap, T near, T far) {
    const T rest = gap * (g + near / x) - far * (x / (gap - x)), linear = rest + near;
    const T root = std::hypot(rest - near, 2 * std::sqrt(near) * std::sqrt(far));
    return gap * (linear > 0 ? 2 * near / (linear + root) : (linear - root) / (2 * (rest - far)));
  }

  std::vector<T> poles_, weights_;  // ascending and distinct
  T total_ = 0;
};

// Every matrix has a column for each equation.
template <typename T>
void SecularRoots(Matrix<T> poles, Matrix<T> weights, Matrix<T> below, Matrix<bool> wanted,
                  Matrix<T> origin, Matrix<T> offset) {
  for (int64_t k = 0; k < poles.cols; ++k) {
    const SecularEquation<T> equation(poles.Column(k), weights.Column(k), poles.rows);
    Vectorized([&]<int>() {
      for (int64_t j = 0; j < below.rows; ++j) {
        std::tie(origin(j, k), offset(j, k)) =
            wanted(j, k) ? equation.RootAbove(below(j, k)) : std::pair(below(j, k), T(0));
      }
    });
  }
}

}  // namespace jaxmg::host
