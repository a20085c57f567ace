// CPU forms of the kernels in _chains/segments.py. Segments advance side by side, one to a lane.
#pragma once

#include <array>
#include <cmath>
#include <limits>
#include <memory>

#include "cpu/gtsv.h"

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
  Matrix<T> x, ends;
  int64_t length;  // of each segment but a system's last, which takes the remainder too

  int64_t Count() const { return in.d.rows / length; }
  int64_t Columns() const { return x.cols / in.d.cols; }
};

// Some segments of one length, copied so that each row is a vector.
template <typename T, int kLanes>
struct Segments {
  using Lanes = std::array<T, kLanes>;

  Segments(const Iterate<T>& iterate, int64_t rows)
      : at(iterate), n(rows), storage(std::make_unique_for_overwrite<Lanes[]>(8 * (n + 2))) {
    Lanes* next = storage.get() + 1;
    for (Lanes** array : {&dl, &d, &du, &b, &x, &r, &inverse, &step}) *array = next, next += n + 2;
  }

  int64_t Start(int l) const { return index[l] * at.length; }
  int64_t Column(int l, int64_t k) const { return system[l] * at.Columns() + k; }

  // to[i][l] = from[l][i * stride]
  void Interleave(auto from, int64_t stride, Lanes* to) const {
    const T* sources[kLanes];
    for (int l = 0; l < kLanes; ++l) sources[l] = from(l);
    for (int64_t i = 0; i < n; ++i) {
      for (int l = 0; l < kLanes; ++l) to[i][l] = sources[l][i * stride];
    }
  }

  void LoadMatrix() {
    Interleave([&](int l) { return &at.in.dl(Start(l), system[l]); }, 1, dl);
    Interleave([&](int l) { return &at.in.d(Start(l), system[l]); }, 1, d);
    Interleave([&](int l) { return &at.in.du(Start(l), system[l]); }, 1, du);
    for (int l = 0; l < kLanes; ++l) {
      dl[0][l] = at.in.Below(Start(l), system[l]);
      du[n - 1][l] = at.in.Above(Start(l) + n - 1, system[l]);
    }
  }

  // Sets b, x and the residual r to those of column k.
  void LoadColumn(int64_t k) {
    if (const Matrix<T> given = at.in.b; k < given.rows) {
      Interleave([&](int l) { return &given(k, system[l] * at.x.rows + Start(l)); }, given.rows, b);
    } else {
      uint32_t starts[kLanes];
      for (int l = 0; l < kLanes; ++l) starts[l] = Start(l);
      for (int64_t i = 0; i < n; ++i) {
#pragma omp simd
        for (int l = 0; l < kLanes; ++l) b[i][l] = d[i][l] * Real<T>(Noise(starts[l] + i));
      }
    }
    Interleave([&](int l) { return &at.x(Start(l), Column(l, k)); }, 1, x);
    for (int l = 0; l < kLanes; ++l) {
      const T* ends = &at.ends(2 * index[l], Column(l, k));
      x[-1][l] = ends[0], x[n][l] = ends[3];
    }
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
      Segments<T, kLanes> segments(at, is_last ? at.x.rows - last * at.length : at.length);
      for (int l = 0; l < kLanes; ++l) {
        segments.system[l] = (first + l) / each;
        segments.index[l] = is_last ? last : (first + l) % each;
      }
      segments.LoadMatrix();
      body(segments);
    });
  }
}

template <typename T>
void OutlineSegments(Iterate<T> at, Systems<T> out) {
  ForSegments(at, [&]<int kLanes>(Segments<T, kLanes>& s) {
    // The first row is corner x[0] + reach x[i], and row i is spike x[0] + pivot x[i] + du x[i + 1].
    auto corner = s.d[0], reach = s.du[0], spike = s.dl[1], pivot = s.d[1];
    auto *down = s.inverse, *up = s.step;  // the multiples of row i for the next row and the first
    for (int64_t i = 1; i + 1 < s.n; ++i) {
#pragma omp simd
      for (int l = 0; l < kLanes; ++l) {
        const T inverse = Reciprocal(pivot[l]);
        const T to_next = Times(s.dl[i + 1][l], inverse), to_first = Times(reach[l], inverse);
        corner[l] -= Times(to_first, spike[l]), reach[l] = -Times(to_first, s.du[i][l]);
        pivot[l] = s.d[i + 1][l] - Times(to_next, s.du[i][l]), spike[l] = -Times(to_next, spike[l]);
        down[i][l] = to_next, up[i][l] = to_first;
      }
    }
    for (int l = 0; l < kLanes; ++l) {
      const int64_t i = 2 * s.index[l], j = s.system[l];
      out.dl(i, j) = s.dl[0][l], out.d(i, j) = corner[l], out.du(i, j) = reach[l];
      out.dl(i + 1, j) = spike[l], out.d(i + 1, j) = pivot[l], out.du(i + 1, j) = s.du[s.n - 1][l];
    }
    for (int64_t k = 0; k < out.b.rows; ++k) {
      s.LoadColumn(k);
      auto first = s.r[0], last = s.r[1];
      for (int64_t i = 1; i + 1 < s.n; ++i) {
#pragma omp simd
        for (int l = 0; l < kLanes; ++l) {
          first[l] -= Times(up[i][l], last[l]);
          last[l] = s.r[i + 1][l] - Times(down[i][l], last[l]);
        }
      }
      for (int l = 0; l < kLanes; ++l) {
        const int64_t row = s.system[l] * out.d.rows + 2 * s.index[l];
        out.b(k, row) = first[l], out.b(k, row + 1) = last[l];
      }
    }
  });
}

// Fills in the inner rows of s.step from its outer ones, by Thomas's algorithm.
template <typename T, int kLanes>
void SolveInner(Segments<T, kLanes>& s) {
  for (int64_t i = 1; i + 1 < s.n; ++i) {
#pragma omp simd
    for (int l = 0; l < kLanes; ++l) {
      s.step[i][l] = Times(s.r[i][l] - Times(s.dl[i][l], s.step[i - 1][l]), s.inverse[i][l]);
    }
  }
  for (int64_t i = s.n - 2; i > 0; --i) {
#pragma omp simd
    for (int l = 0; l < kLanes; ++l) {
      s.step[i][l] -= Times(Times(s.du[i][l], s.inverse[i][l]), s.step[i + 1][l]);
    }
  }
}

// Adds s.step to column k of x, and raises that column's `Progress` to these segments'.
template <typename T, int kLanes, typename R = Real<T>>
void TakeStep(Segments<T, kLanes>& s, int64_t k, Matrix<R> progress) {
  using Limits = std::numeric_limits<R>;
  constexpr R kFloor = Limits::min() / Limits::epsilon();
  const R least = std::cbrt(Limits::min()), most = 1 / least;
  for (int64_t i = -1; i <= s.n; ++i) {
#pragma omp simd
    for (int l = 0; l < kLanes; ++l) s.x[i][l] += s.step[i][l];
  }
  R change[kLanes] = {}, step[kLanes] = {}, size[kLanes] = {};
  for (int64_t i = 0; i < s.n; ++i) {
#pragma omp simd
    for (int l = 0; l < kLanes; ++l) {
      const R dl = SumOfParts(s.dl[i][l]), d = SumOfParts(s.d[i][l]), du = SumOfParts(s.du[i][l]);
      const R row = dl + d + du, own_step = SumOfParts(s.step[i][l]), own = SumOfParts(s.x[i][l]);
      const R moved = SumOfParts(s.r[i][l]) + dl * SumOfParts(s.step[i - 1][l]) + d * own_step +
                      du * SumOfParts(s.step[i + 1][l]);
      const R terms = SumOfParts(s.b[i][l]) + dl * SumOfParts(s.x[i - 1][l]) + d * own +
                      du * SumOfParts(s.x[i + 1][l]);
      const R ratio = moved / (terms + kFloor * (1 + row));
      const bool in_range = (row > least) & (row < most) & (moved + terms < Limits::infinity());
      const R counted = in_range ? ratio : Limits::infinity();
      change[l] = counted > change[l] ? counted : change[l];
      step[l] = own_step > step[l] ? own_step : step[l], size[l] = own > size[l] ? own : size[l];
    }
  }
  for (int l = 0; l < kLanes; ++l) {
    T* x = &s.at.x(s.Start(l), s.Column(l, k));
    for (int64_t i = 0; i < s.n; ++i) x[i] = s.x[i][l];
    R* found = progress.Column(s.Column(l, k));
    for (const R own : {change[l], step[l], size[l]}) *found = std::max(*found, own), ++found;
  }
}

template <typename T>
void CorrectSegments(Iterate<T> at, Matrix<T> steps, Matrix<Real<T>> progress) {
  std::fill_n(progress.data, progress.rows * progress.cols, 0);
  ForSegments(at, [&]<int kLanes>(Segments<T, kLanes>& s) {
    s.inverse[0] = {};
    for (int64_t i = 1; i + 1 < s.n; ++i) {
#pragma omp simd
      for (int l = 0; l < kLanes; ++l) {
        const T multiplier = Times(s.dl[i][l], s.inverse[i - 1][l]);
        s.inverse[i][l] = Reciprocal(s.d[i][l] - Times(multiplier, s.du[i - 1][l]));
      }
    }
    for (int64_t k = 0; k < at.Columns(); ++k) {
      s.LoadColumn(k);
      for (int l = 0; l < kLanes; ++l) {
        const T* outer = &steps(2 * s.index[l], s.Column(l, k));
        for (const int64_t i : {int64_t(-1), int64_t(0), s.n - 1, s.n}) s.step[i][l] = *outer++;
      }
      SolveInner(s);
      TakeStep(s, k, progress);
    }
  });
}

}  // namespace jaxmg::cpu
