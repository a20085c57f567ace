#include "mg/batches.h"

#include <algorithm>
#include <vector>

#include "mg/redistribution.h"

namespace jaxmg::mg {
namespace {

// Getrs is reported to lose accuracy from about 2048 columns on. A limit also bounds the memory.
constexpr int64_t kWidestBatch = 1024;

}  // namespace

Matrix AllocateBatch(const Team& team, const Matrix& x, int64_t tile) {
  // Batches of equal width share a descriptor and a workspace.
  const int64_t width = CeilDiv(x.columns.size, CeilDiv(x.columns.size, kWidestBatch));
  // NVIDIA's samples give B a tile of its own only where B lies wholly on the first device.
  Matrix batch{x.type, x.rows, {width, std::min(tile, width), team.size()}, {}};
  batch.shards = team.Allocate(batch.shard_bytes());
  return batch;
}

void SolveInBatches(const Team& team, const Matrix& x, const Matrix& batch,
                    const std::function<int()>& solve) {
  for (int64_t first = 0; first < x.columns.size; first += batch.columns.size) {
    const int64_t count = std::min(batch.columns.size, x.columns.size - first);
    const std::vector<Move> moves = PlanExcerpt(x.columns, first, count, batch.columns);
    CopyColumns(team, moves, x, batch);
    // Earlier solutions may have overflowed, and the library must see only finite numbers.
    if (count < batch.columns.size) ZeroColumnsFrom(team, batch, count);
    if (const int info = solve()) Fail("a solve returned the undocumented info ", info);
    CopyColumns(team, Reversed(moves), batch, x);
  }
}

}  // namespace jaxmg::mg
