// The CPU form of probe_rows. It gives the same bits as _core/probes.py.
#pragma once

#include <cmath>
#include <cstdint>

#include "cpu/symmetry.h"

namespace jaxmg::cpu {

inline float Probe(uint32_t row, uint32_t entry) {
  uint32_t bits = (row / kProbes << 28) + entry * kProbes + row % kProbes + 1;
  for (const uint32_t multiplier : {0x9E3779B1u, 0x85EBCA6Bu, 0xC2B2AE35u}) {
    bits *= multiplier;
    bits ^= bits >> 15;
  }
  const float uniform = static_cast<float>(bits) * 0x1p-31f - 1;
  return (uniform + (uniform < 0 ? -0.5f : 0.5f)) * static_cast<float>(std::sqrt(12.0 / 13));
}

}  // namespace jaxmg::cpu
