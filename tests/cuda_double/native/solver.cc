// cuSOLVER's dense factorisations.
#include <climits>
#include <cmath>
#include <numeric>

#include "dense.h"

namespace imitation {
namespace {

Objects<Handle>& solver_handles = *new Objects<Handle>("cuSOLVER handle");

template <class Body>
int EnterSolver(const char* function, Body body) {
  constexpr int kInvalidValue = 3;
  return Enter(function, kInvalidValue, body);
}

// Arbitrary, but different for each routine and size, so that only the right query will do.
int64_t PotrfEntries(int n) { return int64_t{32} * n + 67; }
int64_t GetrfEntries(int m, int n) { return int64_t{m} * n + 131; }

template <typename T>
int AnswerQuery(void* address, int m, int n, T* a, int lda, int64_t entries, int* lwork) {
  const HandleUse handle(solver_handles, address);
  MatrixAt("A", kRead, a, m, n, lda);
  CheckHostPointer("lwork", lwork, sizeof(int));
  Require(entries <= INT_MAX, "the size of the workspace overflows");
  *lwork = entries;
  return 0;
}

// NVIDIA does not promise that a NaN pivot is reported. So here it spreads, unreported.
template <typename T>
void HideNanPivot(char fill, int n, T* a, int64_t lda, int* info) {
  if (*info == 0 || !std::isnan(std::real(a[(*info - 1) * (lda + 1)]))) return;
  for (int j = *info - 1; j < n; ++j) {
    for (int i = j; i < n; ++i) a[fill == 'L' ? i + j * lda : j + i * lda] = Real<T>(NAN);
  }
  *info = 0;
}

// NVIDIA promises the position of a zero pivot, but not that of the first. So this is the last.
template <typename T>
void ReportLastZeroPivot(int steps, const T* a, int64_t lda, int* info) {
  for (int j = 0; j < steps; ++j) {
    if (a[j * (lda + 1)] == T(0)) *info = j + 1;
  }
}

template <typename T>
void Poison(T* work, int64_t entries) {
  std::memset(static_cast<void*>(work), kPoison, entries * sizeof(T));
}

// Only the batched routine is documented to use the other triangle as workspace.
template <typename T>
int Potrf(void* address, int fill_mode, int n, T* a, int lda, T* work, int lwork, int* info) {
  const HandleUse handle(solver_handles, address);
  Visit& visit = handle.visit();
  const char fill = Letter("fill mode", fill_mode, "LU");
  const Extent factor = MatrixAt("A", kWritten, a, n, n, lda);
  Require(lwork >= PotrfEntries(n), "lwork is less than the query asked for");
  CheckExtents({factor, {"the workspace", kWritten, work, lwork}, {"info", kWritten, info, 1}});
  CountFlops<T>("potrf", 1.0 * n * n * n / 3);
  if (visit.dry()) visit.Enqueue("potrf", [=] { *info = 0; });
  Compute<T>(visit, "potrf", factor, [=] {
    CallFortran<T>("potrf", &fill, &n, a, &lda, info);
    HideNanPivot(fill, n, a, lda, info);
    Poison(work, lwork);
  });
  return 0;
}

template <typename T>
int Getrf(void* address, int m, int n, T* a, int lda, T* work, int* pivots, int* info) {
  const HandleUse handle(solver_handles, address);
  Visit& visit = handle.visit();
  const Extent factors = MatrixAt("A", kWritten, a, m, n, lda);
  const int steps = std::min(m, n);
  CheckExtents({factors,
                {"the workspace", kWritten, work, GetrfEntries(m, n)},
                {"the array of pivots", kWritten, pivots, steps},
                {"info", kWritten, info, 1}});
  CountFlops<T>("getrf", 1.0 * steps * steps * (std::max(m, n) - steps / 3.0));
  if (visit.dry()) {
    visit.Enqueue("getrf", [=] {
      std::iota(pivots, pivots + steps, 1);
      *info = 0;
    });
  }
  Compute<T>(visit, "getrf", factors, [=] {
    CallFortran<T>("getrf", &m, &n, a, &lda, pivots, info);
    ReportLastZeroPivot(steps, a, lda, info);
    Poison(work, GetrfEntries(m, n));
  });
  return 0;
}

}  // namespace

EXPORT int cusolverDnCreate(void** handle) {
  return EnterSolver(__func__, [&] {
    *handle = solver_handles.Add(std::make_unique<Handle>());
    return 0;
  });
}

EXPORT int cusolverDnSetStream(void* address, void* stream) {
  return EnterSolver(__func__, [&] {
    const HandleUse handle(solver_handles, address);
    handle->stream = Visit::On(stream).stream();
    return 0;
  });
}

#define DEFINE_SOLVER(L, T)                                                                        \
  EXPORT int cusolverDn##L##potrf_bufferSize(void* handle, int fill, int n, T* a, int lda,         \
                                             int* lwork) {                                         \
    return EnterSolver(__func__, [&] {                                                             \
      Letter("fill mode", fill, "LU");                                                             \
      return AnswerQuery(handle, n, n, a, lda, PotrfEntries(n), lwork);                            \
    });                                                                                            \
  }                                                                                                \
  EXPORT int cusolverDn##L##potrf(void* handle, int fill, int n, T* a, int lda, T* work,           \
                                  int lwork, int* info) {                                          \
    return EnterSolver(__func__,                                                                   \
                       [&] { return Potrf(handle, fill, n, a, lda, work, lwork, info); });         \
  }                                                                                                \
  EXPORT int cusolverDn##L##getrf_bufferSize(void* handle, int m, int n, T* a, int lda,            \
                                             int* lwork) {                                         \
    return EnterSolver(                                                                            \
        __func__, [&] { return AnswerQuery(handle, m, n, a, lda, GetrfEntries(m, n), lwork); });   \
  }                                                                                                \
  EXPORT int cusolverDn##L##getrf(void* handle, int m, int n, T* a, int lda, T* work, int* pivots, \
                                  int* info) {                                                     \
    return EnterSolver(__func__, [&] { return Getrf(handle, m, n, a, lda, work, pivots, info); }); \
  }
FOR_EACH_SCALAR(DEFINE_SOLVER)

}  // namespace imitation
