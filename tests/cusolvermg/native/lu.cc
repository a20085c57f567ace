// cusolverMgGetrf and Getrs, computed by LAPACK on the gathered matrices.
#include "routine.h"

namespace fake {
namespace {

constexpr int kLargestTile = 512;
constexpr int kNoTranspose = 0;
constexpr int kInaccurateWidth = 2048;  // of B, as reported

constexpr int64_t kGetrfWorkspace = 0;
int64_t GetrsWorkspace(int64_t n, int64_t nrhs) { return 2 * kLeastWorkspace + n * nrhs; }

// IPIV is a matrix of one row, with A's tile and entries of four bytes.
TiledMatrix Pivots(const Lease& lease, void* const* table, const Descriptor& a) {
  Require(table != nullptr, "IPIV is null, which turns pivoting off");
  return {"IPIV", lease, table, {1, a.columns, a.tile, kFloat32, a.grid}};
}

// Step k, counted from 1, swaps row k with itself or with a later row.
void RequireRowSwaps(const Bytes& pivots, int n) {
  const int* swaps = reinterpret_cast<const int*>(pivots.data());
  for (int k = 1; k <= n; ++k) {
    Require(k <= swaps[k - 1] && swaps[k - 1] <= n, "IPIV is not row swaps counted from 1");
  }
}

}  // namespace

extern "C" {

// Like the real ones, the queries take null data and let bad modes through.
int cusolverMgGetrf_bufferSize(void* handle, int, int, void**, int ia, int ja, void* descriptor,
                               void**, int, int64_t* lwork) {
  return Enter(__func__, kInvalidValue, [&] {
    Lease(handle).Describe(descriptor, ia, ja);
    return AnswerQuery(kGetrfWorkspace, lwork);
  });
}

int cusolverMgGetrs_bufferSize(void* handle, int, int n, int nrhs, void**, int ia, int ja,
                               void* a_descriptor, void**, void**, int ib, int jb,
                               void* b_descriptor, int, int64_t* lwork) {
  return Enter(__func__, kInvalidValue, [&] {
    const Lease lease(handle);
    lease.Describe(a_descriptor, ia, ja);
    lease.Describe(b_descriptor, ib, jb);
    return AnswerQuery(GetrsWorkspace(n, nrhs), lwork);
  });
}

int cusolverMgGetrf(void* handle, int m, int n, void** table, int ia, int ja, void* descriptor,
                    void** ipiv_table, int type, void** work, int64_t lwork, int* info) {
  return Enter(__func__, kInvalidValue, [&] {
    const Lease lease(handle);
    const Descriptor shape = lease.Describe(descriptor, ia, ja);
    if (shape.tile > kLargestTile || type != shape.type) return kInvalidValue;
    Require(m == n, "only square matrices are imitated");
    const TiledMatrix a = SquareMatrix(lease, table, shape, n);
    const TiledMatrix ipiv = Pivots(lease, ipiv_table, shape);
    UseWorkspace(lease, work, lwork, kGetrfWorkspace, type);

    Bytes whole = GatherFinite("A", a, shape, Entries::kAll), pivots(n * sizeof(int));
    const int computed = Lapack(type, "getrf", &n, &n, whole.data(), &n, pivots.data());
    CorruptIfAsked("getrf", whole.data(), n, type);
    const int status = Conclude(computed, info, 0);  // a zero pivot comes with success
    a.ScatterIf(*info == 0, whole);
    ipiv.ScatterIf(*info >= 0, pivots);
    return status;
  });
}

int cusolverMgGetrs(void* handle, int trans, int n, int nrhs, void** a_table, int ia, int ja,
                    void* a_descriptor, void** ipiv_table, void** b_table, int ib, int jb,
                    void* b_descriptor, int type, void** work, int64_t lwork, int* info) {
  return Enter(__func__, kInvalidValue, [&] {
    const Lease lease(handle);
    const Descriptor a_shape = lease.Describe(a_descriptor, ia, ja);
    const Descriptor b_shape = lease.Describe(b_descriptor, ib, jb);
    if (trans != kNoTranspose || a_shape.tile > kLargestTile || b_shape.tile > kLargestTile ||
        type != a_shape.type || type != b_shape.type) {
      return kInvalidValue;
    }
    Require(nrhs < kInaccurateWidth, "B is so wide that the solve is reported to be inaccurate");
    const TiledMatrix a = SquareMatrix(lease, a_table, a_shape, n);
    const TiledMatrix b = RightHandSides(lease, b_table, b_shape, a_shape, nrhs);
    Bytes pivots = Pivots(lease, ipiv_table, a_shape).Gather();
    RequireRowSwaps(pivots, n);
    UseWorkspace(lease, work, lwork, GetrsWorkspace(n, nrhs), type);

    Bytes factor = GatherFinite("A", a, a_shape, Entries::kAll);
    Bytes x = GatherFinite("B", b, b_shape, Entries::kAll);
    const int computed =
        Lapack(type, "getrs", "N", &n, &nrhs, factor.data(), &n, pivots.data(), x.data(), &n);
    CorruptIfAsked("getrs", x.data(), n, type);
    const int status = Conclude(computed, info, kInternalError);
    b.ScatterIf(*info == 0, x);
    return status;
  });
}

}  // extern "C"

}  // namespace fake
