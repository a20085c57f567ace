// cuBLAS, in its default pointer mode: scalars are on the host.
#include "dense.h"
#include "log.h"

namespace imitation {
namespace {

Objects<Handle>& blas_handles = *new Objects<Handle>("cuBLAS handle");

template <class Body>
int EnterBlas(const char* function, Body body) {
  constexpr int kInvalidValue = 7;
  return Enter(function, kInvalidValue, body);
}

template <typename T>
T HostScalar(const char* name, const T* scalar) {
  CheckHostPointer(name, scalar, sizeof(T));
  return *scalar;
}

// Without one, cuBLAS may allocate, which can deadlock beside a collective.
Extent WorkspaceOf(const HandleUse& handle) {
  Require(!handle->workspace.Empty(), "no workspace has been set since the stream was");
  return handle->workspace;
}

// cuBLAS promises no order of a sum, and this one lets rounding errors of one sign add up.
template <typename T>
void GemmTermByTerm(char op_a, char op_b, int m, int n, int k, T alpha, const T* a, int64_t lda,
                    const T* b, int64_t ldb, T beta, T* c, int64_t ldc) {
  const auto entry = [](char op, const T* x, int64_t stride, int i, int j) -> T {
    if (op == 'N') return x[i + j * stride];
    if constexpr (kIsComplex<T>) {
      if (op == 'C') return std::conj(x[j + i * stride]);
    }
    return x[j + i * stride];
  };
  for (int j = 0; j < n; ++j) {
    for (int i = 0; i < m; ++i) {
      T sum = 0;
      for (int l = 0; l < k; ++l) sum += entry(op_a, a, lda, i, l) * entry(op_b, b, ldb, l, j);
      c[i + j * ldc] = alpha * sum + (beta == T(0) ? T(0) : beta * c[i + j * ldc]);
    }
  }
}

template <typename T>
int Gemm(void* address, int operation_a, int operation_b, int m, int n, int k, const T* alpha_at,
         const T* a, int lda, const T* b, int ldb, const T* beta_at, T* c, int ldc) {
  const HandleUse handle(blas_handles, address);
  Visit& visit = handle.visit();
  const char op_a = Letter("operation", operation_a, "NTC");
  const char op_b = Letter("operation", operation_b, "NTC");
  const T alpha = HostScalar("alpha", alpha_at), beta = HostScalar("beta", beta_at);
  const Extent result = MatrixAt("C", kWritten, c, m, n, ldc);
  CheckExtents({MatrixAt("A", kRead, a, op_a == 'N' ? m : k, op_a == 'N' ? k : m, lda),
                MatrixAt("B", kRead, b, op_b == 'N' ? k : n, op_b == 'N' ? n : k, ldb), result,
                WorkspaceOf(handle)});
  if (beta != T(0)) LogExtents({MatrixAt("old C", kRead, c, m, n, ldc)});
  CountFlops<T>("gemm", 2.0 * m * n * k);
  Compute<T>(visit, "gemm", result, [=] {
    if (Setting("one_accumulator")) {
      return GemmTermByTerm(op_a, op_b, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc);
    }
    CallFortran<T>("gemm", &op_a, &op_b, &m, &n, &k, &alpha, a, &lda, b, &ldb, &beta, c, &ldc);
  });
  return 0;
}

template <typename T>
int GemmBatch(void* address, int operation_a, int operation_b, int m, int n, int k, const T* alpha,
              const T* a, int lda, int64_t a_step, const T* b, int ldb, int64_t b_step,
              const T* beta, T* c, int ldc, int64_t c_step, int count) {
  Require(count >= 0, "the count is negative");
  Require(count <= 1 || c_step >= int64_t{ldc} * (n - 1) + m, "the results overlap");
  for (int i = 0; i < count; ++i) {
    Gemm(address, operation_a, operation_b, m, n, k, alpha, a + i * a_step, lda, b + i * b_step,
         ldb, beta, c + i * c_step, ldc);
  }
  return 0;
}

template <typename T>
int Trsm(void* address, int side_mode, int fill_mode, int operation, int diagonal_type, int m,
         int n, const T* alpha_at, const T* a, int lda, T* b, int ldb) {
  const HandleUse handle(blas_handles, address);
  Visit& visit = handle.visit();
  const char side = Letter("side", side_mode, "LR"), fill = Letter("fill mode", fill_mode, "LU");
  const char op = Letter("operation", operation, "NTC");
  const char diagonal = Letter("diagonal type", diagonal_type, "NU");
  const T alpha = HostScalar("alpha", alpha_at);
  const int order = side == 'L' ? m : n;
  const Extent result = MatrixAt("B", kWritten, b, m, n, ldb);
  CheckExtents({MatrixAt("A", kRead, a, order, order, lda), result, WorkspaceOf(handle)});
  CountFlops<T>("trsm", 1.0 * order * m * n);
  Compute<T>(visit, "trsm", result, [=] {
    CallFortran<T>("trsm", &side, &fill, &op, &diagonal, &m, &n, &alpha, a, &lda, b, &ldb);
  });
  return 0;
}

}  // namespace

EXPORT int cublasCreate_v2(void** handle) {
  return EnterBlas(__func__, [&] {
    *handle = blas_handles.Add(std::make_unique<Handle>());
    return 0;
  });
}

EXPORT int cublasSetStream_v2(void* address, void* stream) {
  return EnterBlas(__func__, [&] {
    const HandleUse handle(blas_handles, address);
    handle->stream = Visit::On(stream).stream();
    handle->workspace.rows = 0;
    return 0;
  });
}

EXPORT int cublasSetWorkspace_v2(void* address, void* memory, size_t bytes) {
  return EnterBlas(__func__, [&] {
    const HandleUse handle(blas_handles, address);
    const Extent workspace("the workspace", kWritten, static_cast<char*>(memory), bytes);
    Require(workspace.begin % 256 == 0, "the workspace is not aligned to 256 bytes");
    Require(bytes >= 16 << 10, "with less than 16 KiB of workspace, routines may fail");
    CheckExtents({workspace});
    Allocation::Holding(workspace).LeaveUntouched(workspace);
    handle->workspace = workspace;
    return 0;
  });
}

#define DEFINE_BLAS(L, T)                                                                         \
  EXPORT int cublas##L##gemm_v2(void* handle, int op_a, int op_b, int m, int n, int k,            \
                                const T* alpha, const T* a, int lda, const T* b, int ldb,         \
                                const T* beta, T* c, int ldc) {                                   \
    return EnterBlas(__func__, [&] {                                                              \
      return Gemm(handle, op_a, op_b, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc);              \
    });                                                                                           \
  }                                                                                               \
  EXPORT int cublas##L##gemmStridedBatched(void* handle, int op_a, int op_b, int m, int n, int k, \
                                           const T* alpha, const T* a, int lda, long long a_step, \
                                           const T* b, int ldb, long long b_step, const T* beta,  \
                                           T* c, int ldc, long long c_step, int count) {          \
    return EnterBlas(__func__, [&] {                                                              \
      return GemmBatch(handle, op_a, op_b, m, n, k, alpha, a, lda, a_step, b, ldb, b_step, beta,  \
                       c, ldc, c_step, count);                                                    \
    });                                                                                           \
  }                                                                                               \
  EXPORT int cublas##L##trsm_v2(void* handle, int side, int fill, int op, int diagonal, int m,    \
                                int n, const T* alpha, const T* a, int lda, T* b, int ldb) {      \
    return EnterBlas(__func__, [&] {                                                              \
      return Trsm(handle, side, fill, op, diagonal, m, n, alpha, a, lda, b, ldb);                 \
    });                                                                                           \
  }
FOR_EACH_SCALAR(DEFINE_BLAS)

}  // namespace imitation
