// Stands in for XLA's GPU client, so that CPU device i can run CUDA handlers as imaginary GPU i.
#pragma once

#include <array>
#include <map>
#include <utility>
#include <vector>

#include "xla/ffi/api/c_api.h"

namespace xla_client {

// The memory of an operand, of a result, or of several that are aliases.
struct Buffer {
  void* host;
  size_t bytes;
  XLA_FFI_DataType dtype;
  bool is_operand = false, is_result = false;
  void* device = nullptr;
};

inline size_t Bytes(const XLA_FFI_Buffer& array) {
  constexpr std::pair<XLA_FFI_DataType, size_t> kEntryBytes[] = {
      {XLA_FFI_DataType_S16, 2},  {XLA_FFI_DataType_U16, 2}, {XLA_FFI_DataType_F16, 2},
      {XLA_FFI_DataType_S32, 4},  {XLA_FFI_DataType_U32, 4}, {XLA_FFI_DataType_F32, 4},
      {XLA_FFI_DataType_S64, 8},  {XLA_FFI_DataType_U64, 8}, {XLA_FFI_DataType_F64, 8},
      {XLA_FFI_DataType_BF16, 2}, {XLA_FFI_DataType_C64, 8}, {XLA_FFI_DataType_C128, 16},
      {XLA_FFI_DataType_TOKEN, 0}};
  size_t bytes = 1;
  for (const auto& [dtype, size] : kEntryBytes) {
    if (dtype == array.dtype) bytes = size;
  }
  for (int64_t axis = 0; axis < array.rank; ++axis) bytes *= array.dims[axis];
  return bytes;
}

// A handler's execution context, and the functions through which it asks XLA for things.
template <class Gpu>
struct Context {
  Context(const XLA_FFI_Api& cpu_api, int device) : api(cpu_api), device(device), gpu(device) {
    api.XLA_FFI_Stream_Get = [](auto* args) -> XLA_FFI_Error* {
      args->stream = Of(args).gpu.stream();
      return nullptr;
    };
    api.XLA_FFI_DeviceOrdinal_Get = [](auto* args) -> XLA_FFI_Error* {
      args->device_ordinal = Of(args).device;
      return nullptr;
    };
    api.XLA_FFI_DeviceMemory_Allocate = [](auto* args) -> XLA_FFI_Error* {
      if (args->alignment > 16) {
        Of(args).gpu.Report("scratch: XLA refuses an alignment above 16");
      } else if ((args->data = Of(args).gpu.AllocateScratch(args->size))) {
        return nullptr;
      }
      XLA_FFI_Error_Create_Args error{XLA_FFI_Error_Create_Args_STRUCT_SIZE, nullptr, "no memory",
                                      XLA_FFI_Error_Code_RESOURCE_EXHAUSTED};
      return Of(args).api.XLA_FFI_Error_Create(&error);
    };
    api.XLA_FFI_DeviceMemory_Free = [](auto* args) -> XLA_FFI_Error* {
      Of(args).gpu.FreeScratch(args->data);
      return nullptr;
    };
  }

  static Context& Of(auto* args) { return *reinterpret_cast<Context*>(args->ctx); }

  XLA_FFI_Api api;
  int device;
  Gpu gpu;
};

// Runs a CUDA handler on a CPU's call frame. Each double brings a `Gpu`, which lasts for one call:
//
//   Gpu(device)             makes the device current, and gives the call a stream()
//   Place(buffer)           returns device memory for it, and starts to upload an operand
//   AllocateScratch(bytes)  returns device memory for FreeScratch(memory), or null to refuse
//   Report(violation)       fails the test
//   Finish(results)         completes the stream's work, and downloads these buffers
template <class Gpu>
XLA_FFI_Error* Run(XLA_FFI_Handler* handler, XLA_FFI_CallFrame* cpu_frame) {
  XLA_FFI_CallFrame frame = *cpu_frame;
  if (frame.extension_start && frame.extension_start->type == XLA_FFI_Extension_Metadata) {
    return handler(cpu_frame);
  }
  XLA_FFI_DeviceOrdinal_Get_Args ordinal{XLA_FFI_DeviceOrdinal_Get_Args_STRUCT_SIZE, nullptr,
                                         frame.ctx, 0};
  if (XLA_FFI_Error* error = frame.api->XLA_FFI_DeviceOrdinal_Get(&ordinal)) return error;
  Context<Gpu> context(*frame.api, ordinal.device_ordinal);
  frame.api = &context.api;
  frame.ctx = reinterpret_cast<XLA_FFI_ExecutionContext*>(&context);

  // The operands and then the results, as copies that will point to device memory.
  std::vector<void*> table(frame.args.args, frame.args.args + frame.args.size);
  table.insert(table.end(), frame.rets.rets, frame.rets.rets + frame.rets.size);
  frame.args.args = table.data();
  frame.rets.rets = table.data() + frame.args.size;
  std::vector<XLA_FFI_Buffer> arrays(table.size());
  std::map<void*, Buffer> buffers;  // by host address, so that aliases stay aliases
  for (int64_t i = 0; i < std::ssize(table); ++i) {
    XLA_FFI_Buffer& array = arrays[i] = *static_cast<XLA_FFI_Buffer*>(table[i]);
    table[i] = &array;
    if (Bytes(array) == 0) array.data = nullptr;  // or it might pass for an alias of its neighbour
    buffers.insert({array.data, {array.data, Bytes(array), array.dtype}});
    Buffer& buffer = buffers.at(array.data);
    (i < frame.args.size ? buffer.is_operand : buffer.is_result) = true;
  }
  std::vector<Buffer> results;
  for (auto& [host, buffer] : buffers) {
    buffer.device = context.gpu.Place(buffer);
    if (buffer.is_result) results.push_back(buffer);
  }
  for (XLA_FFI_Buffer& array : arrays) array.data = buffers.at(array.data).device;

  XLA_FFI_Error* error = handler(&frame);
  if (error) results.clear();
  context.gpu.Finish(results);
  return error;
}

// A handler for the CPU that runs the CUDA `handler`.
template <class Gpu>
XLA_FFI_Handler* Wrap(size_t slot, XLA_FFI_Handler* handler) {
  // XLA takes bare function pointers, so each wrapped handler needs a function of its own.
  static std::array<XLA_FFI_Handler*, 32> wrapped;
  const auto wrappers = []<size_t... slots>(std::index_sequence<slots...>) {
    return std::array{+[](XLA_FFI_CallFrame* frame) { return Run<Gpu>(wrapped[slots], frame); }...};
  }(std::make_index_sequence<wrapped.size()>());
  wrapped.at(slot) = handler;
  return wrappers[slot];
}

}  // namespace xla_client
