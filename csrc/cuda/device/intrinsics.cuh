// All that the kernels need beyond CUDA's built-in functions. The tests have a twin for CPUs.
#pragma once

namespace jaxmg::cuda {

// A poll is a round trip to the second-level cache and a pause, so this many take some seconds.
inline constexpr int kMostPolls = 1 << 24;

// The block's shared memory.
template <typename Contents>
__device__ __forceinline__ Contents& Shared() {
  __shared__ Contents contents;
  return contents;
}

// The same for a kernel that has kLargeSharedBytes.
template <typename Contents>
__device__ __forceinline__ Contents& LargeShared() {
  extern __shared__ __align__(16) char bytes[];
  return *reinterpret_cast<Contents*>(bytes);
}

// As __syncthreads, but each warp may call it from another place in the code.
__device__ __forceinline__ void MeetOtherWarps() { asm volatile("barrier.sync 0;" ::: "memory"); }

// C <- C + A B, for a whole warp: PTX's mma.m16n8k8 in float64. With g = lane / 4 and t = lane % 4,
// a lane holds C(g, 2t), C(g, 2t + 1), C(g + 8, 2t) and C(g + 8, 2t + 1); A(g, t), A(g + 8, t),
// A(g, t + 4) and A(g + 8, t + 4); B(t, g) and B(t + 4, g).
__device__ __forceinline__ void MultiplyOnTensorCores(double (&c)[4], const double (&a)[4],
                                                      const double (&b)[2]) {
#if __CUDA_ARCH__ >= 900
  asm volatile(
      "mma.sync.aligned.m16n8k8.row.col.f64.f64.f64.f64 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+d"(c[0]), "+d"(c[1]), "+d"(c[2]), "+d"(c[3])
      : "d"(a[0]), "d"(a[1]), "d"(a[2]), "d"(a[3]), "d"(b[0]), "d"(b[1]));
#else  // Ampere has only a quarter of that shape.
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    asm volatile("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
                 : "+d"(c[i % 2 * 2]), "+d"(c[i % 2 * 2 + 1])
                 : "d"(a[i]), "d"(b[i / 2]));
  }
#endif
}

// From global to shared memory, past the registers. It has arrived once this thread awaits it.
__device__ __forceinline__ void StartCopy(double* to, const double* from) {
  asm volatile(
      "cp.async.ca.shared.global [%0], [%1], 8;" ::"r"(unsigned(__cvta_generic_to_shared(to))),
      "l"(__cvta_generic_to_global(from))
      : "memory");
}

__device__ __forceinline__ void AwaitCopies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

// Starts to bring kCount entries into the second-level cache, whose lines have 128 bytes.
template <int kCount, typename T>
__device__ __forceinline__ void PrefetchRow(const T* entries) {
#pragma unroll
  for (int i = 0; i < kCount; i += 128 / sizeof(T)) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(__cvta_generic_to_global(entries + i)));
  }
}

__device__ __forceinline__ int LoadAcquire(const int* flag) {
  int value;
  asm volatile("ld.acquire.gpu.b32 %0, [%1];" : "=r"(value) : "l"(flag) : "memory");
  return value;
}

__device__ __forceinline__ void StoreRelease(int* flag, int value) {
  asm volatile("st.release.gpu.b32 [%0], %1;" ::"l"(flag), "r"(value) : "memory");
}

__device__ __forceinline__ void AddRelease(int* counter, int value) {
  asm volatile("red.release.gpu.add.s32 [%0], %1;" ::"l"(counter), "r"(value) : "memory");
}

}  // namespace jaxmg::cuda
