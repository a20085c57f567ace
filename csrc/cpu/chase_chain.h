// Chases a chain of bulges, each of two shifts, down a Hessenberg matrix.
#pragma once

#include <array>

#include "cpu/simd.h"
#include "cpu/small_schur.h"

namespace jaxmg::cpu {

// I - tau v v^H for v = (1, v1, v2). Its adjoint maps x to (beta, 0, 0).
template <typename T>
struct ShortReflector {
  T tau = 0, v1 = 0, v2 = 0, beta;

  explicit ShortReflector(std::array<T, 3> x) : beta(x[0]) {
    const Real<T> tail = std::max(Magnitude(x[1]), Magnitude(x[2]));
    if (tail == 0) return;
    const Real<T> scale = Normalizer(std::max(Magnitude(x[0]), tail));
    for (T& entry : x) entry *= scale;
    const Real<T> norm = std::sqrt(std::norm(x[0]) + std::norm(x[1]) + std::norm(x[2]));
    const Real<T> image = std::real(x[0]) < 0 ? norm : -norm;
    const T inverse = Conj(x[0] - image) / std::norm(x[0] - image);
    tau = (image - x[0]) / image;
    v1 = Times(x[1], inverse);
    v2 = Times(x[2], inverse);
    beta = image / scale;
  }

  // A <- A (I - tau v v^H), in the columns from `first` and the rows top:bottom.
  void OnRight(Matrix<T> a, int64_t first, int64_t top, int64_t bottom) const {
    T *x0 = a.Column(first), *x1 = a.Column(first + 1), *x2 = a.Column(first + 2);
    const T t0 = tau, t1 = Times(tau, Conj(v1)), t2 = Times(tau, Conj(v2)), w1 = v1, w2 = v2;
#pragma omp simd
    for (int64_t i = top; i < bottom; ++i) {
      const T sum = x0[i] + Times(x1[i], w1) + Times(x2[i], w2);
      x0[i] -= Times(sum, t0);
      x1[i] -= Times(sum, t1);
      x2[i] -= Times(sum, t2);
    }
  }
};

// A multiple of the first column of (H - s1) (H - s2), scaled so that no product underflows.
template <typename T>
std::array<T, 3> ShiftedColumn(Matrix<T> h, Complex<T> s1, Complex<T> s2) {
  const Real<T> size = std::abs(h(0, 0) - s2) + std::abs(h(1, 0));
  if (size == 0) return {};
  const T below = h(1, 0) / size;
  const Complex<T> first = (h(0, 0) - s1) * ((h(0, 0) - s2) / size) + h(0, 1) * below;
  const Complex<T> second = below * ((h(0, 0) - s1) + (h(1, 1) - s2));
  if constexpr (kIsComplex<T>) {
    return {first, second, below * h(2, 1)};
  } else {
    return {first.real(), second.real(), below * h(2, 1)};
  }
}

// The adjoints of adjacent reflectors, laid out so that one loop takes a column through them all.
template <typename T>
class AdjacentReflectors {
 public:
  explicit AdjacentReflectors(int64_t most) : fields_(most, 5) {}

  void Set(int64_t k, const ShortReflector<T>& reflector) {
    const T tau = Conj(reflector.tau);
    fields_(k, 0) = tau;
    fields_(k, 1) = Times(tau, reflector.v1);
    fields_(k, 2) = Times(tau, reflector.v2);
    fields_(k, 3) = Conj(reflector.v1);
    fields_(k, 4) = Conj(reflector.v2);
  }

  void ApplyFirst(int64_t count, T* x) const {
    const T *t0 = fields_.Column(0), *t1 = fields_.Column(1), *t2 = fields_.Column(2);
    const T *w1 = fields_.Column(3), *w2 = fields_.Column(4);
#pragma omp simd
    for (int64_t k = 0; k < count; ++k) {
      const T sum = x[3 * k] + Times(w1[k], x[3 * k + 1]) + Times(w2[k], x[3 * k + 2]);
      x[3 * k] -= Times(t0[k], sum);
      x[3 * k + 1] -= Times(t1[k], sum);
      x[3 * k + 2] -= Times(t2[k], sum);
    }
  }

 private:
  Scratch<T> fields_;
};

// `h` and `u` have a row and a column of zeros beyond `size`, which the last reflector reaches.
template <typename T>
void ChaseInPadded(Matrix<T> h, Matrix<T> u, int64_t size, Matrix<Complex<T>> shifts, int64_t lead,
                   int64_t steps) {
  std::vector<ShortReflector<T>> reflectors;
  AdjacentReflectors<T> adjoints(shifts.cols);
  for (int64_t step = 0; step < steps && lead + step >= 0; ++step) {
    // The bulges within the matrix, from the top down.
    const int64_t last = std::min(shifts.cols - 1, (lead + step) / 3), top = lead + step - 3 * last;
    reflectors.clear();
    for (int64_t m = last, row = top; m >= 0 && row < size - 1; --m, row += 3) {
      const auto bulge = [&] {
        return std::array{h(row, row - 1), h(row + 1, row - 1), h(row + 2, row - 1)};
      };
      reflectors.emplace_back(row == 0 ? ShiftedColumn(h, shifts(0, m), shifts(1, m)) : bulge());
      adjoints.Set(last - m, reflectors.back());
      if (row == 0) continue;
      h(row, row - 1) = reflectors.back().beta;
      h(row + 1, row - 1) = h(row + 2, row - 1) = 0;
    }

    const int64_t count = std::ssize(reflectors);
    for (int64_t j = top; j < size; ++j) {
      adjoints.ApplyFirst(std::min(count, (j - top) / 3 + 1), &h(top, j));
    }
    for (int64_t k = 0; k < count; ++k) {
      const int64_t m = last - k, row = top + 3 * k;
      reflectors[k].OnRight(h, row, 0, std::min(row + 4, size));
      // U is banded: each bulge that has passed has added two rows below the diagonal.
      reflectors[k].OnRight(u, row, std::max<int64_t>(lead - 3 * m, 0),
                            std::min(row + 3 + 2 * m, size));
    }
  }
}

}  // namespace jaxmg::cpu
