// Calls a wrapped handler as XLA would, but in a dry run, and with only the shapes of its arrays.
#include <span>
#include <vector>

#include "log.h"
#include "machine.h"
#include "xla/ffi/api/c_api.h"

namespace imitation {

// Only the data of an int32 array are read. The others' addresses just show which are aliases.
struct ReplayedArray {
  int64_t type, rank;
  int64_t* dims;
  void* data;
};

struct ReplayedOption {
  const char* name;
  int32_t value;
};

namespace {

// The execution context of a replay is just its device's ordinal.
XLA_FFI_Error* OrdinalOfContext(XLA_FFI_DeviceOrdinal_Get_Args* args) {
  args->device_ordinal = *reinterpret_cast<int*>(args->ctx);
  return nullptr;
}

XLA_FFI_Error* ReportError(XLA_FFI_Error_Create_Args* args) {
  static char any_error;
  Report(args->message);
  return reinterpret_cast<XLA_FFI_Error*>(&any_error);
}

template <class Item>
std::vector<void*> Addresses(std::vector<Item>& items) {
  std::vector<void*> addresses;
  for (Item& item : items) addresses.push_back(&item);
  return addresses;
}

}  // namespace

// The log of the call. The results follow the operands, and the options are sorted by name.
EXPORT const char* double_replay(XLA_FFI_Handler* handler, int device, const ReplayedArray* arrays,
                                 ReplayedOption* options, int operand_count, int result_count,
                                 int option_count) {
  std::vector<XLA_FFI_Buffer> buffers;
  for (const auto& array : std::span(arrays, operand_count + result_count)) {
    buffers.push_back({XLA_FFI_Buffer_STRUCT_SIZE, nullptr, XLA_FFI_DataType(array.type),
                       array.data, array.rank, array.dims});
  }
  std::vector<XLA_FFI_ByteSpan> names;
  std::vector<XLA_FFI_Scalar> scalars;
  for (auto& option : std::span(options, option_count)) {
    names.push_back({option.name, std::strlen(option.name)});
    scalars.push_back({XLA_FFI_DataType_S32, &option.value});
  }
  std::vector<void*> buffer_table = Addresses(buffers), scalar_table = Addresses(scalars);
  std::vector<XLA_FFI_ByteSpan*> name_table;
  for (XLA_FFI_ByteSpan& name : names) name_table.push_back(&name);
  std::vector operand_kinds(operand_count, XLA_FFI_ArgType_BUFFER);
  std::vector result_kinds(result_count, XLA_FFI_RetType_BUFFER);
  std::vector option_kinds(option_count, XLA_FFI_AttrType_SCALAR);

  XLA_FFI_Api api{};
  api.XLA_FFI_DeviceOrdinal_Get = OrdinalOfContext;
  api.XLA_FFI_Error_Create = ReportError;
  XLA_FFI_CallFrame frame{};
  frame.struct_size = XLA_FFI_CallFrame_STRUCT_SIZE;
  frame.api = &api;
  frame.ctx = reinterpret_cast<XLA_FFI_ExecutionContext*>(&device);
  frame.stage = XLA_FFI_ExecutionStage_EXECUTE;
  frame.args = {XLA_FFI_Args_STRUCT_SIZE, nullptr, operand_count, operand_kinds.data(),
                buffer_table.data()};
  frame.rets = {XLA_FFI_Rets_STRUCT_SIZE, nullptr, result_count, result_kinds.data(),
                buffer_table.data() + operand_count};
  frame.attrs = {XLA_FFI_Attrs_STRUCT_SIZE, nullptr,           option_count,
                 option_kinds.data(),       name_table.data(), scalar_table.data()};

  thread_local std::string log;
  log.clear();
  replay_log = &log;
  handler(&frame);
  replay_log = nullptr;
  return log.c_str();
}

}  // namespace imitation
