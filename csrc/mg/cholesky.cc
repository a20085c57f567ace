#include "mg/cholesky.h"

#include "mg/batches.h"
#include "mg/factorise.h"
#include "mg/solver.h"

namespace jaxmg::mg {

int Potrf(const Team& team, Matrix a) {
  const Solver solver(team);
  const auto factorise = solver.Prepare(
      a.type, Cuda().cusolverMgPotrf_bufferSize, Cuda().cusolverMgPotrf, FillMode::kLower,
      Narrow("N", a.rows), a.shards.data(), 1, 1, solver.Describe(a), a.type);
  return FactoriseInCyclicLayout(team, a, factorise);
}

void Potrs(const Team& team, Matrix factor, const Matrix& x) {
  const Solver solver(team);
  Matrix b = AllocateBatch(team, x, factor.columns.tile);
  const auto solve = solver.Prepare(
      b.type, Cuda().cusolverMgPotrs_bufferSize, Cuda().cusolverMgPotrs, FillMode::kLower,
      Narrow("N", b.rows), Narrow("NRHS", b.columns.size), factor.shards.data(), 1, 1,
      solver.Describe(factor), b.shards.data(), 1, 1, solver.Describe(b), b.type);
  SolveInBatches(team, x, b, solve);
}

int Potri(const Team& team, Matrix factor) {
  const Solver solver(team);
  const auto invert = solver.Prepare(
      factor.type, Cuda().cusolverMgPotri_bufferSize, Cuda().cusolverMgPotri, FillMode::kLower,
      Narrow("N", factor.rows), factor.shards.data(), 1, 1, solver.Describe(factor), factor.type);
  return invert();
}

}  // namespace jaxmg::mg
