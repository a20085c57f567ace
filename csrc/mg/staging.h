// Mirrors a CPU device's buffers in GPU memory, so that routines run unchanged on CPU meshes.
#pragma once

#include "mg/call.h"

namespace jaxmg::mg {

class Staging {
 public:
  // `cleanup` frees all device memory, the routine's workspace included.
  Staging(const Participant& host, Cleanup& cleanup) : host_(host), cleanup_(cleanup) {}

  // Makes a GPU current and copies the operands to it. Results alias operands as on the host.
  void Upload(int ordinal);
  void Download() const;

  const Participant& participant() const { return staged_; }

 private:
  void* Allocate(size_t bytes);

  const Participant& host_;
  Cleanup& cleanup_;
  Participant staged_;
  Stream stream_ = nullptr;
};

}  // namespace jaxmg::mg
