// Segments of tridiagonal systems and their residuals, laid out to advance side by side.
#pragma once

#include <array>
#include <cmath>
#include <limits>
#include <memory>

#include "cpu/gtsv.h"
#include "cpu/interleave.h"
#include "cpu/simd.h"

namespace jaxmg::cpu {

// A sum of products, as if in twice the precision: Dot2 of Ogita, Rump and Oishi.
template <typename R>
struct PreciseSum {
  void Subtract(R a, R x) {
    const R product = a * x, next = sum - product, taken = sum - next;
    error += ((sum - (next + taken)) + (taken - product)) - std::fma(a, x, -product);
    sum = next;
  }

  R sum, error = 0;
};

// b - a0 x0 - a1 x1 - a2 x2
template <typename T>
T Residual(T b, T a0, T x0, T a1, T x1, T a2, T x2) {
  PreciseSum<Real<T>> re{std::real(b)}, im{std::imag(b)};
  auto subtract = [&](T a, T x) {
    re.Subtract(std::real(a), std::real(x));
    if constexpr (kIsComplex<T>) {
      re.Subtract(-a.imag(), x.imag());
      im.Subtract(a.real(), x.imag()), im.Subtract(a.imag(), x.real());
    }
  };
  subtract(a0, x0), subtract(a1, x1), subtract(a2, x2);
  if constexpr (kIsComplex<T>) {
    return {re.sum + re.error, im.sum + im.error};
  } else {
    return re.sum + re.error;
  }
}

// Without a branch. It fails where |x|^2 is out of range, and the refinement with it.
template <typename T>
T Reciprocal(T x) {
  if constexpr (kIsComplex<T>) {
    return Conj(x) * (1 / (x.real() * x.real() + x.imag() * x.imag()));
  } else {
    return 1 / x;
  }
}

// As `_noise` in Python.
inline float Noise(uint32_t row) {
  uint32_t bits = (row + 1) * 0x9E3779B1u;
  bits = (bits ^ (bits >> 15)) * 0x85EBCA6Bu;
  return float(int32_t(bits)) * 0x1p-31f;
}

// The systems with their present solution. A column of x or `ends` is one right-hand side's.
template <typename T>
struct Iterate {
  Systems<T> in;
  Matrix<T> x, ends;  // without ends, x counts as zero
  int64_t length;     // of each segment but a system's last, which takes the remainder too

  int64_t Count() const { return in.d.rows / length; }
  int64_t Columns() const { return x.cols / in.d.cols; }
};

// Some segments of one length, copied so that each row is a vector.
template <typename T, int kLanes>
struct Segments {
  using Lanes = cpu::Lanes<T, kLanes>;

  Segments(const Iterate<T>& iterate, int64_t rows)
      : at(iterate), n(rows), storage(std::make_unique_for_overwrite<Lanes[]>(8 * (n + 2))) {
    Lanes* next = storage.get() + 1;
    for (Lanes** array : {&dl, &d, &du, &b, &x, &r, &inverse, &step}) *array = next, next += n + 2;
  }

  int64_t Start(int l) const { return index[l] * at.length; }
  int64_t Column(int l, int64_t k) const { return system[l] * at.Columns() + k; }

  // rows[i][l] = start(l)[i * stride]
  void Load(Lanes* rows, auto start, int64_t stride = 1) const {
    std::array<const T*, kLanes> from;
    for (int l = 0; l < kLanes; ++l) from[l] = start(l);
    LoadFrom(from, stride, rows);
  }

  void LoadFrom(const std::array<const T*, kLanes>& from, int64_t stride, Lanes* rows) const {
    SharedStage([=, n = n] { Interleave([&](int l) { return from[l]; }, n, stride, rows); });
  }

  // Writes rows to column k of the solution.
  void Store(const Lanes* rows, int64_t k) const {
    SharedStage(
        [=, this] { Separate(rows, n, [&](int l) { return &at.x(Start(l), Column(l, k)); }); });
  }

  [[gnu::noinline]] void LoadMatrix() {
    Load(dl, [&](int l) { return &at.in.dl(Start(l), system[l]); });
    Load(d, [&](int l) { return &at.in.d(Start(l), system[l]); });
    Load(du, [&](int l) { return &at.in.du(Start(l), system[l]); });
    for (int l = 0; l < kLanes; ++l) {
      dl[0][l] = at.in.Below(Start(l), system[l]);
      du[n - 1][l] = at.in.Above(Start(l) + n - 1, system[l]);
    }
  }

  // Sets b, x and the residual r to those of column k.
  [[gnu::noinline]] void LoadColumn(int64_t k) {
    if (const Matrix<T> given = at.in.b; k < given.rows) {
      Load(b, [&](int l) { return &given(k, system[l] * at.in.d.rows + Start(l)); }, given.rows);
    } else {
      SharedStage([this] { MakeProbe(); });
    }
    if (at.ends.Empty()) {
      r = b;
      return;
    }
    Load(x, [&](int l) { return &at.x(Start(l), Column(l, k)); });
    for (int l = 0; l < kLanes; ++l) {
      const T* ends = &at.ends(2 * index[l], Column(l, k));
      x[-1][l] = ends[0], x[n][l] = ends[3];
    }
    SharedStage([this] { FindResidual(); });
  }

  void MakeProbe() {
    uint32_t starts[kLanes];
    for (int l = 0; l < kLanes; ++l) starts[l] = Start(l);
    for (int64_t i = 0; i < n; ++i) {
#pragma omp simd
      for (int l = 0; l < kLanes; ++l) b[i][l] = d[i][l] * Real<T>(Noise(starts[l] + i));
    }
  }

  void FindResidual() {
    for (int64_t i = 0; i < n; ++i) {
#pragma omp simd
      for (int l = 0; l < kLanes; ++l) {
        r[i][l] = Residual(b[i][l], dl[i][l], x[i - 1][l], d[i][l], x[i][l], du[i][l], x[i + 1][l]);
      }
    }
  }

  const Iterate<T>& at;
  const int64_t n;
  const std::unique_ptr<Lanes[]> storage;
  Lanes *dl, *d, *du, *b, *x, *r, *inverse, *step;  // rows -1 to n
  int64_t system[kLanes], index[kLanes];
};

// Calls body(segments) until it has had them all.
template <typename T>
void ForSegments(const Iterate<T>& at, auto body) {
  const int64_t last = at.Count() - 1;
  for (const bool is_last : {false, true}) {
    const int64_t each = is_last ? 1 : last;
    InLanes(at.in.d.cols * each, [&]<int kLanes>(int64_t first) {
      Segments<T, kLanes> segments(at, is_last ? at.in.d.rows - last * at.length : at.length);
      for (int l = 0; l < kLanes; ++l) {
        segments.system[l] = (first + l) / each;
        segments.index[l] = is_last ? last : (first + l) % each;
      }
      segments.LoadMatrix();
      body(segments);
    });
  }
}

}  // namespace jaxmg::cpu
