#include "mg/ticket.h"

#include <atomic>
#include <mutex>
#include <utility>

namespace jaxmg::mg {
namespace {

std::mutex reason_mutex;
std::string& last_reason = *new std::string;  // XLA's threads may outlive static objects

}  // namespace

int32_t DrawTicket() {
  static std::atomic<int64_t> drawn = 0;
  return static_cast<int32_t>(drawn++ % kVoidTicket);
}

void SetReasonForVoidTicket(std::string reason) {
  std::lock_guard lock(reason_mutex);
  last_reason = std::move(reason);
}

std::string ReasonForVoidTicket() {
  std::lock_guard lock(reason_mutex);
  return last_reason;
}

}  // namespace jaxmg::mg
