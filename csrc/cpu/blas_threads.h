// Keeps devices that call BLAS at the same time from oversubscribing the cores.
#pragma once

#include <cstdint>

namespace jaxmg::cpu {

// Takes the addresses that _kernels/blas_threads.py finds. With zeros, BLAS is left alone.
void ControlBlasThreads(uintptr_t getter, uintptr_t setter, bool is_per_thread);

// How many BLAS has now, or 0 if that is unknown.
int BlasThreads();

// While any of these lives, BLAS has its threads divided by `sharers`. Where the setting is for the
// whole process, the last one to go restores the user's.
class BlasThreadShare {
 public:
  explicit BlasThreadShare(int sharers);
  ~BlasThreadShare();
  BlasThreadShare(const BlasThreadShare&) = delete;
  BlasThreadShare& operator=(const BlasThreadShare&) = delete;

 private:
  struct Setting* held_ = nullptr;
};

}  // namespace jaxmg::cpu
