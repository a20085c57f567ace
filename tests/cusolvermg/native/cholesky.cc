// cusolverMgPotrf, Potrs and Potri, computed by LAPACK on the gathered matrices.
#include "routine.h"

namespace fake {
namespace {

// They differ, so that no query can stand in for another.
int64_t PotrfWorkspace(int64_t n) { return kLeastWorkspace + n; }
int64_t PotrsWorkspace(int64_t n, int64_t nrhs) { return kLeastWorkspace + n * (1 + nrhs); }
int64_t PotriWorkspace(int64_t n) { return kLeastWorkspace + 3 * n * n; }

void PoisonUpperTriangle(Bytes& whole, size_t n, size_t item) {
  for (size_t column = 0; column < n; ++column) {
    std::memset(whole.data() + column * n * item, kPoison, column * item);
  }
}

}  // namespace

extern "C" {

// Like the real ones, the queries take null data, and that of Potrs lets a bad mode through.
int cusolverMgPotrf_bufferSize(void* handle, int uplo, int n, void**, int ia, int ja,
                               void* descriptor, int, int64_t* lwork) {
  return Enter(__func__, kInvalidValue, [&] {
    Lease(handle).Describe(descriptor, ia, ja);
    return uplo == kLower ? AnswerQuery(PotrfWorkspace(n), lwork) : kInvalidValue;
  });
}

int cusolverMgPotrs_bufferSize(void* handle, int, int n, int nrhs, void**, int ia, int ja,
                               void* a_descriptor, void**, int ib, int jb, void* b_descriptor, int,
                               int64_t* lwork) {
  return Enter(__func__, kInvalidValue, [&] {
    const Lease lease(handle);
    lease.Describe(a_descriptor, ia, ja);
    lease.Describe(b_descriptor, ib, jb);
    return AnswerQuery(PotrsWorkspace(n, nrhs), lwork);
  });
}

int cusolverMgPotri_bufferSize(void* handle, int uplo, int n, void**, int ia, int ja,
                               void* descriptor, int, int64_t* lwork) {
  return Enter(__func__, kInvalidValue, [&] {
    Lease(handle).Describe(descriptor, ia, ja);
    return uplo == kLower ? AnswerQuery(PotriWorkspace(n), lwork) : kInvalidValue;
  });
}

int cusolverMgPotrf(void* handle, int uplo, int n, void** table, int ia, int ja, void* descriptor,
                    int type, void** work, int64_t lwork, int* info) {
  return Enter(__func__, kInvalidValue, [&] {
    const Lease lease(handle);
    const Descriptor shape = lease.Describe(descriptor, ia, ja);
    if (uplo != kLower || type != shape.type) return kInvalidValue;
    const TiledMatrix a = SquareMatrix(lease, table, shape, n);
    UseWorkspace(lease, work, lwork, PotrfWorkspace(n), type);

    Bytes whole = GatherFinite("A", a, shape, Entries::kLower);
    const int computed = Lapack(type, "potrf", "L", &n, whole.data(), &n);
    CorruptIfAsked("potrf", whole.data(), n, type);
    const int status = Conclude(computed, info, kInternalError);
    a.ScatterIf(*info == 0, whole);
    return status;
  });
}

int cusolverMgPotrs(void* handle, int uplo, int n, int nrhs, void** a_table, int ia, int ja,
                    void* a_descriptor, void** b_table, int ib, int jb, void* b_descriptor,
                    int type, void** work, int64_t lwork, int* info) {
  return Enter(__func__, kInvalidValue, [&] {
    const Lease lease(handle);
    const Descriptor a_shape = lease.Describe(a_descriptor, ia, ja);
    const Descriptor b_shape = lease.Describe(b_descriptor, ib, jb);
    if (uplo != kLower || type != a_shape.type || type != b_shape.type) return kInvalidValue;
    const TiledMatrix a = SquareMatrix(lease, a_table, a_shape, n);
    const TiledMatrix b = RightHandSides(lease, b_table, b_shape, a_shape, nrhs);
    UseWorkspace(lease, work, lwork, PotrsWorkspace(n, nrhs), type);

    Bytes factor = GatherFinite("A", a, a_shape, Entries::kLower);
    Bytes x = GatherFinite("B", b, b_shape, Entries::kAll);
    const int computed = Lapack(type, "potrs", "L", &n, &nrhs, factor.data(), &n, x.data(), &n);
    CorruptIfAsked("potrs", x.data(), n, type);
    const int status = Conclude(computed, info, kInternalError);
    b.ScatterIf(*info == 0, x);
    return status;
  });
}

int cusolverMgPotri(void* handle, int uplo, int n, void** table, int ia, int ja, void* descriptor,
                    int type, void** work, int64_t lwork, int* info) {
  return Enter(__func__, kInvalidValue, [&] {
    const Lease lease(handle);
    const Descriptor shape = lease.Describe(descriptor, ia, ja);
    if (uplo != kLower || type != shape.type) return kInvalidValue;
    const TiledMatrix a = SquareMatrix(lease, table, shape, n);
    UseWorkspace(lease, work, lwork, PotriWorkspace(n), type);

    Bytes whole = GatherFinite("A", a, shape, Entries::kLower);
    const int computed = Lapack(type, "potri", "L", &n, whole.data(), &n);
    CorruptIfAsked("potri", whole.data(), n, type);
    const int status = Conclude(computed, info, kInternalError);
    PoisonUpperTriangle(whole, n, ItemSize(type));
    a.ScatterIf(*info == 0, whole);
    return status;
  });
}

}  // extern "C"

}  // namespace fake
