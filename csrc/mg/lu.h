// The LU factorisation with partial pivoting and its solve, on one buffer per device.
#pragma once

#include "mg/matrix.h"

namespace jaxmg::mg {

// `pivots` are LAPACK's row swaps: int32, counted from 1, and dealt out like the factor's columns.

// Factors P a = L U. `a`, which is in the block layout, becomes L and U in the cyclic layout and
// with zero padding. Returns 0, or the position, counted from 1, of a zero on the diagonal of U.
int Getrf(const Team& team, Matrix a, const Shards& pivots);

// Replaces `x`, which is in the block layout, with U^-1 L^-1 P x. The factor is only read.
void Getrs(const Team& team, Matrix factor, const Shards& pivots, const Matrix& x);

}  // namespace jaxmg::mg
