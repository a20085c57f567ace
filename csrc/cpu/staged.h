// The handlers that copy small matrices to the host, work on them there, and copy them back.
#pragma once

#include "cpu/small_schur.h"
#include "ffi/handler.h"
#include "kernels/provider.h"

namespace jaxmg::cpu {

// The host's copy of a whole array.
template <typename T>
class Staged : public Scratch<T> {
 public:
  explicit Staged(Matrix<T> shaped) : Scratch<T>(shaped.rows, shaped.cols) {}
  Staged(Provider auto& p, Matrix<T> source) : Staged(source) {
    p.ToHost(source.data, this->data, Bytes());
  }

  void Store(Provider auto& p, Matrix<T> target) const {
    RequireSameShape<T>(*this, target);
    p.FromHost(this->data, target.data, Bytes());
  }

 private:
  size_t Bytes() const { return this->rows * this->cols * sizeof(T); }
};

// Calls change(h, u) on the first `size` rows and columns of a window and of the identity.
template <typename T>
void ChangeWindow(Provider auto& p, Array window, int64_t size, ArrayResult changed,
                  ArrayResult basis, auto change) {
  const Matrix<T> array = InPlace<T>(p, window, changed), u_array = As<T>(basis);
  Require(array.rows == array.cols && size <= array.rows, "the window does not fit its array");
  if (size <= 0) return p.Zero(u_array.data, u_array.rows * u_array.cols);
  const Staged<T> h(p, array), u(array);
  for (int64_t i = 0; i < size; ++i) u(i, i) = 1;
  change(h.Rows(0, size).Cols(0, size), u.Rows(0, size).Cols(0, size));
  h.Store(p, array);
  u.Store(p, u_array);
}

template <Provider P>
void OnChaseChain(P& p, Array window, Array shifts, Descriptor descriptor, ArrayResult chased,
                  ArrayResult basis) {
  const auto in = Unpack<Integers<3>>(p.Read(descriptor));
  WithType(window, [&]<typename T>() {
    ChangeWindow<T>(p, window, in[0], chased, basis, [&](Matrix<T> h, Matrix<T> u) {
      const Staged<Complex<T>> pairs(p, As<Complex<T>>(shifts));
      Require(pairs.rows == 2, "each bulge needs two shifts");
      SmallSchur<T>::Chase(h, u, pairs, in[1], in[2]);
    });
  });
}

template <Provider P>
void OnDeflateWindow(P& p, Array window, Descriptor descriptor, ArrayResult changed,
                     ArrayResult basis, ArrayResult values, IndexResult deflated) {
  const auto in = Unpack<Integers<2>>(p.Read(descriptor));
  WithType(window, [&]<typename T>() {
    const Staged<Complex<T>> found(As<Complex<T>>(values));
    Require(found.rows == As<T>(window).rows, "each row needs its eigenvalue");
    int32_t count = 0;
    ChangeWindow<T>(p, window, in[0], changed, basis, [&](Matrix<T> h, Matrix<T> u) {
      count = SmallSchur<T>::Deflate(h, u, in[1] != 0, found.data);
    });
    found.Store(p, As<Complex<T>>(values));
    p.FromHost(&count, Entries(*deflated, 1), sizeof count);
  });
}

template <Provider P>
void OnSolveSmallSylvester(P& p, Array c, Array a, Array b, Indices wanted, Array noise,
                           ArrayResult solved) {
  WithRealType(noise, [&]<typename R>() {
    using T = std::complex<R>;
    const Staged<T> x(p, As<T>(c)), left(p, As<T>(a)), right(p, As<T>(b));
    const Staged<int32_t> mask(p, Shaped<int32_t>(wanted));
    const Staged<R> level(p, As<R>(noise));
    RequireSameShape<T, int32_t>(x, mask);
    Require(left.rows == x.rows && left.cols == x.rows && right.rows == x.cols &&
                right.cols == x.cols && !level.Empty(),
            "the triangles do not fit the right-hand side");
    SolveSmallSylvester<R>(x, left, right, mask, level(0, 0));
    x.Store(p, As<T>(solved));
  });
}

template <Provider P>
HandlerTable StagedHandlers() {
  return {
      {"deflate_window", Handler<OnDeflateWindow<P>>},
      {"solve_small_sylvester", Handler<OnSolveSmallSylvester<P>>},
  };
}

}  // namespace jaxmg::cpu
