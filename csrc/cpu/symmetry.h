// The CPU forms of compare_sides and survey_triangles.
#pragma once

#include <array>
#include <tuple>

#include "cpu/matrix.h"

namespace jaxmg::cpu {

inline constexpr int64_t kProbes = 4;

// Each matrix has a column for each probe.
template <typename T>
std::tuple<Real<T>, Real<T>, bool> CompareSides(Matrix<T> right, Matrix<T> left) {
  constexpr Real<T> kMaxAsymmetry = 1e-2;
  double all = 0, gross = 0;
  bool is_any_gross = false;
  for (int64_t i = 0; i < right.rows; ++i) {
    Real<T> gaps = 0, squared_gaps = 0, entries = 0;
    for (int64_t k = 0; k < kProbes; ++k) {
      const T difference = right(i, k) - Conj(left(i, k));
      all += std::norm(difference);
      gaps += Magnitude(difference);
      squared_gaps += std::norm(Magnitude(difference));
      entries += Magnitude(right(i, k));
    }
    if (gaps > kMaxAsymmetry * entries) gross += squared_gaps, is_any_gross = true;
  }
  return {std::sqrt(all / kProbes), std::sqrt(gross / kProbes), is_any_gross};
}

// Column j holds row `first` + j.
template <typename T>
std::array<double, 3> SurveyTriangles(Matrix<T> rows, Real<T> scale, int64_t first) {
  std::array<double, 3> sums{};
  for (int64_t j = 0; j < rows.cols; ++j) {
    for (int64_t i = 0; i < rows.rows; ++i) {
      if (i == first + j) continue;
      sums[i > first + j] += rows(i, j) != T(0);
      sums[2] += std::norm(rows(i, j) * scale);
    }
  }
  return sums;
}

}  // namespace jaxmg::cpu
