#include "visit.h"

#include <atomic>
#include <cfenv>
#include <utility>

#include "log.h"
#include "machine.h"

namespace imitation {
namespace {

thread_local Visit* current_visit = nullptr;

// No two visits have the same stream, so a handle that keeps an old one is caught.
void* NewStream() {
  static std::atomic<uintptr_t> next = 0x1000;
  return reinterpret_cast<void*>(next++);
}

}  // namespace

int CurrentDevice() { return current_visit ? current_visit->device() : kNoDevice; }

Visit::Visit(int device) : device_(device), stream_(NewStream()), dry_(Setting("dry")) {
  current_visit = this;
}

Visit::~Visit() { current_visit = nullptr; }

Visit& Visit::Current() {
  Require(current_visit, "no context is current");
  return *current_visit;
}

Visit& Visit::On(const void* stream) {
  Require(stream == Current().stream_, "the stream is not the one that XLA gave this call");
  return Current();
}

Allocation& Visit::Allocate(size_t bytes, size_t slack) {
  return allocations_.emplace_back(device_, bytes, slack);
}

void* Visit::AllocateScratch(size_t bytes) {
  // Round sizes would otherwise be aligned better than XLA promises.
  Allocation& scratch = Allocate(bytes, bytes % 256 == 0 ? 16 : 0);
  scratch.hollow = dry_ && bytes > (1 << 16);
  return scratch.data();
}

void Visit::Free(void* scratch) {
  for (Allocation& allocation : allocations_) {
    if (allocation.data() == scratch && !std::exchange(allocation.freed, true)) return;
  }
  Report("scratch: what was freed is not live");
}

void Visit::Enqueue(const char* name, std::function<void()> work) {
  queue_.push_back({name, std::move(work)});
  answered_not_ready_ = false;
}

int Visit::Query() {
  constexpr int kNotReady = 600, kLaunchFailed = 719;
  if (!std::exchange(answered_not_ready_, true) || Setting("never_ready")) return kNotReady;
  Drain();
  for (Allocation& allocation : allocations_) allocation.Close();
  Count("waits");
  LogCall("wait");
  return failed_ ? kLaunchFailed : 0;
}

void Visit::Finish() {
  Drain();
  for (const Allocation& allocation : allocations_) {
    if (!allocation.MarginsAreIntact()) Report("a kernel wrote just outside an allocation");
  }
}

void Visit::Drain() {
  // XLA's threads flush subnormal numbers to zero, which a GPU does not.
  std::fenv_t environment;
  std::fegetenv(&environment);
  std::fesetenv(FE_DFL_ENV);
  for (Allocation& allocation : allocations_) allocation.Open();
  for (const Work& work : std::exchange(queue_, {})) {
    try {
      work.run();
    } catch (const Violation& violation) {
      Report(std::string(work.name) + ": " + violation.what());
      failed_ = true;
    }
  }
  std::fesetenv(&environment);
}

// With these, the double's own tests play XLA's part.

EXPORT void* double_begin_visit(int device) { return (new Visit(device))->stream(); }

EXPORT void double_end_visit() {
  const std::unique_ptr<Visit> visit(&Visit::Current());
  visit->Finish();
}

EXPORT void* double_upload(const void* contents, size_t bytes, bool read_only) {
  Allocation& allocation = Visit::Current().Allocate(bytes);
  allocation.upload = contents;
  allocation.read_only = read_only;
  return allocation.data();
}

EXPORT void* double_allocate_scratch(size_t bytes) {
  return Visit::Current().AllocateScratch(bytes);
}

EXPORT void double_free_scratch(void* scratch) { Visit::Current().Free(scratch); }

}  // namespace imitation
