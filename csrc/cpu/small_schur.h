// The sequential work of the Schur form, on small matrices that the host does for any platform.
// _kernels/schur says what each does.
#pragma once

#include "cpu/matrix.h"

namespace jaxmg::cpu {

template <typename T>
using Complex = std::complex<Real<T>>;

// Each of `h` and `u` is square, and `u` starts as the identity.
template <typename T>
struct SmallSchur {
  // Bulge m has the shifts in column m, and starts at row `lead` - 3 m.
  static void Chase(Matrix<T> h, Matrix<T> u, Matrix<Complex<T>> shifts, int64_t lead,
                    int64_t steps);
  // Returns how many eigenvalues are deflated.
  static int32_t Deflate(Matrix<T> h, Matrix<T> u, bool has_spike, Complex<T>* values);
};

template <typename R>
void SolveSmallSylvester(Matrix<std::complex<R>> c, Matrix<std::complex<R>> a,
                         Matrix<std::complex<R>> b, Matrix<int32_t> wanted, R noise);

}  // namespace jaxmg::cpu
