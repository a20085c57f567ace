// Products whose long sums are cut into short ones.
//
// A BLAS may add one term at a time. A nearly constant matrix or reflector then gives rounding
// errors that all have one sign, and short partial sums keep those from adding up.
#pragma once

#include <algorithm>

#include "core/scalars.h"
#include "kernels/provider.h"

namespace jaxmg {

// op(A) op(B)
template <typename T>
struct Product {
  Op op_a;
  Matrix<T> a;
  Op op_b;
  Matrix<T> b;

  int64_t Terms() const { return op_a == Op::kNone ? a.cols : a.rows; }

  // The same with only the terms begin:end of each sum.
  Product Part(int64_t begin, int64_t end) const {
    return {op_a, op_a == Op::kNone ? a.Cols(begin, end) : a.Rows(begin, end), op_b,
            op_b == Op::kNone ? b.Rows(begin, end) : b.Cols(begin, end)};
  }
};

// C <- alpha op(A) op(B) + beta C, for a beta of 0 or 1 and at least one term. A provider may have
// TryTreeOfSums, to add up many partial sums in groups.
template <typename T>
void GemmInShortSums(auto& p, int64_t longest, Real<T> alpha, Product<T> product, Real<T> beta,
                     Matrix<T> c) {
  if constexpr (requires { p.TryTreeOfSums(longest, alpha, product, beta, c); }) {
    if (p.TryTreeOfSums(longest, alpha, product, beta, c)) return;
  }
  for (int64_t begin = 0; begin < product.Terms(); begin += longest) {
    const auto [op_a, a, op_b, b] = product.Part(begin, std::min(begin + longest, product.Terms()));
    p.Gemm(alpha, op_a, a, op_b, b, begin == 0 ? beta : 1, c);
  }
}

}  // namespace jaxmg
