// Tickets name meetings. Each device draws one, and a collective picks the largest.
#pragma once

#include <cstdint>
#include <limits>
#include <string>

namespace jaxmg::mg {

// Wins the collective, and so tells every device that the call is off.
inline constexpr int32_t kVoidTicket = std::numeric_limits<int32_t>::max();

// Unique among the last 2^31 - 1 of the process, and never void.
int32_t DrawTicket();

// Why a device last handed in the void ticket.
void SetReasonForVoidTicket(std::string reason);
std::string ReasonForVoidTicket();

}  // namespace jaxmg::mg
