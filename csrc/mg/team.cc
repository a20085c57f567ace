#include "mg/team.h"

#include <algorithm>
#include <utility>

#include "mg/library.h"

namespace jaxmg::mg {
namespace {

void Drain(int device) {
  MakeCurrent(device);
  Cuda().cudaDeviceSynchronize();
}

}  // namespace

Team::Team(std::vector<Device> devices, Cleanup& cleanup)
    : devices_(std::move(devices)), cleanup_(cleanup) {
  for (const Device& device : devices_) {
    ids_.push_back(device.id);
    // Also after a failure, nothing may be in flight when the buffers go back to their owner.
    cleanup.Defer([id = device.id] { Drain(id); });
  }
}

void Team::Synchronize() const {
  for (int id : ids_) Drain(id);
}

Shards Team::Allocate(size_t bytes) const {
  bytes = std::max<size_t>(bytes, 1);  // a routine that needs no workspace still gets pointers
  Shards shards;
  for (const Device& device : devices_) {
    MakeCurrent(device.id);
    shards.push_back(device.allocate(bytes));
    Drain(device.id);  // XLA's allocator may be stream-ordered, and may change the current device
    Cuda().cudaMemset(shards.back(), 0, bytes);
  }
  Synchronize();
  return shards;
}

void Team::Broadcast(const void* host, size_t bytes, const Shards& targets) const {
  for (int member = 0; member < size(); ++member) {
    MakeCurrent(ids_[member]);
    Cuda().cudaMemcpyAsync(targets[member], host, bytes, CopyKind::kHostToDevice, nullptr);
    Cuda()
        .cudaDeviceSynchronize();  // at once: `host` does not outlive a failure on the next device
  }
}

}  // namespace jaxmg::mg
