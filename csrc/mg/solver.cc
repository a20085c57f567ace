#include "mg/solver.h"

#include <limits>
#include <map>
#include <mutex>
#include <utility>
#include <vector>

namespace jaxmg::mg {
namespace {

// NVIDIA promises safety only for a handle that stays on one thread. None is ever destroyed, not
// even at exit: destroying one is reported to break all the others.
Handle HandleOf(const Team& team) {
  thread_local Handle handle = nullptr;
  thread_local bool devices_selected = false;
  if (devices_selected) return handle;
  team.Synchronize();  // loading kernels during a collective can deadlock the driver
  if (!handle) {
    Handle created = nullptr;
    Cuda().cusolverMgCreate(&created);
    handle = created;
  }
  std::vector<int> ids = team.ids();
  Cuda().cusolverMgDeviceSelect(handle, team.size(), ids.data());
  devices_selected = true;
  return handle;
}

}  // namespace

Worker& SolverThread(const std::vector<int>& devices) {
  static std::mutex mutex;
  static auto& workers = *new std::map<std::vector<int>, Worker>;  // XLA may outlive statics
  std::lock_guard lock(mutex);
  return workers[devices];
}

int Narrow(const char* name, int64_t value) {
  if (!std::in_range<int>(value)) Fail(name, " = ", value, " exceeds cuSolverMg's 32-bit integers");
  return static_cast<int>(value);
}

Solver::Solver(const Team& team) : team_(team), handle_(HandleOf(team)) {
  Cuda().cusolverMgCreateDeviceGrid(&grid_, 1, team.size(), team.ids().data(),
                                    GridMapping::kColumnMajor);
  team.cleanup().Defer([grid = grid_] { Cuda().cusolverMgDestroyGrid(grid); });
}

Descriptor Solver::Describe(const Matrix& matrix) const {
  Descriptor descriptor = nullptr;
  Cuda().cusolverMgCreateMatrixDesc(&descriptor, matrix.rows, matrix.columns.size, matrix.rows,
                                    matrix.columns.tile, matrix.type, grid_);
  team_.cleanup().Defer([descriptor] { Cuda().cusolverMgDestroyMatrixDesc(descriptor); });
  return descriptor;
}

Shards Solver::Allocate(const char* query, DataType type, int64_t count) const {
  const int64_t limit = std::numeric_limits<int64_t>::max() / ItemSize(type);
  if (count < 0 || count > limit) Fail(query, " asked for a workspace of ", count, " elements");
  return team_.Allocate(count * ItemSize(type));
}

void Solver::CheckOutcome(const char* routine, SolverStatus status, int info) {
  if (info < 0) Fail(routine, " refused its argument ", -info);
  // Numerical failure can come with the status of an internal error.
  if (info > 0 && status == SolverStatus::kInternalError) return;
  Check(routine, status);
}

}  // namespace jaxmg::mg
