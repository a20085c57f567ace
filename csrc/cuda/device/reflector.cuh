// Householder reflectors H = I - tau v v^H with v[0] = 1, as in LAPACK's larfg.
#pragma once

#include "cuda/device/arithmetic.cuh"

namespace jaxmg::cuda {

// H^H x = beta e_0, where v[i] = scale x[i] for i > 0.
template <typename T>
struct Reflector {
  T tau, scale;
  RealOf<T> beta;
};

// From x[0] and the squared norm of the rest of x, which is part of a matrix of norm O(1) or more.
//
// Squares that underflow spoil a sum below tiny / eps. LAPACK then rescales, at the cost of a
// second reduction. But such an x is far below eps times the matrix, so it counts as zero here.
template <typename T>
__device__ Reflector<T> MakeReflector(T head, RealOf<T> rest) {
  using R = RealOf<T>;
  constexpr R kNegligible = sizeof(R) == 4 ? 0x1p-100 : 0x1p-900;
  const R squared_norm = SquaredModulus(head) + rest;
  // As in LAPACK, a real multiple of e_0 gets H = I, and so keeps its sign.
  const bool is_reduced = rest == 0 && head == FromReal<T>(RealPart(head));
  if (is_reduced || squared_norm < kNegligible) return {T{}, T{}, RealPart(head)};
  const R norm = sqrt(squared_norm), beta = RealPart(head) < 0 ? norm : -norm;
  const T pivot = head - FromReal<T>(beta);
  return {pivot * (-1 / beta), Conjugate(pivot) * (1 / SquaredModulus(pivot)), beta};
}

}  // namespace jaxmg::cuda
