// XLA's threads flush subnormal numbers to zero. That would turn small pivots into zeros, and
// LAPACK's rotations of tiny entries would fail to be unitary.
#pragma once

#include <cstdint>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace jaxmg::cpu {

// While it lives, this thread keeps subnormal numbers.
class GradualUnderflow {
 public:
  GradualUnderflow() { Set(saved_ & ~kFlush); }
  ~GradualUnderflow() { Set(saved_); }

 private:
#if defined(__x86_64__)
  static constexpr uint64_t kFlush = 0x8040;  // FTZ and DAZ of MXCSR
  static uint64_t Get() { return _mm_getcsr(); }
  static void Set(uint64_t mode) { _mm_setcsr(mode); }
#elif defined(__aarch64__)
  static constexpr uint64_t kFlush = 1 << 24;  // FZ of FPCR
  static uint64_t Get() {
    uint64_t mode;
    asm volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
  }
  static void Set(uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }
#else
  static constexpr uint64_t kFlush = 0;
  static uint64_t Get() { return 0; }
  static void Set(uint64_t) {}
#endif
  const uint64_t saved_ = Get();
};

}  // namespace jaxmg::cpu
