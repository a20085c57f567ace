// What the parts of the imitated driver and compiler share.
#pragma once

#include "machine.h"

namespace imitation {

template <class Body>
int EnterDriver(const char* function, Body body) {
  constexpr int kInvalidValue = 1;
  return Enter(function, kInvalidValue, body);
}

// All that a compiled module consists of: its type, as a letter of BLAS, its architecture, and
// whether it has the kernels for tensor cores.
constexpr char kImageFormat[] = "imitated cubin of type %c for sm_%d, tensor cores %d";

}  // namespace imitation
