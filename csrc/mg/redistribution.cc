#include "mg/redistribution.h"

#include <functional>

#include "mg/library.h"

namespace jaxmg::mg {
namespace {

// cudaMemcpyPeer is ordered with all other work on both its devices, which is the order that the
// moves need, and it also works between devices without peer access.
template <class Address>
void Copy(const Team& team, const std::vector<Move>& moves, const Matrix& shape, Address source,
          Address target) {
  const std::vector<int>& ids = team.ids();
  for (const auto& [from, to, count] : moves) {
    MakeCurrent(ids[from.part]);
    CopyBetweenDevices(target(to), ids[to.part], source(from), ids[from.part], shape.Bytes(count));
  }
  team.Synchronize();
}

}  // namespace

Redistribution::Redistribution(const Team& team, const Matrix& matrix)
    : team_(team), matrix_(matrix), spare_(team.Allocate(matrix.Bytes(matrix.columns.tile))) {}

void Redistribution::Make(const std::vector<Move>& moves) const {
  const auto locate = [this](Place place) {
    return place.column == Place::kSpare ? spare_[place.part] : matrix_.Address(place);
  };
  Copy(team_, moves, matrix_, locate, locate);
}

void CopyColumns(const Team& team, const std::vector<Move>& moves, const Matrix& source,
                 const Matrix& target) {
  Copy(team, moves, source, std::bind_front(&Matrix::Address, &source),
       std::bind_front(&Matrix::Address, &target));
}

void ZeroColumnsFrom(const Team& team, const Matrix& matrix, int64_t first) {
  for (int part = 0; part < team.size(); ++part) {
    const int64_t kept = matrix.columns.CountBelow(part, first);
    const size_t bytes = matrix.Bytes(matrix.columns.capacity() - kept);
    if (bytes == 0) continue;
    MakeCurrent(team.ids()[part]);
    Cuda().cudaMemset(matrix.Address({part, kept}), 0, bytes);
  }
  team.Synchronize();
}

}  // namespace jaxmg::mg
