#include "mg/staging.h"

#include <map>

#include "mg/library.h"

namespace jaxmg::mg {

void Staging::Upload(int ordinal) {
  int count = 0;
  Cuda().cudaGetDeviceCount(&count);
  if (count < 1) Fail("there is no CUDA device");
  staged_ = host_;
  staged_.device = {ordinal % count, [this](size_t bytes) { return Allocate(bytes); }};
  MakeCurrent(staged_.device.id);
  Cuda().cudaStreamCreateWithFlags(&stream_, kStreamNonBlocking);
  cleanup_.Defer([stream = stream_] { Cuda().cudaStreamDestroy(stream); });

  std::map<void*, void*> mirrors;
  for (std::vector<Buffer>* buffers : {&staged_.operands, &staged_.results}) {
    for (Buffer& buffer : *buffers) {
      void*& mirror = mirrors[buffer.data];
      if (!mirror) mirror = Allocate(buffer.bytes);
      buffer.data = mirror;
    }
  }
  for (const Buffer& operand : host_.operands) {
    Cuda().cudaMemcpyAsync(mirrors[operand.data], operand.data, operand.bytes,
                           CopyKind::kHostToDevice, stream_);
    Cuda().cudaStreamSynchronize(stream_);
  }
}

void Staging::Download() const {
  for (size_t i = 0; i < host_.results.size(); ++i) {
    const Buffer& result = host_.results[i];
    Cuda().cudaMemcpyAsync(result.data, staged_.results[i].data, result.bytes,
                           CopyKind::kDeviceToHost, stream_);
    Cuda().cudaStreamSynchronize(stream_);
  }
}

void* Staging::Allocate(size_t bytes) {
  void* memory = nullptr;
  Cuda().cudaMalloc(&memory, bytes);
  cleanup_.Defer([memory] { Cuda().cudaFree(memory); });
  return memory;
}

}  // namespace jaxmg::mg
