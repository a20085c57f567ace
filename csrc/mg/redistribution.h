// Moves columns between devices with peer copies. Every function returns once its work is complete.
#pragma once

#include <vector>

#include "mg/matrix.h"

namespace jaxmg::mg {

// Changes the layout of a matrix in place, with one spare tile per device.
class Redistribution {
 public:
  // Allocates the spare tiles.
  Redistribution(const Team& team, const Matrix& matrix);

  // Both leave padding columns undefined.
  void ToCyclic() const { Make(PlanBlockToCyclic(matrix_.columns)); }
  void ToBlock() const { Make(PlanCyclicToBlock(matrix_.columns)); }

 private:
  void Make(const std::vector<Move>& moves) const;

  const Team& team_;
  const Matrix& matrix_;
  Shards spare_;
};

// Makes moves that lead from one matrix to another with columns of the same length.
void CopyColumns(const Team& team, const std::vector<Move>& moves, const Matrix& source,
                 const Matrix& target);

// Zeroes the columns from `first` on, and the padding, of a matrix in the cyclic layout.
void ZeroColumnsFrom(const Team& team, const Matrix& matrix, int64_t first);

}  // namespace jaxmg::mg
