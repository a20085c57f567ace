// Both products of a real staircase with a few vectors, in one pass over its memory.
#pragma once

#include "cpu/own_product.h"

namespace jaxmg::cpu {

// Adds A X to `down` and A^T Y to `across`, a square of A at a time, in sums of kLongestSum terms
// at most. The second is found as Y^T A, whose tiles can read A where it lies. X has no more than
// kBlockCols columns.
template <int64_t kLongestSum, typename T>
void OwnMultiplyStaircase(Matrix<T> a, Tops top, Matrix<T> x, Matrix<T> y, Matrix<T> down,
                          Matrix<T> across) {
  constexpr int64_t kSide = 144;  // a square and the next fit in the second-level cache
  constexpr int64_t kRows = kTileRows<T>, kTerms = EvenPiece(kSide, kLongestSum, 1);
  static_assert(kSide % kRows == 0 && kSide * kSide <= kBlockRows<T> * kBlockTerms);
  const int64_t count = x.cols;
  const auto room = std::make_unique_for_overwrite<T[]>(RoundUp(count, kRows) * a.rows);
  const Panels<T, kRows> y_turned{room.get(), a.rows};
  y_turned.Pack({y, true});
  const Scratch<T> masked(kSide, kSide), sums(count, kSide);

  for (int64_t begin = 0; begin < a.cols; begin += kSide) {
    const int64_t end = std::min(begin + kSide, a.cols);
    const Panels<T, kTileCols> x_turned{Blocks<T>::OfThread().right, end - begin};
    x_turned.Pack({x.Rows(begin, end), true});
    std::fill_n(sums.data, count * kSide, T(0));

    for (int64_t first = top(begin), stop = begin; first < a.rows; first += kSide) {
      const int64_t last = std::min(first + kSide, a.rows);
      while (stop < end && top(stop) < last) ++stop;
      Matrix<T> square = a.Rows(first, last).Cols(begin, stop);
      if (top(stop - 1) > first || square.cols % kTileCols != 0) {
        const Matrix<T> copy = masked.Rows(0, square.rows).Cols(0, square.cols);
        CopyBelow(square, top.From(begin).Below(first), copy);
        square = copy;
      }
      const Panels<T, kRows> packed{Blocks<T>::OfThread().left, square.cols};
      Upcoming<T> next(a.Rows(last, std::min(last + kSide, a.rows)).Cols(begin, end));

      Vectorized<32>([&, square]<int>() {
        for (int64_t p = 0; p < square.rows; p += kTerms) {
          for (int64_t j = 0; j < square.cols; j += kTileCols) {
            for (int64_t i = 0; i < count; i += kRows) {
              Tile<T>::AddProduct(1, y_turned.At(i, first + p), {&square(p, j), 1, square.stride},
                                  std::min(kTerms, square.rows - p), square.data,
                                  sums.Rows(i, std::min(i + kRows, count))
                                      .Cols(j, std::min(j + kTileCols, square.cols)));
            }
          }
        }
      });
      packed.Pack({square, false});
      Vectorized<32>([&, square]<int>() {
        for (int64_t p = 0; p < square.cols; p += kTerms) {
          for (int64_t i = first; i < last; i += kRows) {
            const Matrix<T> rows = down.Rows(i, std::min(i + kRows, last));
            for (int64_t j = 0; j < count; j += kTileCols) {
              Tile<T>::AddProduct(1, packed.At(i - first, p), {x_turned.At(j, p)},
                                  std::min(kTerms, square.cols - p), next.NextOr(packed.data),
                                  rows.Cols(j, std::min(j + kTileCols, count)));
            }
          }
        }
      });
    }
    for (int64_t k = 0; k < count; ++k) {
      for (int64_t j = begin; j < end; ++j) across(j, k) += sums(k, j - begin);
    }
  }
}

}  // namespace jaxmg::cpu
