// Complex numbers, which NVIDIA's wheels have no header for, and functions of all four types.
#pragma once

namespace jaxmg::cuda {

template <typename R>
struct alignas(2 * sizeof(R)) Complex {
  R re, im;

  friend __device__ bool operator==(Complex a, Complex b) { return a.re == b.re && a.im == b.im; }
  friend __device__ Complex operator-(Complex a) { return {-a.re, -a.im}; }
  friend __device__ Complex operator+(Complex a, Complex b) { return {a.re + b.re, a.im + b.im}; }
  friend __device__ Complex operator-(Complex a, Complex b) { return {a.re - b.re, a.im - b.im}; }
  friend __device__ Complex operator*(Complex a, R b) { return {a.re * b, a.im * b}; }
  friend __device__ Complex operator*(Complex a, Complex b) {
    return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
  }
};

template <typename R>
__device__ R RealPart(R x) {
  return x;
}
template <typename R>
__device__ R RealPart(Complex<R> x) {
  return x.re;
}

template <typename R>
__device__ R Conjugate(R x) {
  return x;
}
template <typename R>
__device__ Complex<R> Conjugate(Complex<R> x) {
  return {x.re, -x.im};
}

template <typename R>
__device__ R Reciprocal(R x) {
  return 1 / x;
}
// The square of the modulus could overflow, or underflow.
template <typename R>
__device__ Complex<R> Reciprocal(Complex<R> x) {
  const R scale = 1 / fmax(fabs(x.re), fabs(x.im)), re = x.re * scale, im = x.im * scale;
  return Complex<R>{re, -im} * (scale / (re * re + im * im));
}

// a b + c, in an order that takes only fused operations.
template <typename R>
__device__ R MultiplyAdd(R a, R b, R c) {
  return a * b + c;
}
template <typename R>
__device__ Complex<R> MultiplyAdd(Complex<R> a, Complex<R> b, Complex<R> c) {
  return {c.re + a.re * b.re - a.im * b.im, c.im + a.re * b.im + a.im * b.re};
}

template <typename T>
using RealOf = decltype(RealPart(T{}));

// Not T{x}: as a branch of ?:, NVRTC 13.0 leaves the imaginary part of that undefined.
template <typename T>
__device__ T FromReal(RealOf<T> x) {
  if constexpr (sizeof(T) == sizeof(x)) {
    return x;
  } else {
    return {x, 0};
  }
}

template <typename T>
__device__ RealOf<T> SquaredModulus(T x) {
  return RealPart(Conjugate(x) * x);
}

template <typename T>
__device__ T NotANumber() {
  return FromReal<T>(nan(""));
}

}  // namespace jaxmg::cuda
