// The block and the block-cyclic layout of a matrix's columns, and the way from one to the other.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace jaxmg::mg {

constexpr int64_t CeilDiv(int64_t count, int64_t step) { return (count + step - 1) / step; }

// A column of one part's shard, or the start of that part's spare tile.
struct Place {
  static constexpr int64_t kSpare = -1;

  int64_t part;
  int64_t column;
};

// `size` columns on `parts` devices, each with room for capacity() of them. In the block layout
// part p holds the block() columns from p * block(). In the cyclic layout tile t is local tile
// t / parts of part t % parts.
struct Layout {
  int64_t size;
  int64_t tile;
  int64_t parts;

  int64_t block() const { return CeilDiv(size, parts); }
  int64_t tiles_per_part() const { return CeilDiv(block(), tile); }
  int64_t capacity() const { return tiles_per_part() * tile; }

  Place InBlock(int64_t column) const { return {column / block(), column % block()}; }
  Place InCyclic(int64_t column) const {
    return {column / tile % parts, column / tile / parts * tile + column % tile};
  }

  // How many of the first `count` columns `part` holds in the cyclic layout.
  int64_t CountBelow(int64_t part, int64_t count) const {
    const int64_t round = tile * parts;
    return count / round * tile + std::clamp<int64_t>(count % round - part * tile, 0, tile);
  }
};

// A run of at most one tile of columns goes to a place that holds nothing of value.
struct Move {
  Place from;
  Place to;
  int64_t count;
};

// The O(size / tile + parts) moves that, made in order, change the layout in place.
std::vector<Move> PlanBlockToCyclic(const Layout& layout);
std::vector<Move> PlanCyclicToBlock(const Layout& layout);

// The moves that take `count` columns, starting at `first`, from a matrix in the block layout to
// the first columns of another matrix in the cyclic layout.
std::vector<Move> PlanExcerpt(const Layout& source, int64_t first, int64_t count,
                              const Layout& target);

// The moves that undo `moves`. None overwrites anything of value, so each can be undone.
std::vector<Move> Reversed(std::vector<Move> moves);

}  // namespace jaxmg::mg
