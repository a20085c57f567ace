#include "cpu/blas_threads.h"

#include <algorithm>
#include <mutex>

namespace jaxmg::cpu {

struct Setting {
  std::mutex mutex;
  int holders = 0, users_threads = 0, shared_threads = 0;
};

namespace {

// BLIS counts in 64 bits and the others in 32. A register holds either.
int (*get_threads)() = nullptr;
void (*set_threads)(int64_t) = nullptr;
bool sets_own_thread = false;

Setting of_process;
thread_local Setting of_thread;

}  // namespace

void ControlBlasThreads(uintptr_t getter, uintptr_t setter, bool is_per_thread) {
  get_threads = reinterpret_cast<decltype(get_threads)>(getter);
  set_threads = reinterpret_cast<decltype(set_threads)>(setter);
  sets_own_thread = is_per_thread;
}

// BLIS gives -1 where nothing has been set, and then has one.
int BlasThreads() { return get_threads ? std::max(1, get_threads()) : 0; }

BlasThreadShare::BlasThreadShare(int sharers) {
  if (sharers <= 1 || get_threads == nullptr) return;
  held_ = sets_own_thread ? &of_thread : &of_process;
  std::lock_guard lock(held_->mutex);
  if (held_->holders++ > 0) return;
  held_->users_threads = get_threads();
  held_->shared_threads = std::max(1, held_->users_threads / sharers);
  if (held_->users_threads > 1) set_threads(held_->shared_threads);
}

BlasThreadShare::~BlasThreadShare() {
  if (held_ == nullptr) return;
  std::lock_guard lock(held_->mutex);
  if (--held_->holders > 0 || held_->users_threads <= 1) return;
  // A different count is one that the user set meanwhile.
  if (get_threads() == held_->shared_threads) set_threads(held_->users_threads);
}

}  // namespace jaxmg::cpu
