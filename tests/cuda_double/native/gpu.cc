// This double as a GPU of the imitated XLA client.
#include <cstring>

#include "log.h"
#include "machine.h"
#include "visit.h"
#include "xla_client/gpu_client.h"

namespace imitation {
namespace {

using xla_client::Buffer;

class Gpu {
 public:
  explicit Gpu(int device) : visit_(device) { Count("handlers"); }

  void* stream() const { return visit_.stream(); }

  void* Place(const Buffer& buffer) {
    if (buffer.bytes == 0) return nullptr;
    Allocation& allocation = visit_.Allocate(buffer.bytes);
    if (buffer.is_operand) allocation.upload = buffer.host;
    allocation.read_only = !buffer.is_result;
    allocation.hollow = IsHollow(buffer);
    return allocation.data();
  }

  void* AllocateScratch(size_t bytes) {
    return Announce("scratch") ? nullptr : visit_.AllocateScratch(bytes);
  }
  void FreeScratch(void* memory) { visit_.Free(memory); }
  void Report(const char* violation) { imitation::Report(violation); }

  // A violation in the deferred work is only recorded: an error on one device would leave the
  // others waiting in their next collective.
  void Finish(const std::vector<Buffer>& results) {
    visit_.Finish();
    for (const Buffer& result : results) {
      if (!result.device || replay_log) continue;  // a replay has no memory for them
      if (!IsHollow(result)) std::memcpy(result.host, result.device, result.bytes);
      if (IsHollow(result) && !result.is_operand) std::memset(result.host, 0, result.bytes);
    }
  }

 private:
  bool IsHollow(const Buffer& buffer) const {
    return visit_.dry() && buffer.dtype != XLA_FFI_DataType_S32;
  }

  Visit visit_;
};

}  // namespace

EXPORT XLA_FFI_Handler* double_wrap_cuda_handler(size_t slot, XLA_FFI_Handler* handler) {
  return xla_client::Wrap<Gpu>(slot, handler);
}

}  // namespace imitation
