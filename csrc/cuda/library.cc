#include "cuda/library.h"

#include <atomic>
#include <mutex>

namespace jaxmg::cuda {
namespace {

std::atomic<const Library*> loaded = nullptr;

template <class Status>
void CheckCode(const char* function, Status status, bool lacks_memory, const std::string& text) {
  if (status == Status::kSuccess) return;
  Fail(function, " failed with status ", static_cast<int>(status), " (", text, ")",
       lacks_memory ? ". Leave more GPU memory outside XLA's pool, by lowering "
                      "XLA_CLIENT_MEM_FRACTION"
                    : "");
}

}  // namespace

void Check(const char* function, DriverStatus status) {
  if (status == DriverStatus::kSuccess) return;
  const char* text = nullptr;  // and stays so for a status that the driver does not know
  Cuda().cuGetErrorString.unchecked(status, &text);
  CheckCode(function, status, status == DriverStatus::kOutOfMemory, text ? text : "see CUresult");
}

void Check(const char* function, BlasStatus status) {
  CheckCode(function, status, status == BlasStatus::kAllocationFailed, "see cublasStatus_t");
}

void Check(const char* function, SolverStatus status) {
  CheckCode(function, status, status == SolverStatus::kAllocationFailed, "see cusolverStatus_t");
}

void Check(const char* function, CompilerStatus status) {
  CheckCode(function, status, false, "see nvrtcResult");
}

// These take `to` and `from` from the scope that they are used in.
#define JAXMG_RESOLVE_AS(member, name, signature) \
  to.member = {#name, from.Resolve<signature>(#name)};
#define JAXMG_RESOLVE(name, signature) JAXMG_RESOLVE_AS(name, name, signature)
#define JAXMG_RESOLVE_BLAS(L, T)                           \
  {                                                        \
    auto& to = std::get<TypedFunctions<T>>(library.typed); \
    JAXMG_TYPED_BLAS_FUNCTIONS(JAXMG_RESOLVE_AS, L, T)     \
  }
#define JAXMG_RESOLVE_SOLVER(L, T)                         \
  {                                                        \
    auto& to = std::get<TypedFunctions<T>>(library.typed); \
    JAXMG_TYPED_SOLVER_FUNCTIONS(JAXMG_RESOLVE_AS, L, T)   \
  }

Compiler::Compiler(const std::string& path) {
  const SharedObject from(path);
  Compiler& to = *this;
  JAXMG_COMPILER_FUNCTIONS(JAXMG_RESOLVE)
}

void LoadLibraries(const std::string& driver, const std::string& blas, const std::string& solver) {
  static std::mutex mutex;
  static Library library;
  std::lock_guard lock(mutex);
  if (loaded) Fail("this process has already loaded CUDA's libraries");
  Library& to = library;
  {
    const SharedObject from(blas);
    JAXMG_BLAS_FUNCTIONS(JAXMG_RESOLVE)
    JAXMG_SCALAR_TYPES(JAXMG_RESOLVE_BLAS)
  }
  {
    const SharedObject from(solver);
    JAXMG_DENSE_SOLVER_FUNCTIONS(JAXMG_RESOLVE)
    JAXMG_SCALAR_TYPES(JAXMG_RESOLVE_SOLVER)
  }
  const SharedObject from(driver);
  JAXMG_DRIVER_FUNCTIONS(JAXMG_RESOLVE)
  loaded = &library;
}

const Library& Cuda() {
  const Library* library = loaded;
  if (!library) {
    Fail("CUDA's libraries are not loaded, since this process has traced no call for its GPUs");
  }
  return *library;
}

}  // namespace jaxmg::cuda
