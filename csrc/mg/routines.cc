#include "mg/routines.h"

#include "mg/cholesky.h"
#include "mg/lu.h"
#include "mg/syevd.h"

namespace jaxmg::mg {
namespace {

// The first operand of every routine.
Matrix SquareMatrix(const Call& call) {
  const auto n = Attribute<int64_t>(call.attributes, "size");
  Matrix a = call.MatrixOperand(0, n, Attribute<int64_t>(call.attributes, "tile"));
  if (a.rows != n) Fail("the matrix must be square, got ", a.rows, " x ", n);
  return a;
}

Matrix SquareMatrixInPlace(const Call& call) {
  call.RequireAlias(0, 0);
  return SquareMatrix(call);
}

// The second operand of a solve. Its shards hold one block each, with no padding to whole tiles.
Matrix RightHandSidesInPlace(const Call& call, const Matrix& factor) {
  call.RequireAlias(1, 0);
  const auto count = Attribute<int64_t>(call.attributes, "count");
  Matrix x = call.MatrixOperand(1, count, CeilDiv(count, call.team.size()));
  if (x.type != factor.type || x.rows != factor.rows) {
    Fail("the right-hand sides must have the type and the order of the factor");
  }
  return x;
}

}  // namespace

void SyevdRoutine(const Call& call) {
  const Matrix a = SquareMatrixInPlace(call);
  const ffi::DataType real = RealType(a.type) == DataType::kFloat32 ? ffi::F32 : ffi::F64;
  const Shards w = call.VectorResult(1, real, a.rows);
  call.SetInteger(2, Syevd(call.team, a, w, Attribute<bool>(call.attributes, "vectors")));
}

void PotrfRoutine(const Call& call) {
  call.SetInteger(1, Potrf(call.team, SquareMatrixInPlace(call)));
}

void PotrsRoutine(const Call& call) {
  const Matrix factor = SquareMatrix(call);
  Potrs(call.team, factor, RightHandSidesInPlace(call, factor));
}

void PotriRoutine(const Call& call) {
  call.SetInteger(1, Potri(call.team, SquareMatrixInPlace(call)));
}

void GetrfRoutine(const Call& call) {
  const Matrix a = SquareMatrixInPlace(call);
  const Shards pivots = call.VectorResult(1, ffi::S32, a.columns.capacity());
  call.SetInteger(2, Getrf(call.team, a, pivots));
}

void GetrsRoutine(const Call& call) {
  const Matrix factor = SquareMatrix(call);
  const Shards pivots = call.VectorOperand(2, ffi::S32, factor.columns.capacity());
  Getrs(call.team, factor, pivots, RightHandSidesInPlace(call, factor));
}

}  // namespace jaxmg::mg
