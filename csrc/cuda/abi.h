// The part of the CUDA driver, cuBLAS, cuSOLVER and NVRTC that the kernels call.
//
// Declaring it here lets one build, made without a toolkit, serve CUDA 12, CUDA 13 and machines
// with no GPU. .ci/check-nvidia holds every line against NVIDIA's headers.
#pragma once

#include <complex>
#include <cstddef>

namespace jaxmg::cuda {

enum class DriverStatus : int { kSuccess = 0, kOutOfMemory = 2, kNotReady = 600 };
enum class BlasStatus : int { kSuccess = 0, kAllocationFailed = 3 };
enum class SolverStatus : int { kSuccess = 0, kAllocationFailed = 2 };
enum class CompilerStatus : int { kSuccess = 0, kCompilationFailed = 6 };

enum class Attribute : int { kMultiprocessors = 16, kMajor = 75, kMinor = 76 };
enum class FunctionAttribute : int { kMostDynamicSharedBytes = 8 };
enum class LoadingMode : int { kEager = 1 };
enum class Operation : int { kNone = 0, kAdjoint = 2 };
enum class FillMode : int { kLower = 0, kUpper = 1 };
enum class SideMode : int { kLeft = 0, kRight = 1 };
enum class DiagonalType : int { kNonUnit = 0, kUnit = 1 };

using Address = unsigned long long;
using Context = struct OpaqueContext*;
using Stream = struct OpaqueStream*;
using Event = struct OpaqueEvent*;
using Module = struct OpaqueModule*;
using Function = struct OpaqueFunction*;
using BlasHandle = struct OpaqueBlas*;
using SolverHandle = struct OpaqueSolver*;
using Program = struct OpaqueProgram*;

inline constexpr unsigned kEventWithoutTiming = 2;

// Each list applies X(name, signature) to the functions of one library that return a status.
// clang-format off
#define JAXMG_DRIVER_FUNCTIONS(X)                                                                \
  X(cuInit, DriverStatus(unsigned flags))                                                        \
  X(cuGetErrorString, DriverStatus(DriverStatus, const char** text))                             \
  X(cuDeviceGetCount, DriverStatus(int* count))                                                  \
  X(cuDeviceGet, DriverStatus(int* device, int ordinal))                                         \
  X(cuDeviceGetAttribute, DriverStatus(int* value, Attribute, int device))                       \
  X(cuCtxGetCurrent, DriverStatus(Context*))                                                     \
  X(cuCtxGetDevice, DriverStatus(int* device))                                                   \
  X(cuModuleGetLoadingMode, DriverStatus(LoadingMode*))                                          \
  X(cuModuleLoadData, DriverStatus(Module*, const void* image))                                  \
  X(cuModuleGetFunction, DriverStatus(Function*, Module, const char* name))                      \
  X(cuFuncSetAttribute, DriverStatus(Function, FunctionAttribute, int value))                    \
  X(cuOccupancyMaxActiveBlocksPerMultiprocessor,                                                 \
    DriverStatus(int* blocks, Function, int threads, size_t dynamic_shared_bytes))               \
  X(cuLaunchKernel,                                                                              \
    DriverStatus(Function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,  \
                 unsigned block_y, unsigned block_z, unsigned dynamic_shared_bytes, Stream,      \
                 void** parameters, void** extra))                                               \
  X(cuLaunchCooperativeKernel,                                                                   \
    DriverStatus(Function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,  \
                 unsigned block_y, unsigned block_z, unsigned dynamic_shared_bytes, Stream,      \
                 void** parameters))                                                             \
  X(cuMemAllocHost_v2, DriverStatus(void** memory, size_t bytes))                                \
  X(cuMemcpyDtoHAsync_v2, DriverStatus(void* to, Address from, size_t bytes, Stream))            \
  X(cuMemcpyHtoDAsync_v2, DriverStatus(Address to, const void* from, size_t bytes, Stream))      \
  X(cuMemcpyDtoDAsync_v2, DriverStatus(Address to, Address from, size_t bytes, Stream))          \
  X(cuMemsetD8Async, DriverStatus(Address to, unsigned char value, size_t bytes, Stream))        \
  X(cuEventCreate, DriverStatus(Event*, unsigned flags))                                         \
  X(cuEventRecord, DriverStatus(Event, Stream))                                                  \
  X(cuEventQuery, DriverStatus(Event))

#define JAXMG_COMPILER_FUNCTIONS(X)                                                              \
  X(nvrtcVersion, CompilerStatus(int* major, int* minor))                                        \
  X(nvrtcCreateProgram,                                                                          \
    CompilerStatus(Program*, const char* source, const char* name, int headers,                  \
                   const char* const* header_texts, const char* const* header_names))            \
  X(nvrtcCompileProgram, CompilerStatus(Program, int count, const char* const* options))         \
  X(nvrtcGetProgramLogSize, CompilerStatus(Program, size_t* bytes))                              \
  X(nvrtcGetProgramLog, CompilerStatus(Program, char* log))                                      \
  X(nvrtcGetCUBINSize, CompilerStatus(Program, size_t* bytes))                                   \
  X(nvrtcGetCUBIN, CompilerStatus(Program, char* image))                                         \
  X(nvrtcDestroyProgram, CompilerStatus(Program*))

#define JAXMG_BLAS_FUNCTIONS(X)                                                                  \
  X(cublasCreate_v2, BlasStatus(BlasHandle*))                                                    \
  X(cublasSetStream_v2, BlasStatus(BlasHandle, Stream))                                          \
  X(cublasSetWorkspace_v2, BlasStatus(BlasHandle, void* workspace, size_t bytes))

#define JAXMG_DENSE_SOLVER_FUNCTIONS(X)                                                          \
  X(cusolverDnCreate, SolverStatus(SolverHandle*))                                               \
  X(cusolverDnSetStream, SolverStatus(SolverHandle, Stream))

// These exist for each scalar type T, whose letter is L. They apply X(member, name, signature).
#define JAXMG_TYPED_BLAS_FUNCTIONS(X, L, T)                                                      \
  X(gemm, cublas##L##gemm_v2,                                                                    \
    BlasStatus(BlasHandle, Operation, Operation, int m, int n, int k, const T* alpha,            \
               const T* a, int lda, const T* b, int ldb, const T* beta, T* c, int ldc))          \
  X(gemm_batch, cublas##L##gemmStridedBatched,                                                   \
    BlasStatus(BlasHandle, Operation, Operation, int m, int n, int k, const T* alpha,            \
               const T* a, int lda, long long a_step, const T* b, int ldb, long long b_step,     \
               const T* beta, T* c, int ldc, long long c_step, int count))                       \
  X(trsm, cublas##L##trsm_v2,                                                                    \
    BlasStatus(BlasHandle, SideMode, FillMode, Operation, DiagonalType, int m, int n,            \
               const T* alpha, const T* a, int lda, T* b, int ldb))

#define JAXMG_TYPED_SOLVER_FUNCTIONS(X, L, T)                                                    \
  X(potrf_workspace, cusolverDn##L##potrf_bufferSize,                                            \
    SolverStatus(SolverHandle, FillMode, int n, T* a, int lda, int* lwork))                      \
  X(potrf, cusolverDn##L##potrf,                                                                 \
    SolverStatus(SolverHandle, FillMode, int n, T* a, int lda, T* work, int lwork, int* info))   \
  X(getrf_workspace, cusolverDn##L##getrf_bufferSize,                                            \
    SolverStatus(SolverHandle, int m, int n, T* a, int lda, int* lwork))                         \
  X(getrf, cusolverDn##L##getrf,                                                                 \
    SolverStatus(SolverHandle, int m, int n, T* a, int lda, T* work, int* pivots, int* info))

#define JAXMG_SCALAR_TYPES(X)                                                                    \
  X(S, float) X(D, double) X(C, std::complex<float>) X(Z, std::complex<double>)
// clang-format on

}  // namespace jaxmg::cuda
