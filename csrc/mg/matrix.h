// A column-major matrix whose columns are shared among a team's devices.
#pragma once

#include <cstddef>
#include <cstdint>

#include "mg/abi.h"
#include "mg/layout.h"
#include "mg/team.h"

namespace jaxmg::mg {

constexpr DataType RealType(DataType type) {
  const bool single = type == DataType::kFloat32 || type == DataType::kComplex64;
  return single ? DataType::kFloat32 : DataType::kFloat64;
}

constexpr size_t ItemSize(DataType type) {
  const size_t real = RealType(type) == DataType::kFloat32 ? 4 : 8;
  return type == RealType(type) ? real : 2 * real;
}

struct Matrix {
  DataType type;
  int64_t rows;  // also the leading dimension
  Layout columns;
  Shards shards;  // each with room for columns.capacity() columns

  // Of `count` columns.
  size_t Bytes(int64_t count) const { return static_cast<size_t>(count * rows) * ItemSize(type); }
  size_t shard_bytes() const { return Bytes(columns.capacity()); }

  void* Address(Place place) const {
    return static_cast<std::byte*>(shards[place.part]) + Bytes(place.column);
  }
};

}  // namespace jaxmg::mg
