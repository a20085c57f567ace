// The devices of one call, as seen by the one thread that drives them all.
#pragma once

#include <cstddef>
#include <functional>
#include <vector>

#include "mg/failure.h"

namespace jaxmg::mg {

// One pointer to device memory for each member of a team.
using Shards = std::vector<void*>;

struct Device {
  int id = 0;  // CUDA's number; several members of a team may share one
  // Returns memory on this device that lasts until the call returns, or throws.
  std::function<void*(size_t bytes)> allocate;
};

class Team {
 public:
  // Leaves it to `cleanup` to drain the devices. Any method may change the current one.
  Team(std::vector<Device> devices, Cleanup& cleanup);

  int size() const { return static_cast<int>(devices_.size()); }
  const std::vector<int>& ids() const { return ids_; }
  Cleanup& cleanup() const { return cleanup_; }

  // Waits for all work on all devices.
  void Synchronize() const;

  // Zeroed memory on every device, ready for use.
  Shards Allocate(size_t bytes) const;

  // Copies host memory to every device.
  void Broadcast(const void* host, size_t bytes, const Shards& targets) const;

 private:
  std::vector<Device> devices_;
  std::vector<int> ids_;
  Cleanup& cleanup_;
};

}  // namespace jaxmg::mg
