#include "machine.h"

#include <utility>

#include "log.h"

namespace imitation {
namespace {

constexpr int kAnyDevice = -1;

struct Fault {
  int64_t calls_to_spare;
  int status;
  int device;  // only calls on this one count
  int64_t times;
};

struct Machine {
  std::mutex mutex;
  std::map<std::string, int64_t> settings;
  std::map<std::string, Fault> faults;
  std::map<std::string, std::map<int, int64_t>> counts;  // by name and device
  std::string violations, calls;                         // a line for each
};

// Never destroyed, since XLA's threads may outlive static objects.
Machine& machine = *new Machine;

const char* Take(std::string& lines) {
  static std::string taken;
  std::lock_guard lock(machine.mutex);
  taken = std::exchange(lines, "");
  return taken.c_str();
}

}  // namespace

int64_t Setting(const std::string& name, int64_t otherwise) {
  std::lock_guard lock(machine.mutex);
  const auto found = machine.settings.find(name);
  return found == machine.settings.end() ? otherwise : found->second;
}

void Count(const std::string& name, int64_t amount) {
  std::lock_guard lock(machine.mutex);
  machine.counts[name][CurrentDevice()] += amount;
}

void Report(const std::string& violation) {
  std::lock_guard lock(machine.mutex);
  machine.violations += violation + "\n";
}

int Announce(const std::string& function) {
  LogCall(function);
  const int device = CurrentDevice();
  std::lock_guard lock(machine.mutex);
  ++machine.counts[function][device];
  if (machine.settings.contains("record")) {
    machine.calls += function + " " + std::to_string(device) + "\n";
  }
  const auto found = machine.faults.find(function);
  if (found == machine.faults.end()) return 0;
  Fault& fault = found->second;
  if (fault.device != kAnyDevice && fault.device != device) return 0;
  if (fault.calls_to_spare-- > 0 || fault.times == 0) return 0;
  --fault.times;
  return fault.status;
}

EXPORT void double_set(const char* name, int64_t value) {
  std::lock_guard lock(machine.mutex);
  machine.settings[name] = value;
}

EXPORT void double_unset(const char* name) {
  std::lock_guard lock(machine.mutex);
  machine.settings.erase(name);
}

EXPORT void double_add_fault(const char* function, int64_t after, int status, int device,
                             int64_t times) {
  std::lock_guard lock(machine.mutex);
  machine.faults[function] = {after, status, device, times};
}

// Whether it was still due.
EXPORT bool double_remove_fault(const char* function) {
  std::lock_guard lock(machine.mutex);
  const auto fault = machine.faults.extract(function);
  return fault && fault.mapped().times > 0;
}

EXPORT int64_t double_count(const char* name, int wanted_device) {
  std::lock_guard lock(machine.mutex);
  int64_t total = 0;
  for (const auto& [device, count] : machine.counts[name]) {
    if (wanted_device == kAnyDevice || wanted_device == device) total += count;
  }
  return total;
}

EXPORT const char* double_take_violations() { return Take(machine.violations); }
EXPORT const char* double_take_calls() { return Take(machine.calls); }

}  // namespace imitation
