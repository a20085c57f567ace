// Stands in for XLA's GPU client, so that CPU device i can run CUDA handlers as imaginary GPU i.
#include <array>
#include <utility>

#include "log.h"
#include "machine.h"
#include "visit.h"
#include "xla/ffi/api/c_api.h"

namespace imitation {
namespace {

// The handler's execution context.
struct Execution {
  static Execution& Of(XLA_FFI_ExecutionContext* context) {
    return *reinterpret_cast<Execution*>(context);
  }

  const XLA_FFI_Api* api;
  Visit visit;
};

XLA_FFI_Error* GetStream(XLA_FFI_Stream_Get_Args* args) {
  args->stream = Execution::Of(args->ctx).visit.stream();
  return nullptr;
}

XLA_FFI_Error* GetOrdinal(XLA_FFI_DeviceOrdinal_Get_Args* args) {
  args->device_ordinal = Execution::Of(args->ctx).visit.device();
  return nullptr;
}

XLA_FFI_Error* AllocateScratch(XLA_FFI_DeviceMemory_Allocate_Args* args) {
  Execution& execution = Execution::Of(args->ctx);
  const int refused = Enter("scratch", 1, [&] {
    Require(args->alignment <= 16, "XLA refuses an alignment above 16");
    args->data = execution.visit.AllocateScratch(args->size);
    return 0;
  });
  if (!refused) return nullptr;
  XLA_FFI_Error_Create_Args error{XLA_FFI_Error_Create_Args_STRUCT_SIZE, nullptr, "no memory",
                                  XLA_FFI_Error_Code_RESOURCE_EXHAUSTED};
  return execution.api->XLA_FFI_Error_Create(&error);
}

XLA_FFI_Error* FreeScratch(XLA_FFI_DeviceMemory_Free_Args* args) {
  Execution::Of(args->ctx).visit.Free(args->data);
  return nullptr;
}

size_t EntryBytes(XLA_FFI_DataType type) {
  switch (type) {
    case XLA_FFI_DataType_TOKEN:
      return 0;
    case XLA_FFI_DataType_S16:
    case XLA_FFI_DataType_U16:
    case XLA_FFI_DataType_F16:
    case XLA_FFI_DataType_BF16:
      return 2;
    case XLA_FFI_DataType_S32:
    case XLA_FFI_DataType_U32:
    case XLA_FFI_DataType_F32:
      return 4;
    case XLA_FFI_DataType_S64:
    case XLA_FFI_DataType_U64:
    case XLA_FFI_DataType_F64:
    case XLA_FFI_DataType_C64:
      return 8;
    case XLA_FFI_DataType_C128:
      return 16;
    default:
      return 1;
  }
}

// The counterparts in device memory of a call's buffers. Aliased buffers have the same one.
class Mirrors {
 public:
  explicit Mirrors(Visit& visit) : visit_(visit) {}

  // A table like `host`, of buffers in device memory.
  std::vector<void*> Of(void** host, int64_t count, Access access) {
    std::vector<void*> table;
    for (int64_t i = 0; i < count; ++i) {
      XLA_FFI_Buffer& buffer = buffers_.emplace_back(*static_cast<XLA_FFI_Buffer*>(host[i]));
      buffer.data = Mirror(buffer, access);
      table.push_back(&buffer);
    }
    return table;
  }

  void DownloadResults() const {
    for (const auto& [host, mirror] : mirrors_) {
      if (mirror->read_only) continue;
      if (!mirror->hollow) std::memcpy(host, mirror->data(), mirror->bytes());
      if (mirror->hollow && !mirror->upload) std::memset(host, 0, mirror->bytes());
    }
  }

 private:
  void* Mirror(const XLA_FFI_Buffer& buffer, Access access) {
    size_t bytes = EntryBytes(buffer.dtype);
    for (int64_t axis = 0; axis < buffer.rank; ++axis) bytes *= buffer.dims[axis];
    if (bytes == 0) return nullptr;
    Allocation*& mirror = mirrors_[buffer.data];
    if (!mirror) mirror = &visit_.Allocate(bytes);
    if (access == kRead) mirror->upload = buffer.data;
    mirror->read_only = access == kRead;  // results come second
    mirror->hollow = visit_.dry() && buffer.dtype != XLA_FFI_DataType_S32;
    return mirror->data();
  }

  Visit& visit_;
  std::list<XLA_FFI_Buffer> buffers_;
  std::map<void*, Allocation*> mirrors_;
};

XLA_FFI_Error* RunOnImaginaryGpu(XLA_FFI_Handler* handler, XLA_FFI_CallFrame* frame) {
  if (frame->extension_start && frame->extension_start->type == XLA_FFI_Extension_Metadata) {
    return handler(frame);
  }
  XLA_FFI_DeviceOrdinal_Get_Args ordinal{XLA_FFI_DeviceOrdinal_Get_Args_STRUCT_SIZE, nullptr,
                                         frame->ctx, 0};
  if (XLA_FFI_Error* error = frame->api->XLA_FFI_DeviceOrdinal_Get(&ordinal)) return error;
  Execution execution{frame->api, Visit(ordinal.device_ordinal)};
  Count("handlers");

  Mirrors mirrors(execution.visit);
  std::vector<void*> operands = mirrors.Of(frame->args.args, frame->args.size, kRead);
  std::vector<void*> results = mirrors.Of(frame->rets.rets, frame->rets.size, kWritten);
  XLA_FFI_Api api = *frame->api;
  api.XLA_FFI_Stream_Get = GetStream;
  api.XLA_FFI_DeviceOrdinal_Get = GetOrdinal;
  api.XLA_FFI_DeviceMemory_Allocate = AllocateScratch;
  api.XLA_FFI_DeviceMemory_Free = FreeScratch;
  XLA_FFI_CallFrame gpu_frame = *frame;
  gpu_frame.api = &api;
  gpu_frame.ctx = reinterpret_cast<XLA_FFI_ExecutionContext*>(&execution);
  gpu_frame.args.args = operands.data();
  gpu_frame.rets.rets = results.data();

  // A violation in the deferred work is only recorded: an error on one device would leave the
  // others waiting in their next collective.
  XLA_FFI_Error* error = handler(&gpu_frame);
  execution.visit.Finish();
  if (!error && !replay_log) mirrors.DownloadResults();  // a replay has no memory for them
  return error;
}

// XLA takes bare function pointers, so each wrapped handler needs a function of its own.
constexpr size_t kSlots = 32;
std::array<XLA_FFI_Handler*, kSlots> wrapped;

template <size_t... slots>
constexpr std::array<XLA_FFI_Handler*, kSlots> Wrappers(std::index_sequence<slots...>) {
  return {[](XLA_FFI_CallFrame* frame) { return RunOnImaginaryGpu(wrapped[slots], frame); }...};
}

}  // namespace

// A handler for the CPU that runs the CUDA `handler`.
EXPORT XLA_FFI_Handler* double_wrap_cuda_handler(size_t slot, XLA_FFI_Handler* handler) {
  wrapped.at(slot) = handler;
  return Wrappers(std::make_index_sequence<kSlots>())[slot];
}

}  // namespace imitation
