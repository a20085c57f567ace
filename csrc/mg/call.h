// One FFI call as a routine sees it: the buffers of all devices at once.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "mg/matrix.h"
#include "xla/ffi/api/ffi.h"

namespace jaxmg::mg {

namespace ffi = xla::ffi;

struct Buffer {
  ffi::DataType type;
  std::vector<int64_t> shape;
  size_t bytes;
  void* data;
};

// What the handler of one device brings to a call. All buffers are in that device's memory.
struct Participant {
  Device device;
  std::vector<Buffer> operands;
  std::vector<Buffer> results;
};

template <class T>
T Attribute(const ffi::Dictionary& attributes, std::string_view name) {
  ffi::ErrorOr<T> value = attributes.get<T>(name);
  if (!value.has_value()) Fail("attribute ", name, ": ", value.error().message());
  return value.value();
}

// The accessors throw unless every device passed a buffer of the right type and shape.
struct Call {
  // Operand `operand` as a matrix of `columns` columns in tiles of `tile`. Each row of the
  // row-major buffer is one column.
  Matrix MatrixOperand(size_t operand, int64_t columns, int64_t tile) const;

  // Throws unless result `result` is operand `operand`, to be updated in place.
  void RequireAlias(size_t operand, size_t result) const;

  Shards VectorOperand(size_t operand, ffi::DataType type, int64_t size) const;
  Shards VectorResult(size_t result, ffi::DataType type, int64_t size) const;

  // Sets result `result`, an int32 scalar, on every device.
  void SetInteger(size_t result, int32_t value) const;

  const Team& team;
  std::span<const Participant* const> participants;
  const ffi::Dictionary& attributes;
};

// Runs once per call, on the solver thread of the call's devices.
using Routine = void (*)(const Call&);

}  // namespace jaxmg::mg
