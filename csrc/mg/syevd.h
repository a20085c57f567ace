// The Hermitian eigensolver, on one buffer per device.
#pragma once

#include "mg/matrix.h"

namespace jaxmg::mg {

// Solves a = V diag(w) V^H from the lower triangle of `a`, which is in the block layout. Every
// device gets the ascending eigenvalues in `w`, and `a` becomes V if `vectors`, else undefined.
// Returns 0, or a positive number if the iteration did not converge.
int Syevd(const Team& team, Matrix a, const Shards& w, bool vectors);

}  // namespace jaxmg::mg
