#include "mg/call.h"

namespace jaxmg::mg {
namespace {

DataType LibraryType(ffi::DataType type) {
  switch (type) {
    case ffi::F32:
      return DataType::kFloat32;
    case ffi::F64:
      return DataType::kFloat64;
    case ffi::C64:
      return DataType::kComplex64;
    case ffi::C128:
      return DataType::kComplex128;
    default:
      Fail("the matrix must be float32, float64, complex64 or complex128, got ", type);
  }
}

// The operands or the results.
struct Side {
  const Buffer& Nth(const Participant* participant, size_t index) const {
    if (index >= (participant->*buffers).size()) Fail("the call has too few ", name, "s");
    return (participant->*buffers)[index];
  }

  Shards Collect(const Call& call, size_t index, ffi::DataType type,
                 const std::vector<int64_t>& shape) const {
    Shards shards;
    for (const Participant* participant : call.participants) {
      const Buffer& buffer = Nth(participant, index);
      if (buffer.type != type || buffer.shape != shape) {
        Fail(name, " ", index, " has the wrong type or shape");
      }
      shards.push_back(buffer.data);
    }
    return shards;
  }

  const char* name;
  std::vector<Buffer> Participant::* buffers;
};

constexpr Side kOperands{"operand", &Participant::operands};
constexpr Side kResults{"result", &Participant::results};

}  // namespace

Matrix Call::MatrixOperand(size_t operand, int64_t columns, int64_t tile) const {
  const Buffer& first = kOperands.Nth(participants[0], operand);
  if (first.shape.size() != 2) Fail("operand ", operand, " must have two dimensions");
  if (columns < 1 || tile < 1) Fail("size and tile must be positive, got ", columns, " and ", tile);
  const int64_t rows = first.shape[1];
  const Layout layout{columns, tile, team.size()};
  return {LibraryType(first.type), rows, layout,
          kOperands.Collect(*this, operand, first.type, {layout.capacity(), rows})};
}

void Call::RequireAlias(size_t operand, size_t result) const {
  for (const Participant* participant : participants) {
    if (kOperands.Nth(participant, operand).data != kResults.Nth(participant, result).data) {
      Fail("result ", result, " must alias operand ", operand);
    }
  }
}

Shards Call::VectorOperand(size_t operand, ffi::DataType type, int64_t size) const {
  return kOperands.Collect(*this, operand, type, {size});
}

Shards Call::VectorResult(size_t result, ffi::DataType type, int64_t size) const {
  return kResults.Collect(*this, result, type, {size});
}

void Call::SetInteger(size_t result, int32_t value) const {
  team.Broadcast(&value, sizeof value, kResults.Collect(*this, result, ffi::S32, {}));
}

}  // namespace jaxmg::mg
