// Compiling hot loops for the instruction set of the machine that runs them.
#pragma once

#include "cpu/matrix.h"

namespace jaxmg::cpu {

// Each of these calls body.operator()<bytes in a vector register>(), with everything that it
// calls inlined and compiled for one instruction set.

template <typename Body>
[[gnu::flatten]] void WithBaseline(Body body) {
  body.template operator()<16>();
}

#if defined(__x86_64__)

template <typename Body>
[[gnu::flatten, gnu::target("avx2,fma")]] void WithAvx2(Body body) {
  body.template operator()<32>();
}

template <typename Body>
[[gnu::flatten, gnu::target("avx512f,avx2,fma")]] void WithAvx512(Body body) {
  body.template operator()<64>();
}

#endif

// The bytes in this machine's widest vectors.
inline int WidestVector() {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx512f")) return 64;
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return 32;
#endif
  return 16;
}

// With the widest vectors, up to kMaxBytes.
template <int kMaxBytes = 64, typename Body>
void Vectorized(Body body) {
#if defined(__x86_64__)
  if constexpr (kMaxBytes >= 64) {
    if (WidestVector() == 64) return WithAvx512(body);
  }
  if (WidestVector() >= 32) return WithAvx2(body);
#endif
  WithBaseline(body);
}

// For a stage that several loops over lanes share. It is compiled once, and not into each of them.
template <typename Body>
[[gnu::noinline]] void SharedStage(Body body) {
  Vectorized<32>([=]<int>() { body(); });
}

// Calls body.operator()<lanes>(first) for groups of `count` independent problems.
template <typename Body>
void InLanes(int64_t count, Body body) {
  constexpr int kLanes = 8;
  Vectorized<32>([&]<int>() {
    int64_t first = 0;
    for (; first + kLanes <= count; first += kLanes) body.template operator()<kLanes>(first);
    for (; first < count; ++first) body.template operator()<1>(first);
  });
}

// Asks for n entries to be brought into the second-level cache. They need not exist.
template <typename T>
void Prefetch(const T* x, int64_t n) {
  constexpr int64_t kPerLine = 64 / sizeof(T);
  for (int64_t i = 0; i < n; i += kPerLine) __builtin_prefetch(x + i, 0, 2);
}

// x^H y
template <typename T>
T Dot(int64_t n, const T* x, const T* y) {
  Real<T> re = 0, im = 0;
  const auto* a = reinterpret_cast<const Real<T>*>(x);
  const auto* b = reinterpret_cast<const Real<T>*>(y);
  if constexpr (kIsComplex<T>) {
#pragma omp simd reduction(+ : re, im)
    for (int64_t i = 0; i < n; ++i) {
      re += a[2 * i] * b[2 * i] + a[2 * i + 1] * b[2 * i + 1];
      im += a[2 * i] * b[2 * i + 1] - a[2 * i + 1] * b[2 * i];
    }
    return {re, im};
  } else {
#pragma omp simd reduction(+ : re)
    for (int64_t i = 0; i < n; ++i) re += a[i] * b[i];
    return re;
  }
}

// y += alpha x. Without the pragma, the compiler picks at run time, by the addresses, between two
// versions of such a loop, and they round differently.
template <typename T>
void Axpy(int64_t n, T alpha, const T* x, T* y) {
#pragma omp simd
  for (int64_t i = 0; i < n; ++i) y[i] += Times(alpha, x[i]);
}

}  // namespace jaxmg::cpu
