// Runs a CUDA kernel on the calling thread, with a fiber for each CUDA thread.
//
// Blocks, warps and lanes take turns in a seeded random order. With UNDER_TSAN defined, each fiber
// is a thread to ThreadSanitizer, which only barriers and the kernel's own atomics order; the
// emulator itself must then be compiled without the sanitizer.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>

namespace imitation {

struct Grid {
  int blocks, threads;
  bool cooperative = false;
  uint64_t seed = 0;
  size_t large_shared_bytes = 0;
  int stalled_block = -1;  // starts only when the others have finished
};

// Throws a Violation if threads disagree about a barrier, or wait for ever.
void RunGrid(const Grid& grid, const std::function<void()>& thread);

// The rest is for CUDA threads.

// A sleeper polls again only when a flag was written, or when nothing else can run. So an honest
// wait takes few polls, and a hopeless one little time.
constexpr int kMostPolls = 1 << 16;
constexpr size_t kSharedBytes = 48 << 10;        // CUDA's limit on static shared memory
constexpr size_t kLargeSharedBytes = 163 << 10;  // an A100's limit on the dynamic kind

struct PendingCopies {
  struct Copy {
    double* to;
    const double* from;
  };
  std::array<Copy, 32> copies;
  int count;
};

struct Coordinates {
  struct {
    unsigned x;
  } thread_index, block_index, block_size, grid_size;
  PendingCopies pending = {};
};

// The default model would cost a call for each use of threadIdx.
extern constinit thread_local Coordinates* running __attribute__((tls_model("initial-exec")));

void SyncBlock(const char* file, int line);
void SyncWarp();
uint64_t Shuffle(unsigned mask, uint64_t bits, int source_lane);  // orders no memory
// The twin of MultiplyOnTensorCores, which orders no memory either.
void MultiplyTiles(double* c, const double* a, const double* b);
void Sleep();
void WakeSleepers();

// `type` stands for the type of the contents, of which a kernel may have one.
void* SharedMemory(const void* type, size_t bytes);

}  // namespace imitation
