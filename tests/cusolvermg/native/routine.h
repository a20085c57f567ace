// The steps that the imitated routines share: workspace, right-hand sides, LAPACK and `info`.
#pragma once

#include <chrono>
#include <thread>

#include "objects.h"

namespace fake {

constexpr int64_t kLeastWorkspace = 1 << 20;  // as in NVIDIA's samples

// Answers a size query with `needed` elements, unless a test has set another number.
int AnswerQuery(int64_t needed, int64_t* lwork);

// Checks a routine's workspace against the answer to its query, and spoils the contents.
void UseWorkspace(const Lease& lease, void* const* work, int64_t lwork, int64_t needed, int type);

enum class Entries { kAll, kLower };

// The matrix that a routine works on, which must be n x n.
TiledMatrix SquareMatrix(const Lease& lease, void* const* table, const Descriptor& shape, int n);

// The right-hand sides of a solve, which must be n x nrhs and in a layout that is known to work.
TiledMatrix RightHandSides(const Lease& lease, void* const* table, const Descriptor& shape,
                           const Descriptor& a_shape, int nrhs);

// The whole matrix, of which the entries that a routine reads must be finite.
Bytes GatherFinite(const std::string& name, const TiledMatrix& matrix, const Descriptor& shape,
                   Entries read);

// Scales the first `count` entries of a result by 1.01, if a test is corrupting `what`.
void CorruptIfAsked(const std::string& what, void* entries, int count, int type);

// Reports LAPACK's info, or the one that a test has set, and returns the routine's status.
int Conclude(int computed, int* info, int status_of_failure);

// Calls LAPACK's routine(arguments..., &info) for `type` while other threads can call into the
// double, and returns info. Tests pass the addresses of SciPy's routines as settings.
template <class... Arguments>
int Lapack(int type, const std::string& routine, Arguments*... arguments) {
  const char prefix =
      IsComplex(type) ? (type == kComplex64 ? 'c' : 'z') : (type == kFloat32 ? 's' : 'd');
  const int64_t address = machine.Setting(prefix + routine, 0);
  Require(address != 0, "the double has no LAPACK");
  const std::chrono::milliseconds delay(machine.Setting("delay_ms", 0));

  int info = 0;
  machine.mutex.unlock();
  std::this_thread::sleep_for(delay);
  reinterpret_cast<void (*)(Arguments*..., int*)>(address)(arguments..., &info);
  machine.mutex.lock();
  return info;
}

}  // namespace fake
