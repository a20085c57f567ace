// Compiles only if csrc/cuda/abi.h agrees with NVIDIA's headers.
#include <cublas_v2.h>
#include <cuda.h>
#include <cusolverDn.h>
#include <nvrtc.h>

#include "cuda/abi.h"
#include "same.h"

using namespace jaxmg::cuda;

SAME_TYPE(DriverStatus, CUresult);
SAME_TYPE(BlasStatus, cublasStatus_t);
SAME_TYPE(SolverStatus, cusolverStatus_t);
SAME_TYPE(CompilerStatus, nvrtcResult);
SAME_TYPE(Attribute, CUdevice_attribute);
SAME_TYPE(FunctionAttribute, CUfunction_attribute);
SAME_TYPE(LoadingMode, CUmoduleLoadingMode);
SAME_TYPE(Operation, cublasOperation_t);
SAME_TYPE(FillMode, cublasFillMode_t);
SAME_TYPE(SideMode, cublasSideMode_t);
SAME_TYPE(DiagonalType, cublasDiagType_t);
SAME_TYPE(Context, CUcontext);
SAME_TYPE(Stream, CUstream);
SAME_TYPE(Event, CUevent);
SAME_TYPE(Module, CUmodule);
SAME_TYPE(Function, CUfunction);
SAME_TYPE(BlasHandle, cublasHandle_t);
SAME_TYPE(SolverHandle, cusolverDnHandle_t);
SAME_TYPE(Program, nvrtcProgram);
SAME_TYPE(std::complex<float>, cuComplex);
SAME_TYPE(std::complex<double>, cuDoubleComplex);
static_assert(std::is_same_v<Address, CUdeviceptr>);
static_assert(kEventWithoutTiming == CU_EVENT_DISABLE_TIMING);

JAXMG_DRIVER_FUNCTIONS(SAME_SIGNATURE)
JAXMG_COMPILER_FUNCTIONS(SAME_SIGNATURE)
JAXMG_BLAS_FUNCTIONS(SAME_SIGNATURE)
JAXMG_DENSE_SOLVER_FUNCTIONS(SAME_SIGNATURE)

#define SAME_MEMBER(member, name, signature)                                      \
  static_assert(std::string_view(#name) == QUOTED(name), #name " is redirected"); \
  SAME_SIGNATURE(name, signature)
#define SAME_TYPED_FUNCTIONS(L, T)              \
  JAXMG_TYPED_BLAS_FUNCTIONS(SAME_MEMBER, L, T) \
  JAXMG_TYPED_SOLVER_FUNCTIONS(SAME_MEMBER, L, T)
JAXMG_SCALAR_TYPES(SAME_TYPED_FUNCTIONS)

SAME_VALUE(DriverStatus::kSuccess, CUDA_SUCCESS);
SAME_VALUE(DriverStatus::kOutOfMemory, CUDA_ERROR_OUT_OF_MEMORY);
SAME_VALUE(DriverStatus::kNotReady, CUDA_ERROR_NOT_READY);
SAME_VALUE(BlasStatus::kSuccess, CUBLAS_STATUS_SUCCESS);
SAME_VALUE(BlasStatus::kAllocationFailed, CUBLAS_STATUS_ALLOC_FAILED);
SAME_VALUE(SolverStatus::kSuccess, CUSOLVER_STATUS_SUCCESS);
SAME_VALUE(SolverStatus::kAllocationFailed, CUSOLVER_STATUS_ALLOC_FAILED);
SAME_VALUE(CompilerStatus::kSuccess, NVRTC_SUCCESS);
SAME_VALUE(CompilerStatus::kCompilationFailed, NVRTC_ERROR_COMPILATION);
SAME_VALUE(Attribute::kMultiprocessors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
SAME_VALUE(Attribute::kMajor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
SAME_VALUE(Attribute::kMinor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
SAME_VALUE(FunctionAttribute::kMostDynamicSharedBytes,
           CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES);
SAME_VALUE(LoadingMode::kEager, CU_MODULE_EAGER_LOADING);
SAME_VALUE(Operation::kNone, CUBLAS_OP_N);
SAME_VALUE(Operation::kAdjoint, CUBLAS_OP_C);
SAME_VALUE(FillMode::kLower, CUBLAS_FILL_MODE_LOWER);
SAME_VALUE(FillMode::kUpper, CUBLAS_FILL_MODE_UPPER);
SAME_VALUE(SideMode::kLeft, CUBLAS_SIDE_LEFT);
SAME_VALUE(SideMode::kRight, CUBLAS_SIDE_RIGHT);
SAME_VALUE(DiagonalType::kNonUnit, CUBLAS_DIAG_NON_UNIT);
SAME_VALUE(DiagonalType::kUnit, CUBLAS_DIAG_UNIT);
