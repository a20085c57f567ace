// Typed calls to the BLAS and LAPACK that SciPy ships.
#pragma once

#include <array>
#include <limits>
#include <stdexcept>
#include <string>
#include <utility>

#include "cpu/matrix.h"

namespace jaxmg::cpu {

enum Routine { kGemm, kGemv, kTrsm, kPotrf, kGetrf, kLarfg, kStedc, kLaqr3, kRoutineCount };
inline constexpr std::array<const char*, kRoutineCount> kRoutineNames = {
    "gemm", "gemv", "trsm", "potrf", "getrf", "larfg", "stedc", "laqr3"};
inline constexpr std::array<char, 4> kTypePrefixes = {'s', 'd', 'c', 'z'};

// Filled once, before any handler is registered.
inline std::array<std::array<void*, kTypePrefixes.size()>, kRoutineCount> routine_addresses;

namespace fortran {

// SciPy's LAPACK has 32-bit integers.
inline int Narrowed(int64_t size) {
  if (size > std::numeric_limits<int>::max()) {
    throw std::length_error("the size " + std::to_string(size) + " exceeds LAPACK's 2^31 - 1");
  }
  return static_cast<int>(size);
}

template <typename Argument>
Argument Narrowed(Argument argument) {
  return argument;
}

template <typename Argument>
auto* Address(Argument& argument) {
  if constexpr (std::is_pointer_v<Argument>) {
    return argument;
  } else {
    return &argument;
  }
}

// Calls the routine for scalars of type T, passing every argument by address.
template <typename T, typename... Arguments>
void Call(Routine routine, Arguments... arguments) {
  void* address = routine_addresses[routine][kTypeIndex<T>];
  [address](auto... narrowed) {
    reinterpret_cast<void (*)(decltype(Address(narrowed))...)>(address)(Address(narrowed)...);
  }(Narrowed(arguments)...);
}

}  // namespace fortran

// Operations are BLAS's letters: 'N' for the matrix itself and 'C' for its adjoint.

// C <- alpha op(A) op(B) + beta C
template <typename T>
void BlasGemm(Real<T> alpha, char op_a, Matrix<T> a, char op_b, Matrix<T> b, Real<T> beta,
              Matrix<T> c) {
  if (c.rows == 0 || c.cols == 0 || (beta == 1 && a.rows * a.cols == 0)) return;
  if (c.cols == 1 && op_b == 'N' && beta == 1) {  // gemm would first make a packed copy of A
    return fortran::Call<T>(kGemv, op_a, a.rows, a.cols, T(alpha), a.data, a.stride, b.data, 1,
                            T(beta), c.data, 1);
  }
  fortran::Call<T>(kGemm, op_a, op_b, c.rows, c.cols, op_a == 'N' ? a.cols : a.rows, T(alpha),
                   a.data, a.stride, b.data, b.stride, T(beta), c.data, c.stride);
}

// B <- op(A)^-1 B if side is 'L', or B op(A)^-1 if it is 'R'. The triangle is 'U' or 'L'. The
// diagonal is 'U' if it counts as ones, else 'N'.
template <typename T>
void BlasTrsm(char side, char triangle, char op, char diagonal, Matrix<T> a, Matrix<T> b) {
  fortran::Call<T>(kTrsm, side, triangle, op, diagonal, b.rows, b.cols, T(1), a.data, a.stride,
                   b.data, b.stride);
}

// A = L L^H in the lower triangle. Returns the order of the first minor that fails, or 0.
template <typename T>
int Potrf(Matrix<T> a) {
  int info = 0;
  fortran::Call<T>(kPotrf, 'L', a.rows, a.data, a.stride, &info);
  return info;
}

// P A = L U, with row swaps counted from 1. Returns the position of the first zero pivot, or 0.
template <typename T>
int Getrf(Matrix<T> a, int* swaps) {
  int info = 0;
  fortran::Call<T>(kGetrf, a.rows, a.cols, a.data, a.stride, swaps, &info);
  return info;
}

// Returns tau of the reflector that maps x to a real multiple of e_0. That multiple and the
// rest of v replace x.
template <typename T>
T Larfg(int64_t n, T* x) {
  T tau;
  fortran::Call<T>(kLarfg, n, x, x + 1, 1, &tau);
  return tau;
}

// Diagonalises a real tridiagonal matrix, destroying its subdiagonal. Returns whether it converged.
template <typename T>
bool Stedc(T* diagonal, T* subdiagonal, Matrix<T> vectors) {
  const int64_t n = vectors.rows, reals = 1 + 4 * n + n * n, integers = 3 + 5 * n;
  std::vector<T> work(fortran::Narrowed(reals));
  std::vector<int> integer_work(integers);
  int info = 0;
  fortran::Call<T>(kStedc, 'I', n, diagonal, subdiagonal, vectors.data, vectors.stride, work.data(),
                   reals, integer_work.data(), integers, &info);
  return info == 0;
}

}  // namespace jaxmg::cpu
