// What every cuSolverMg routine needs: a handle, descriptors, workspace and a reading of `info`.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "mg/library.h"
#include "mg/matrix.h"
#include "mg/worker.h"

namespace jaxmg::mg {

// Narrows to the 32 bits that cuSolverMg has for orders and counts, or throws.
int Narrow(const char* name, int64_t value);

// The one thread that calls cuSolverMg for this list of devices, and owns their handle.
Worker& SolverThread(const std::vector<int>& devices);

// Must live on the SolverThread of its team's devices.
class Solver {
 public:
  explicit Solver(const Team& team);

  // A new descriptor of `matrix` in the cyclic layout, valid until the team's cleanup.
  Descriptor Describe(const Matrix& matrix) const;

  // Allocates the workspace that query(handle, arguments..., &lwork) asks for, and returns a
  // function that calls routine(handle, arguments..., work, lwork, &info) while this solver lives.
  // That returns info, which is 0 or a positive code of numerical failure. Other failures throw.
  template <class Query, class Function, class... Arguments>
  std::function<int()> Prepare(DataType type, const Query& query, const Function& routine,
                               Arguments... arguments) const {
    int64_t lwork = 0;
    query(handle_, arguments..., &lwork);
    return [=, this, work = Allocate(query.name, type, lwork)]() mutable {
      team_.Synchronize();  // the library's streams wait for no others
      int info = 0;
      const SolverStatus status =
          routine.unchecked(handle_, arguments..., work.data(), lwork, &info);
      CheckOutcome(routine.name, status, info);
      return info;
    };
  }

 private:
  Shards Allocate(const char* query, DataType type, int64_t count) const;
  static void CheckOutcome(const char* routine, SolverStatus status, int info);

  const Team& team_;
  Handle handle_;
  Grid grid_ = nullptr;
};

}  // namespace jaxmg::mg
