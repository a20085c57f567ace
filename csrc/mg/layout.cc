// Blocks need not end on tile boundaries, and following the cycles of that permutation directly
// would break it into single columns. Two steps keep the runs long. Both see the shards laid end
// to end, where column c of part p has the address p * capacity + c.
#include "mg/layout.h"

#include <algorithm>
#include <utility>

namespace jaxmg::mg {
namespace {

Place At(const Layout& layout, int64_t address) {
  return {address / layout.capacity(), address % layout.capacity()};
}

// Closes the gaps that padding leaves between the blocks, so that column j has the address j.
void Compact(const Layout& layout, std::vector<Move>& moves) {
  const int64_t block = layout.block();
  if (block == layout.capacity()) return;
  for (int64_t column = block; column < layout.size;) {
    const Place from = layout.InBlock(column);
    const Place to = At(layout, column);
    const int64_t count = std::min(
        {layout.tile, block - from.column, layout.capacity() - to.column, layout.size - column});
    if (from.part == to.part && from.column - to.column < count) {  // a copy must not overlap
      const Place spare{from.part, Place::kSpare};
      moves.push_back({from, spare, count});
      moves.push_back({spare, to, count});
    } else {
      moves.push_back({from, to, count});
    }
    column += count;
  }
}

// Deals the tiles out to the parts. This transposes a tiles_per_part x parts array of tiles, one
// cycle of the permutation at a time.
void Deal(const Layout& layout, std::vector<Move>& moves) {
  const int64_t per_part = layout.tiles_per_part();
  const auto tile_due_at = [&](int64_t slot) {
    return slot % per_part * layout.parts + slot / per_part;
  };
  const auto place_of = [&](int64_t slot) { return At(layout, slot * layout.tile); };
  const auto move_tile = [&](int64_t tile, Place from, Place to) {
    const int64_t count = std::min(layout.tile, layout.size - tile * layout.tile);
    if (count > 0) moves.push_back({from, to, count});
  };

  std::vector<bool> dealt(per_part * layout.parts);
  for (int64_t first = 0; first < std::ssize(dealt); ++first) {
    if (dealt[first] || tile_due_at(first) == first) continue;
    const Place spare{place_of(first).part, Place::kSpare};
    move_tile(first, place_of(first), spare);
    for (int64_t hole = first; !dealt[hole]; hole = tile_due_at(hole)) {
      const int64_t tile = tile_due_at(hole);
      move_tile(tile, tile == first ? spare : place_of(tile), place_of(hole));
      dealt[hole] = true;
    }
  }
}

}  // namespace

std::vector<Move> PlanBlockToCyclic(const Layout& layout) {
  std::vector<Move> moves;
  Compact(layout, moves);
  Deal(layout, moves);
  return moves;
}

std::vector<Move> PlanCyclicToBlock(const Layout& layout) {
  return Reversed(PlanBlockToCyclic(layout));
}

std::vector<Move> PlanExcerpt(const Layout& source, int64_t first, int64_t count,
                              const Layout& target) {
  std::vector<Move> moves;
  for (int64_t column = 0; column < count; column += moves.back().count) {
    const Place from = source.InBlock(first + column);
    const int64_t run = std::min(
        {source.block() - from.column, target.tile - column % target.tile, count - column});
    moves.push_back({from, target.InCyclic(column), run});
  }
  return moves;
}

std::vector<Move> Reversed(std::vector<Move> moves) {
  std::reverse(moves.begin(), moves.end());
  for (Move& move : moves) std::swap(move.from, move.to);
  return moves;
}

}  // namespace jaxmg::mg
