// The Cholesky factorisation and its uses, on one buffer per device.
#pragma once

#include "mg/matrix.h"

namespace jaxmg::mg {

// Factors a = L L^H from the lower triangle of `a`, which is in the block layout. That triangle
// becomes L, in the cyclic layout and with zero padding. Returns 0, or the order of the first
// leading minor that is not positive definite.
int Potrf(const Team& team, Matrix a);

// Replaces `x`, which is in the block layout, with (L L^H)^-1 x. The factor is only read.
void Potrs(const Team& team, Matrix factor, const Matrix& x);

// Replaces L with the lower triangle of (L L^H)^-1, and leaves the upper triangle undefined.
// Returns 0, or the position, counted from 1, of a zero on the diagonal of L.
int Potri(const Team& team, Matrix factor);

}  // namespace jaxmg::mg
