// The routines that Python can call: each unpacks a Call and hands it to the core.
#pragma once

#include "mg/call.h"

namespace jaxmg::mg {

// Operands -> results. The first result is the operand of the same name, updated in place.
void SyevdRoutine(const Call& call);  // (a) -> (a, w, info)
void PotrfRoutine(const Call& call);  // (a) -> (a, info)
void PotrsRoutine(const Call& call);  // (factor, x) -> (x)
void PotriRoutine(const Call& call);  // (factor) -> (factor, info)
void GetrfRoutine(const Call& call);  // (a) -> (a, pivots, info)
void GetrsRoutine(const Call& call);  // (factor, x, pivots) -> (x)

}  // namespace jaxmg::mg
