// What NVRTC builds, once for each type. JAXMG_REAL is float or double. JAXMG_COMPLEX and
// JAXMG_TENSOR_CORES are 0 or 1.
#include "cuda/device/intrinsics.cuh"
// The kernels come second, since the tests put their own intrinsics before them.
#include "cuda/device/all.cuh"

namespace jaxmg::cuda {

// The blocks that must fit a multiprocessor together, which limits a thread's registers.
template <typename Kernel>
inline constexpr int kResident = 1;
// N / 64 sweeps can be in flight: 512 at N = 32768, on the 132 multiprocessors of an H100.
template <typename T>
inline constexpr int kResident<ChaseBulges<T>> = sizeof(T) == 16 ? 2 : 4;

#define JAXMG_ENTRY(Kernel)                                               \
  extern "C" __global__ void __launch_bounds__(Kernel<Scalar>::kThreads,  \
                                               kResident<Kernel<Scalar>>) \
      jaxmg_##Kernel(const Kernel<Scalar> kernel) {                       \
    Run(kernel);                                                          \
  }

#if JAXMG_COMPLEX
using Scalar = Complex<JAXMG_REAL>;
#else
using Scalar = JAXMG_REAL;
JAXMG_KERNELS_OF_REAL_TYPES(JAXMG_ENTRY)
#endif
JAXMG_KERNELS_OF_ALL_TYPES(JAXMG_ENTRY)
#if JAXMG_TENSOR_CORES
JAXMG_KERNELS_OF_TENSOR_CORES(JAXMG_ENTRY)
#endif

}  // namespace jaxmg::cuda
