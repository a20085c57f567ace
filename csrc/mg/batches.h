// Feeds right-hand sides to the library in batches, in a layout that it is known to take.
#pragma once

#include <cstdint>
#include <functional>

#include "mg/matrix.h"

namespace jaxmg::mg {

// Room for one batch of the columns of `x`, in the cyclic layout, for a factor with tiles of
// `tile`.
Matrix AllocateBatch(const Team& team, const Matrix& x, int64_t tile);

// Replaces the columns of `x`, which is in the block layout, with what `solve` makes of them in
// `batch`. The padding of `x` is left as it is.
void SolveInBatches(const Team& team, const Matrix& x, const Matrix& batch,
                    const std::function<int()>& solve);

}  // namespace jaxmg::mg
