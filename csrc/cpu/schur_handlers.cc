#include "cpu/chase_chain.h"
#include "cpu/gradual_underflow.h"
#include "cpu/handlers.h"
#include "cpu/lapack.h"
#include "cpu/provider.h"
#include "cpu/staged.h"

namespace jaxmg::cpu {

template <typename T>
void SmallSchur<T>::Chase(Matrix<T> h, Matrix<T> u, Matrix<Complex<T>> shifts, int64_t lead,
                          int64_t steps) {
  const int64_t size = h.rows;
  const Scratch<T> padded_h(size + 1, size + 1), padded_u(size + 1, size + 1);
  Copy<T>(h, padded_h);
  Copy<T>(u, padded_u);
  Vectorized([&]<int>() { ChaseInPadded<T>(padded_h, padded_u, size, shifts, lead, steps); });
  Copy(padded_h.Rows(0, size).Cols(0, size), h);
  Copy(padded_u.Rows(0, size).Cols(0, size), u);
}

template <typename T>
int32_t SmallSchur<T>::Deflate(Matrix<T> h, Matrix<T> u, bool has_spike, Complex<T>* values) {
  constexpr int kTrue = 1;              // in Fortran: we want both T and Z
  constexpr int64_t kWorkPerRow = 128;  // room for the blocked forms of what it calls
  const int64_t n = h.rows, length = kWorkPerRow * n;
  const Scratch<T> v(n, n), t(n, n), strip(n, n), work(length, 1), parts(n, 2);
  const GradualUnderflow as_lapack_expects;
  int undeflated = 0, deflated = 0;
  const auto call = [&](auto*... eigenvalues) {
    fortran::Call<T>(kLaqr3, kTrue, kTrue, n, 1, n, n - has_spike, h.data, h.stride, 1, n, u.data,
                     u.stride, &undeflated, &deflated, eigenvalues..., v.data, n, n, t.data, n, n,
                     strip.data, n, work.data, length);
  };
  if constexpr (kIsComplex<T>) {
    call(values);
  } else {
    call(parts.Column(0), parts.Column(1));
    for (int64_t i = 0; i < n; ++i) values[i] = {parts(i, 0), parts(i, 1)};
  }
  return deflated;
}

template <typename R>
void SolveSmallSylvester(Matrix<std::complex<R>> c, Matrix<std::complex<R>> a,
                         Matrix<std::complex<R>> b, Matrix<int32_t> wanted, R noise) {
  Vectorized([&]<int>() {
    for (int64_t j = 0; j < c.cols; ++j) {
      for (int64_t k = 0; k < j; ++k) Axpy(c.rows, -b(k, j), c.Column(k), c.Column(j));
      for (int64_t i = c.rows - 1; i >= 0; --i) {
        const std::complex<R> pivot = a(i, i) + b(j, j);
        const R size = Magnitude(c(i, j)), of_pivot = Magnitude(pivot);
        const bool is_noise = size == 0 || (size <= noise && size > of_pivot * of_pivot);
        c(i, j) = wanted(i, j) && !is_noise ? c(i, j) / pivot : 0;
        Axpy(i, -c(i, j), a.Column(i), c.Column(j));
      }
    }
  });
}

template struct SmallSchur<float>;
template struct SmallSchur<double>;
template struct SmallSchur<std::complex<float>>;
template struct SmallSchur<std::complex<double>>;
template decltype(SolveSmallSylvester<float>) SolveSmallSylvester<float>;
template decltype(SolveSmallSylvester<double>) SolveSmallSylvester<double>;

HandlerTable SchurHandlers() {
  HandlerTable handlers = StagedHandlers<Cpu>();
  handlers["chase_chain"] = Handler<OnChaseChain<Cpu>>;
  return handlers;
}

}  // namespace jaxmg::cpu
