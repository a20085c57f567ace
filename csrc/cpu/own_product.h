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
template <typename T>
inline constexpr int64_t kMostBlockRows = 3 * kBlockRows<T>;

// The thread's room for both blocks.
template <typename T>
struct Blocks {
  alignas(64) T left[kMostBlockRows<T> * kBlockTerms], right[kBlockCols * kBlockTerms];

  static Blocks& OfThread() {
    thread_local const auto blocks = std::make_unique_for_overwrite<Blocks>();
    return *blocks;
  }
};

// The size of nearly equal pieces of `count`: a multiple of `step`, and at most `most`.
constexpr int64_t EvenPiece(int64_t count, int64_t most, int64_t step) {
  return RoundUp(CeilDiv(count, CeilDiv(count, most)), step);
}

// Hands out the columns of a block, one for each tile to prefetch.
template <typename T>
class Upcoming {
 public:
  explicit Upcoming(Matrix<T> block) : block_(block) {}
  bool IsDone() const { return block_.rows == 0 || done_ == block_.cols; }
  const T* NextOr(const T* cached) { return IsDone() ? cached : block_.Column(done_++); }

 private:
  Matrix<T> block_;
  int64_t done_ = 0;
};

// C <- C + alpha L R^T for one block of each. The first rows of R are the columns of `in_place`,
// and the others are in panels.
template <typename T>
void AddTiles(T alpha, Panels<T, kTileRows<T>> left, Panels<T, kTileCols> right, Matrix<T> in_place,
              Matrix<T> c, Tops top, Upcoming<T> next_left) {
  const int64_t terms = left.cols;
  Vectorized<32>([=]<int>() mutable {
    for (int64_t j = 0; j < c.cols && top(j) < c.rows; j += kTileCols) {
      const int64_t end = std::min(j + kTileCols, c.cols),
                    later = std::min(end + kTileCols, c.cols);
      // The first tiles prefetch the next rows of R, and the others the next block of L.
      const auto add_column = [&](TileFactor<T> factor, Upcoming<T> next_right) {
        int64_t i = top(j) / kTileRows<T> * kTileRows<T>;
        for (const T* panel = left.At(i); i < c.rows; i += kTileRows<T>) {
          const T* ahead = (next_right.IsDone() ? next_left : next_right).NextOr(panel);
          Tile<T>::AddProduct(alpha, panel, factor, terms, ahead,
                              c.Rows(i, std::min(i + kTileRows<T>, c.rows)).Cols(j, end));
          panel += kTileRows<T> * terms;
        }
      };
      if (j < in_place.cols) {
        add_column({in_place.Column(j), 1, in_place.stride}, Upcoming(in_place.Cols(end, later)));
      } else {
        const Matrix<T> next = {right.At(j + kTileCols), terms, later - end, terms};
        add_column({right.At(j)}, Upcoming(next));
      }
    }
  });
}

// As AddOwnProduct, for one block of R.
template <typename T>
void AddBlockProduct(T alpha, Operand<T> l, Operand<T> r, Matrix<T> c, Tops top) {
  const int64_t count = c.rows - top(0);
  if (count <= 0) return;
  const Panels<T, kTileRows<T>> left{Blocks<T>::OfThread().left, l.cols()};
  const Panels<T, kTileCols> right{Blocks<T>::OfThread().right, l.cols()};
  // If one block can take all of L, each row of R is read once. Packing it would not pay.
  const bool is_short = count <= kMostBlockRows<T>;
  const int64_t unpacked = is_short && r.turned ? c.cols / kTileCols * kTileCols : 0;
  right.From(unpacked).Pack(r.Rows(unpacked, c.cols));

  const int64_t height = is_short ? count : EvenPiece(count, kBlockRows<T>, kTileRows<T>);
  for (int64_t first = top(0); first < c.rows; first += height) {
    const int64_t last = std::min(first + height, c.rows);
    left.Pack(l.Rows(first, last));
    AddTiles(alpha, left, right, r.stored.Cols(0, unpacked), c.Rows(first, last), top.Below(first),
             Upcoming(l.Rows(last, std::min(last + height, c.rows)).stored));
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
    Upcoming next(x.Rows(last, std::min(last + kBlockRows<T>, x.rows())).stored);
    Vectorized<32>([&]<int>() {
      for (int64_t step = 0; step < tiles; ++step) {
        const int64_t j = (kLower ? step : tiles - 1 - step) * kTileCols;
        const int64_t end = std::min(j + kTileCols, order);
        const int64_t known = kLower ? 0 : end, count = kLower ? j : order - end;
        for (int64_t i = 0; i < last - first; i += kTileRows<T>) {
          Tile<T> tile;
          tile.Accumulate(left.At(i, known), {right.At(j, known)}, count, next.NextOr(right.data));
          tile.template Solve<kLower>(left.At(i, j), right.At(j, j), end - j, unit_diagonal);
        }
      }
    });
    left.Unpack(x.Rows(first, last));
  }
}

}  // namespace jaxmg::cpu
