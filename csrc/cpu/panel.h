// The CPU form of factor_panel and factor_wide_panel.
#pragma once

#include "cpu/provider.h"
#include "kernels/householder.h"

namespace jaxmg::cpu {

// A = (I - V T V^H) R. R and V replace A, and T arrives zeroed.
template <typename T>
void FactorPanel(Cpu& cpu, Matrix<T> a, Matrix<T> t) {
  constexpr int64_t kBlock = 16;
  const int64_t count = std::min(a.rows, a.cols);
  const Matrix<T> blocks = cpu.Scratch<T>(std::min(kBlock, count), count);
  Geqrt(a, blocks);
  for (int64_t j = 0; j < count; ++j) t(j, j) = blocks(j % kBlock, j);

  // LAPACK takes V^H V in long sums, so T is made from its diagonal, tau:
  // T(:j, j) = -tau_j T(:j, :j) V(:, :j)^H v_j.
  const Matrix<T> v = cpu.Scratch<T>(a.rows, count), gram = cpu.Scratch<T>(count, count);
  Copy(a.Cols(0, count), v);
  for (int64_t j = 0; j < count; ++j) {
    std::fill_n(v.Column(j), j, T(0));
    v(j, j) = 1;
  }
  ProjectInShortSums(cpu, v, v, gram);
  for (int64_t j = 0; j < count; ++j) {
    for (int64_t i = 0; i < j; ++i) {
      T sum = 0;
      for (int64_t k = i; k < j; ++k) sum += Times(t(i, k), gram(k, j));
      t(i, j) = -Times(t(j, j), sum);
    }
  }
}

}  // namespace jaxmg::cpu
