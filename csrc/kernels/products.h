// Products of windows and staircases. _kernels/products.py says what each does.
#pragma once

#include <algorithm>
#include <span>

#include "core/failure.h"
#include "kernels/provider.h"
#include "kernels/short_sums.h"

namespace jaxmg {

// The entries (i, j) of a window for which first_row + i >= tops[j].
template <typename T>
struct Staircase : Matrix<T> {
  int64_t first_row;
  const int32_t* tops;  // in the platform's memory
  const int32_t* tops_on_host;

  // Both copies of the tops are for all the columns of the array.
  static Staircase Of(Matrix<T> array, Bounds bounds, const int32_t* tops, const int32_t* on_host) {
    const Bounds inside = bounds.Within(array.rows, array.cols);
    Require(std::is_sorted(on_host + inside.left, on_host + inside.right),
            "the tops of a staircase must not decrease");
    return {array.Window(inside), inside.top, tops + inside.left, on_host + inside.left};
  }

  // The window's first row that counts in column j.
  int64_t Top(int64_t j) const { return Clamp(tops_on_host[j] - first_row, 0, this->rows); }
};

template <Provider P, typename T>
void AddProduct(P& p, int sign, Op left_op, Matrix<T> left, Op right_op, Matrix<T> right,
                Matrix<T> c) {
  if (c.Empty() || left.Empty() || right.Empty()) return;
  const bool projects = left_op == Op::kAdjoint, turns = right_op == Op::kAdjoint;
  const int64_t terms = projects ? left.rows : left.cols;
  Require((projects ? left.cols : left.rows) == c.rows &&
              (turns ? right.rows : right.cols) == c.cols &&
              (turns ? right.cols : right.rows) == terms,
          "the factors do not fit the window");
  const bool in_parts = projects && c.rows * c.cols <= P::kLargestInParts;
  GemmInShortSums<T>(p, in_parts ? P::GramChunk(terms, c) : P::ProductChunk(terms, c), sign,
                     {left_op, left, right_op, right}, 1, c);
}

template <Provider P, typename T>
void TransformRows(P& p, Matrix<T> x, Matrix<T> u) {
  if (x.Empty()) return;
  Require(u.rows >= x.rows && u.cols >= x.rows, "U is smaller than the window");
  const Matrix<T> old =
      p.template Scratch<T>(x.rows, Clamp(P::kEntriesInCache / x.rows, 1, x.cols));
  for (int64_t left = 0; left < x.cols; left += old.cols) {
    const Matrix<T> part = x.Cols(left, std::min(left + old.cols, x.cols));
    p.Copy(part, old.Cols(0, part.cols));
    p.Gemm(1, Op::kAdjoint, u.Rows(0, x.rows).Cols(0, x.rows), Op::kNone, old.Cols(0, part.cols), 0,
           part);
  }
}

template <Provider P, typename T>
void UpdateStaircase(P& p, Staircase<T> a, Matrix<T> left, Matrix<T> right, const int32_t* picks,
                     int sign) {
  if (a.Empty() || left.cols == 0) return;
  Require(left.rows == a.rows && left.cols == right.cols, "the factors do not fit the window");
  const Matrix<T> picked = p.template Scratch<T>(a.cols, right.cols);
  p.GatherRows(right, picks, picked);
  if constexpr (requires { p.TryUpdate(a, T(sign), left, picked); }) {
    if (p.TryUpdate(a, T(sign), left, picked)) return;
  }

  // Updates the columns begin:end down to `bottom`. Halving them puts most of the work into a few
  // large products.
  const auto update = [&](auto& self, int64_t begin, int64_t end, int64_t bottom) -> void {
    constexpr StaircaseBlocking kBlocking = P::kStaircase;
    const int64_t half = (end - begin) / (2 * kBlocking.fewest_columns) * kBlocking.fewest_columns;
    const bool splits = half > 0 && a.Top(end - 1) - a.Top(begin) > kBlocking.tolerated_drop;
    const int64_t middle = splits ? begin + half : end, top = a.Top(splits ? middle : begin);
    p.Gemm(sign, Op::kNone, left.Rows(top, bottom), Op::kAdjoint, picked.Rows(begin, middle), 1,
           a.Cols(begin, middle).Rows(top, bottom));
    if (!splits) return;
    self(self, begin, middle, top);
    self(self, middle, end, bottom);
  };
  update(update, 0, a.cols, a.rows);
}

// Adds A X to `down` and A^H Y to `across`, a run of columns at a time.
template <Provider P, typename T>
void MultiplyStaircase(P& p, Staircase<T> a, Matrix<T> x, Matrix<T> y, Matrix<T> down,
                       Matrix<T> across) {
  if (a.Empty() || x.cols == 0) return;
  Require(x.rows == a.cols && y.rows == a.rows && x.cols == y.cols,
          "the vectors do not fit the window");
  if constexpr (requires { p.TryMultiply(a, x, y, down, across); }) {
    if (p.TryMultiply(a, x, y, down, across)) return;
  }
  constexpr StaircaseBlocking kBlocking = P::kStaircase;
  const Matrix<T> spare = p.template Scratch<T>(std::min(kBlocking.run_drop, a.rows),
                                                std::min(kBlocking.run_columns, a.cols));
  for (int64_t begin = 0, end = 0; begin < a.cols; begin = end) {
    const int64_t top = a.Top(begin), last = std::min(begin + spare.cols, a.cols);
    while (end < last && a.Top(end) - top <= spare.rows) ++end;
    const auto multiply = [&](Matrix<T> block, int64_t row) {
      const int64_t bottom = row + block.rows, terms = P::template kLongestSum<T>;
      GemmInShortSums<T>(p, terms, 1, {Op::kNone, block, Op::kNone, x.Rows(begin, end)}, 1,
                         down.Rows(row, bottom));
      GemmInShortSums<T>(p, terms, 1, {Op::kAdjoint, block, Op::kNone, y.Rows(row, bottom)}, 1,
                         across.Rows(begin, end));
    };

    // The rows that the steps cross are copied without what lies above them.
    const int64_t bottom = a.Top(end - 1);
    const Matrix<T> run = a.Cols(begin, end);
    const Matrix<T> crossed = spare.Rows(0, bottom - top).Cols(0, run.cols);
    p.CopyStaircase(run.Rows(top, bottom), a.tops + begin, a.first_row + top, crossed);
    multiply(crossed, top);
    multiply(run.RowsFrom(bottom), bottom);
  }
}

}  // namespace jaxmg
