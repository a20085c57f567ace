#include "mg/lu.h"

#include <vector>

#include "mg/batches.h"
#include "mg/factorise.h"
#include "mg/solver.h"

namespace jaxmg::mg {
namespace {

std::vector<int*> AsIntegers(const Shards& shards) {
  std::vector<int*> table;
  for (void* shard : shards) table.push_back(static_cast<int*>(shard));
  return table;
}

}  // namespace

int Getrf(const Team& team, Matrix a, const Shards& pivots) {
  const int n = Narrow("N", a.rows);
  std::vector<int*> ipiv = AsIntegers(pivots);
  const Solver solver(team);
  const auto factorise =
      solver.Prepare(a.type, Cuda().cusolverMgGetrf_bufferSize, Cuda().cusolverMgGetrf, n, n,
                     a.shards.data(), 1, 1, solver.Describe(a), ipiv.data(), a.type);
  return FactoriseInCyclicLayout(team, a, factorise);
}

void Getrs(const Team& team, Matrix factor, const Shards& pivots, const Matrix& x) {
  std::vector<int*> ipiv = AsIntegers(pivots);
  const Solver solver(team);
  Matrix b = AllocateBatch(team, x, factor.columns.tile);
  const auto solve = solver.Prepare(
      b.type, Cuda().cusolverMgGetrs_bufferSize, Cuda().cusolverMgGetrs, Operation::kNone,
      Narrow("N", b.rows), Narrow("NRHS", b.columns.size), factor.shards.data(), 1, 1,
      solver.Describe(factor), ipiv.data(), b.shards.data(), 1, 1, solver.Describe(b), b.type);
  SolveInBatches(team, x, b, solve);
}

}  // namespace jaxmg::mg
