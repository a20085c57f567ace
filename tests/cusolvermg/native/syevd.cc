// cusolverMgSyevd, computed by LAPACK on the gathered matrix.
#include <algorithm>

#include "routine.h"

namespace fake {
namespace {

constexpr int kLargestTile = 1024;

int Diagonalise(int type, bool vectors, int n, Bytes& a, void* w) {
  const char* job = vectors ? "V" : "N";
  int lwork = 1 + 64 * n + 2 * n * n, liwork = 3 + 5 * n;
  Bytes work(lwork * ItemSize(type));
  std::vector<int> iwork(liwork);
  if (!IsComplex(type)) {
    return Lapack(type, "syevd", job, "L", &n, a.data(), &n, w, work.data(), &lwork, iwork.data(),
                  &liwork);
  }
  Bytes real_work(lwork * ItemSize(RealType(type)));
  return Lapack(type, "heevd", job, "L", &n, a.data(), &n, w, work.data(), &lwork, real_work.data(),
                &lwork, iwork.data(), &liwork);
}

// Swaps the first and the last of n items of so many bytes.
void SwapEnds(void* items, int n, size_t bytes) {
  char* const first = static_cast<char*>(items);
  if (n > 1) std::swap_ranges(first, first + bytes, first + (n - 1) * bytes);
}

int64_t Workspace(int64_t n) { return kLeastWorkspace + 2 * n * n; }

}  // namespace

extern "C" {

// Like the real one, it takes null data and lets bad modes through.
int cusolverMgSyevd_bufferSize(void* handle, int, int, int n, void**, int ia, int ja,
                               void* descriptor, void*, int, int, int64_t* lwork) {
  return Enter(__func__, kInvalidValue, [&] {
    Lease(handle).Describe(descriptor, ia, ja);
    return AnswerQuery(Workspace(n), lwork);
  });
}

int cusolverMgSyevd(void* handle, int jobz, int uplo, int n, void** table, int ia, int ja,
                    void* descriptor, void* w, int w_type, int type, void** work, int64_t lwork,
                    int* info) {
  return Enter(__func__, kInvalidValue, [&] {
    const Lease lease(handle);
    const Descriptor shape = lease.Describe(descriptor, ia, ja);
    if ((jobz != 0 && jobz != 1) || uplo != kLower || shape.tile > kLargestTile ||
        type != shape.type || w_type != RealType(type)) {
      return kInvalidValue;
    }
    Require(w && !Machine::IsDeviceAddress(w), "W is not on the host");
    const TiledMatrix a = SquareMatrix(lease, table, shape, n);
    UseWorkspace(lease, work, lwork, Workspace(n), type);

    Bytes whole = GatherFinite("A", a, shape, Entries::kLower);
    const int status = Conclude(Diagonalise(type, jobz == 1, n, whole, w), info, kInternalError);
    if (machine.Setting("out_of_order", 0)) {
      SwapEnds(w, n, ItemSize(w_type));
      SwapEnds(whole.data(), n, n * ItemSize(type));
    }
    CorruptIfAsked("vectors", whole.data(), n, type);
    CorruptIfAsked("values", w, n, w_type);
    a.ScatterIf(*info == 0 && jobz == 1, whole);
    if (*info != 0) std::memset(w, kPoison, n * ItemSize(w_type));
    return status;
  });
}

}  // extern "C"

}  // namespace fake
