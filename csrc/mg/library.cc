#include "mg/library.h"

#include <atomic>
#include <mutex>

#include "mg/failure.h"

namespace jaxmg::mg {
namespace {

std::atomic<const Library*> loaded = nullptr;

const char* Explain(SolverStatus status) {
  switch (status) {
    case SolverStatus::kNotInitialized:
      return "not initialised";
    case SolverStatus::kAllocationFailed:
      return "allocation failed";
    case SolverStatus::kInvalidValue:
      return "invalid value";
    case SolverStatus::kArchitectureMismatch:
      return "unsupported GPU architecture";
    case SolverStatus::kExecutionFailed:
      return "execution failed";
    case SolverStatus::kInternalError:
      return "internal error";
    case SolverStatus::kNotSupported:
      return "not supported";
    default:
      return "see cusolverStatus_t";
  }
}

constexpr char kFreeMemory[] =
    "Leave more GPU memory outside XLA's pool, by lowering XLA_CLIENT_MEM_FRACTION";
constexpr char kCheckGpus[] = "Check the GPUs with nvidia-smi, and restart Python if this recurs";
constexpr char kCheckLinks[] = "Check the links between the GPUs with `nvidia-smi topo -m`";

[[noreturn]] void FailInRuntime(const char* function, const std::string& place, CudaStatus status,
                                const char* remedy = kCheckGpus) {
  // Else JAX, which shares the runtime, would blame its next kernel on this thread.
  Cuda().cudaGetLastError.unchecked();
  Fail(function, " failed", place, " with error ", static_cast<int>(status), " (",
       Cuda().cudaGetErrorString(status), "). ",
       status == CudaStatus::kOutOfMemory ? kFreeMemory : remedy);
}

}  // namespace

void Check(const char* function, CudaStatus status) {
  if (status == CudaStatus::kSuccess) return;
  int device = 0;
  const bool known = Cuda().cudaGetDevice.unchecked(&device) == CudaStatus::kSuccess;
  FailInRuntime(function, known ? Text(" on CUDA device ", device) : "", status);
}

void Check(const char* function, SolverStatus status) {
  if (status == SolverStatus::kSuccess) return;
  Fail(function, " failed with status ", static_cast<int>(status), " (", Explain(status), "). ",
       status == SolverStatus::kAllocationFailed ? kFreeMemory : kCheckGpus);
}

void MakeCurrent(int device) {
  const auto& set = Cuda().cudaSetDevice;
  const CudaStatus status = set.unchecked(device);
  if (status != CudaStatus::kSuccess)
    FailInRuntime(set.name, Text(" on CUDA device ", device), status);
}

void CopyBetweenDevices(void* to, int to_device, const void* from, int from_device, size_t bytes) {
  const auto& copy = Cuda().cudaMemcpyPeer;
  const CudaStatus status = copy.unchecked(to, to_device, from, from_device, bytes);
  if (status == CudaStatus::kSuccess) return;
  FailInRuntime(copy.name,
                Text(" on CUDA device ", from_device, ", copying to device ", to_device, ","),
                status, from_device == to_device ? kCheckGpus : kCheckLinks);
}

void LoadLibrary(const std::string& runtime_path, const std::string& solver_path) {
  static std::mutex mutex;
  static Library library;
  std::lock_guard lock(mutex);
  if (loaded) Fail("this process has already loaded a cuSolverMg");

  const SharedObject runtime(runtime_path), solver(solver_path);
#define JAXMG_FROM_RUNTIME(name, signature) \
  library.name = {#name, runtime.Resolve<signature>(#name)};
#define JAXMG_FROM_SOLVER(name, signature) library.name = {#name, solver.Resolve<signature>(#name)};
  JAXMG_RUNTIME_FUNCTIONS(JAXMG_FROM_RUNTIME)
  JAXMG_SOLVER_FUNCTIONS(JAXMG_FROM_SOLVER)
#undef JAXMG_FROM_RUNTIME
#undef JAXMG_FROM_SOLVER
  library.cudaGetErrorString = runtime.Resolve<GetErrorString>("cudaGetErrorString");
  loaded = &library;
}

const Library& Cuda() {
  const Library* library = loaded;
  if (!library) Fail("cuSolverMg is not loaded");
  return *library;
}

}  // namespace jaxmg::mg
