#include "mg/syevd.h"

#include <cstddef>
#include <vector>

#include "mg/redistribution.h"
#include "mg/solver.h"

namespace jaxmg::mg {

int Syevd(const Team& team, Matrix a, const Shards& w, bool vectors) {
  const int n = Narrow("N", a.rows);
  const EigMode mode = vectors ? EigMode::kVectors : EigMode::kValues;
  const DataType real = RealType(a.type);
  std::vector<std::byte> eigenvalues(n * ItemSize(real));  // the library wants them on the host

  const Solver solver(team);
  const auto diagonalise = solver.Prepare(
      a.type, Cuda().cusolverMgSyevd_bufferSize, Cuda().cusolverMgSyevd, mode, FillMode::kLower, n,
      a.shards.data(), 1, 1, solver.Describe(a), eigenvalues.data(), real, a.type);
  const Redistribution redistribution(team, a);

  redistribution.ToCyclic();
  const int info = diagonalise();
  if (vectors && info == 0) redistribution.ToBlock();
  team.Broadcast(eigenvalues.data(), eigenvalues.size(), w);
  return info;
}

}  // namespace jaxmg::mg
