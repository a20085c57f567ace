// CPU forms of the kernels in _algorithms/chains/segments.py.
#pragma once

#include "cpu/segment_lanes.h"

namespace jaxmg::cpu {

template <typename T>
void OutlineSegments(Iterate<T> at, Systems<T> out) {
  ForSegments(at, [&]<int kLanes>(Segments<T, kLanes>& s) {
    // The first row is corner x[0] + reach x[i], and row i is spike x[0] + pivot x[i] + du x[i +
    // 1].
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

// Calls body(k) with s.step set to the solution for column k's residual, by Thomas's algorithm.
template <typename T, int kLanes>
void ForSteps(Segments<T, kLanes>& s, Matrix<T> steps, auto body) {
  s.inverse[0] = {};
  for (int64_t i = 1; i + 1 < s.n; ++i) {
#pragma omp simd
    for (int l = 0; l < kLanes; ++l) {
      const T multiplier = Times(s.dl[i][l], s.inverse[i - 1][l]);
      s.inverse[i][l] = Reciprocal(s.d[i][l] - Times(multiplier, s.du[i - 1][l]));
    }
  }
  for (int64_t k = 0; k < s.at.Columns(); ++k) {
    s.LoadColumn(k);
    for (int l = 0; l < kLanes; ++l) {
      const T* outer = &steps(2 * s.index[l], s.Column(l, k));
      for (const int64_t i : {int64_t(-1), int64_t(0), s.n - 1, s.n}) s.step[i][l] = *outer++;
    }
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
    body(k);
  }
}

// Raises entry `field` of column(l) to the largest value(i, l) of n rows. NaN counts as Inf.
template <int kLanes, typename R>
void RaiseToLargest(Matrix<R> found, int64_t field, auto column, int64_t n, auto value) {
  R largest[kLanes] = {}, spoilt[kLanes] = {};
  for (int64_t i = 0; i < n; ++i) {
#pragma omp simd
    for (int l = 0; l < kLanes; ++l) {
      const R own = value(i, l);
      largest[l] = own > largest[l] ? own : largest[l], spoilt[l] += own * 0;
    }
  }
  for (int l = 0; l < kLanes; ++l) {
    R& entry = found(field, column(l));
    entry = spoilt[l] == 0 ? std::max(entry, largest[l]) : std::numeric_limits<R>::infinity();
  }
}

// The sum of |dl| and |du| over |d|, or NaN if that is above 1 or the row is out of the safe range.
template <typename T, typename R = Real<T>>
R Coupling(T dl, T d, T du, R least) {
  const R off = SumOfParts(dl) + SumOfParts(du), on = Magnitude(d);
  return ((off <= on) & (on > least) & (on < 1 / least) ? off : R(NAN)) / on;
}

template <typename T, int kLanes, typename R = Real<T>>
void MeasureContraction(Segments<T, kLanes>& s, Matrix<R> contraction) {
  const R least = std::cbrt(std::numeric_limits<R>::min());
  const auto storage = std::make_unique_for_overwrite<Lanes<R, kLanes>[]>(s.n + 2);
  Lanes<R, kLanes>* coupling = storage.get() + 1;
  const Systems<T>& in = s.at.in;
  for (int l = 0; l < kLanes; ++l) {
    for (const int64_t i : {int64_t(-1), s.n}) {
      const int64_t row = s.Start(l) + i, j = s.system[l];
      const bool here = 0 <= row && row < in.d.rows;
      coupling[i][l] = here ? Coupling(in.Below(row, j), in.d(row, j), in.Above(row, j), least) : 1;
    }
  }
  for (int64_t i = 0; i < s.n; ++i) {
#pragma omp simd
    for (int l = 0; l < kLanes; ++l) {
      coupling[i][l] = Coupling(s.dl[i][l], s.d[i][l], s.du[i][l], least);
    }
  }
  auto twice = [&](int64_t i, int l) {
    const R before = SumOfParts(s.dl[i][l]) * coupling[i - 1][l];
    const R after = SumOfParts(s.du[i][l]) * coupling[i + 1][l];
    return (before + after) / Magnitude(s.d[i][l]) + 0 * coupling[i][l];
  };
  RaiseToLargest<kLanes>(contraction, 0, [&](int l) { return s.system[l]; }, s.n, twice);
}

// at.x is only written.
template <typename T>
void FillSegments(Iterate<T> at, Matrix<T> ends, Matrix<Real<T>> measures) {
  std::fill_n(measures.data, measures.rows * measures.cols, 0);
  ForSegments(at, [&]<int kLanes>(Segments<T, kLanes>& s) {
    MeasureContraction(s, measures);
    ForSteps(s, ends, [&](int64_t k) {
      auto size = [&](int64_t i, int l) { return SumOfParts(s.step[i][l]); };
      RaiseToLargest<kLanes>(measures, 1 + k, [&](int l) { return s.system[l]; }, s.n, size);
      s.Store(s.step, k);
    });
  });
}

template <typename T, typename R = Real<T>>
void CorrectSegments(Iterate<T> at, Matrix<T> steps, Matrix<R> progress) {
  using Limits = std::numeric_limits<R>;
  const R floor = Limits::min() / Limits::epsilon(), least = std::cbrt(Limits::min());
  std::fill_n(progress.data, progress.rows * progress.cols, 0);
  ForSegments(at, [&]<int kLanes>(Segments<T, kLanes>& s) {
    auto change = [&](int64_t i, int l) {
      const R dl = SumOfParts(s.dl[i][l]), d = SumOfParts(s.d[i][l]), du = SumOfParts(s.du[i][l]);
      auto bound = [&](auto* first, auto* v) {
        return SumOfParts(first[i][l]) + dl * SumOfParts(v[i - 1][l]) + d * SumOfParts(v[i][l]) +
               du * SumOfParts(v[i + 1][l]);
      };
      const R row = dl + d + du, terms = bound(s.b, s.x) + floor * (1 + row);
      const bool in_range = (row > least) & (row < 1 / least) & (terms < Limits::infinity());
      return bound(s.r, s.step) / (in_range ? terms : R(NAN));
    };
    auto step = [&](int64_t i, int l) { return SumOfParts(s.step[i][l]); };
    auto size = [&](int64_t i, int l) { return SumOfParts(s.x[i][l]); };
    ForSteps(s, steps, [&](int64_t k) {
      for (int64_t i = -1; i <= s.n; ++i) {
#pragma omp simd
        for (int l = 0; l < kLanes; ++l) s.x[i][l] += s.step[i][l];
      }
      auto column = [&](int l) { return s.Column(l, k); };
      if (k < at.in.b.rows) RaiseToLargest<kLanes>(progress, 0, column, s.n, change);
      RaiseToLargest<kLanes>(progress, 1, column, s.n, step);
      RaiseToLargest<kLanes>(progress, 2, column, s.n, size);
      s.Store(s.x, k);
    });
  });
}

}  // namespace jaxmg::cpu
