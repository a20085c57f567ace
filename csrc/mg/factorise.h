// The steps that the Cholesky and the LU factorisation share.
#pragma once

#include <functional>

#include "mg/redistribution.h"

namespace jaxmg::mg {

// Takes `a` from the block to the cyclic layout and returns the info of factorise(). The factor
// stays in that layout. Its padding is zeroed, since the xla backend computes on whole tiles.
inline int FactoriseInCyclicLayout(const Team& team, const Matrix& a,
                                   const std::function<int()>& factorise) {
  Redistribution(team, a).ToCyclic();
  const int info = factorise();
  ZeroColumnsFrom(team, a, a.columns.size);
  return info;
}

}  // namespace jaxmg::mg
