// Real products and triangular solves on one core with AVX2, blocked as by Goto and van de Geijn
// (ACM TOMS 34, 2008).
//
// A BLAS would pack the factors of a staircase again for each rectangle in it, and would wait for
// memory while it packs the long side of a narrow product.
#pragma once

#include <memory>

#include "cpu/tiles.h"

namespace jaxmg::cpu {

// A block of the left factor stays in the second-level cache, and one of the right in the third.
inline constexpr int64_t kBlockTerms = 256, kBlockCols = 2048;
template <typename T>
inline constexpr int64_t kBlockRows = 8 * kTileRows<T>;

// The thread's room for both blocks.
template <typename T>
struct Blocks {
  alignas(64) T left[kBlockRows<T> * kBlockTerms], right[kBlockCols * kBlockTerms];

  static Blocks& OfThread() {
    thread_local const auto blocks = std::make_unique_for_overwrite<Blocks>();
    return *blocks;
  }
};

// The size of nearly equal pieces of `count`: a multiple of `step`, and at most `most`.
inline int64_t EvenPiece(int64_t count, int64_t most, int64_t step) {
  return RoundUp(CeilDiv(count, CeilDiv(count, most)), step);
}

// Hands out the stored columns of a block, one for each tile to prefetch.
template <typename T>
class Upcoming {
 public:
  explicit Upcoming(Operand<T> block) : block_(block.stored) {}
  bool IsDone() const { return block_.rows == 0 || done_ == block_.cols; }
  const T* NextOr(const T* cached) { return IsDone() ? cached : block_.Column(done_++); }

 private:
  Matrix<T> block_;
  int64_t done_ = 0;
};

// The first row that counts in each column of a result. Without `rows`, all count.
struct Tops {
  const int32_t* rows = nullptr;  // they do not decrease
  int64_t origin = 0;             // the number of the result's first row

  int64_t operator()(int64_t j) const { return rows ? std::max<int64_t>(rows[j] - origin, 0) : 0; }
  Tops From(int64_t j) const { return {rows ? rows + j : rows, origin}; }
};

// As AddOwnProduct, for one block of R.
template <typename T>
void AddBlockProduct(T alpha, Operand<T> l, Operand<T> r, Matrix<T> c, Tops top) {
  if (top(0) >= c.rows) return;
  const Panels<T, kTileRows<T>> left{Blocks<T>::OfThread().left, l.cols()};
  const Panels<T, kTileCols> right{Blocks<T>::OfThread().right, l.cols()};
  // Panels that lie along the memory are packed at their first use, once they have been prefetched.
  int64_t packed = r.turned ? 0 : c.cols;
  right.Pack(r.Rows(0, packed));

  const int64_t height = EvenPiece(c.rows - top(0), kBlockRows<T>, kTileRows<T>);
  for (int64_t first = top(0); first < c.rows; first += height) {
    const int64_t last = std::min(first + height, c.rows);
    left.Pack(l.Rows(first, last));
    Upcoming next(l.Rows(last, std::min(last + height, c.rows)));

    Vectorized<32>([&, alpha, left, right, c, first, last]<int>() {
      const int64_t terms = left.cols;
      for (int64_t j = 0; j < c.cols && top(j) < last; j += kTileCols) {
        const int64_t end = std::min(j + kTileCols, c.cols);
        if (packed < end) right.From(j).Pack(r.Rows(j, packed = end));
        int64_t i = first + std::max<int64_t>(top(j) - first, 0) / kTileRows<T> * kTileRows<T>;
        const T *left_panel = left.At(i - first), *right_panel = right.At(j);
        // The first tiles prefetch the next panel of R, and the others the next block of L.
        Upcoming next_panel(packed > end
                                ? Operand<T>{{right.At(j + kTileCols), terms, kTileCols, terms}, false}
                                : r.Rows(end, std::min(end + kTileCols, c.cols)));
        for (; i < last; i += kTileRows<T>, left_panel += kTileRows<T> * terms) {
          const T* ahead = next_panel.IsDone() ? next.NextOr(right_panel) : next_panel.NextOr(right_panel);
          Tile<T>::AddProduct(alpha, left_panel, right_panel, terms, ahead,
                              c.Rows(i, std::min(i + kTileRows<T>, last)).Cols(j, end));
        }
      }
    });
  }
}

// C <- C + alpha L R^T. What lies above the tops is scratch.
template <typename T>
void AddOwnProduct(T alpha, Operand<T> l, Operand<T> r, Matrix<T> c, Tops top = {}) {
  if (c.Empty() || l.cols() == 0) return;
  const int64_t width = EvenPiece(c.cols, kBlockCols, kTileCols);
  const int64_t depth = EvenPiece(l.cols(), kBlockTerms, 4);
  for (int64_t j = 0; j < c.cols; j += width) {
    for (int64_t p = 0; p < l.cols(); p += depth) {
      const int64_t end = std::min(j + width, c.cols), last = std::min(p + depth, l.cols());
      AddBlockProduct(alpha, l.Cols(p, last), r.Rows(j, end).Cols(p, last), c.Cols(j, end),
                      top.From(j));
    }
  }
}

// X <- X M^-T for a triangle M of order kBlockTerms at most.
template <bool kLower, typename T>
void OwnSolve(Operand<T> x, Operand<T> m, bool unit_diagonal) {
  const int64_t order = m.rows(), tiles = CeilDiv(order, kTileCols);
  const Panels<T, kTileRows<T>> left{Blocks<T>::OfThread().left, order};
  const Panels<T, kTileCols> right{Blocks<T>::OfThread().right, order};
  right.Pack(m);
  for (int64_t first = 0; first < x.rows(); first += kBlockRows<T>) {
    const int64_t last = std::min(first + kBlockRows<T>, x.rows());
    left.Pack(x.Rows(first, last));
    Upcoming next(x.Rows(last, std::min(last + kBlockRows<T>, x.rows())));
    Vectorized<32>([&]<int>() {
      for (int64_t step = 0; step < tiles; ++step) {
        const int64_t j = (kLower ? step : tiles - 1 - step) * kTileCols;
        const int64_t end = std::min(j + kTileCols, order);
        const int64_t known = kLower ? 0 : end, count = kLower ? j : order - end;
        for (int64_t i = 0; i < last - first; i += kTileRows<T>) {
          Tile<T> tile;
          tile.Accumulate(left.At(i, known), right.At(j, known), count, next.NextOr(right.data));
          tile.template Solve<kLower>(left.At(i, j), right.At(j, j), end - j, unit_diagonal);
        }
      }
    });
    left.Unpack(x.Rows(first, last));
  }
}

}  // namespace jaxmg::cpu
