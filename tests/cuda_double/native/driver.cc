// The driver's devices, contexts, copies and events.
#include "driver.h"

#include <atomic>

#include "visit.h"

namespace imitation {
namespace {

std::atomic<bool> initialised = false;

struct Event {
  int device;
  std::shared_ptr<bool> is_pending = std::make_shared<bool>(false);  // of its latest recording
};

Objects<Event>& events = *new Objects<Event>("event");

int DeviceCount() {
  // XLA has initialised the driver by the time that it calls a handler.
  Require(initialised || CurrentDevice() != kNoDevice, "cuInit has not been called");
  return Setting("devices", 8);
}

void CheckDevice(int device) {
  Require(0 <= device && device < DeviceCount(), "there is no device ", device);
}

Extent BytesAt(const char* name, Access access, unsigned long long address, size_t bytes) {
  return {name, access, reinterpret_cast<const char*>(address), int64_t(bytes)};
}

bool HasContents(const Extent& extent) {
  return !extent.Empty() && !Allocation::Holding(extent).hollow;
}

}  // namespace

EXPORT int cuInit(unsigned flags) {
  return EnterDriver(__func__, [&] {
    Require(flags == 0, "the flags must be 0");
    initialised = true;
    return 0;
  });
}

EXPORT int cuGetErrorString(int status, const char** text) {
  *text = nullptr;
  return EnterDriver(__func__, [&] {
    static const std::map<int, const char*> texts = {
        {0, "no error"},
        {1, "invalid argument"},
        {2, "out of memory"},
        {500, "named symbol not found"},
        {600, "device not ready"},
        {700, "an illegal memory access was encountered"},
        {719, "unspecified launch failure"},
        {720, "too many blocks in cooperative launch"},
        {999, "unknown error"},
    };
    if (!texts.contains(status)) return 1;
    *text = texts.at(status);
    return 0;
  });
}

EXPORT int cuDeviceGetCount(int* count) {
  return EnterDriver(__func__, [&] {
    *count = DeviceCount();
    return 0;
  });
}

EXPORT int cuDeviceGet(int* device, int ordinal) {
  return EnterDriver(__func__, [&] {
    CheckDevice(ordinal);
    *device = ordinal;
    return 0;
  });
}

EXPORT int cuDeviceGetAttribute(int* value, int attribute, int device) {
  return EnterDriver(__func__, [&] {
    enum { kMultiprocessorCount = 16, kCapabilityMajor = 75, kCapabilityMinor = 76 };
    CheckDevice(device);
    switch (attribute) {
      case kMultiprocessorCount:
        *value = Multiprocessors();
        return 0;
      case kCapabilityMajor:
        *value = Architecture() / 10;
        return 0;
      case kCapabilityMinor:
        *value = Architecture() % 10;
        return 0;
    }
    Violate("the double does not know the attribute ", attribute);
  });
}

EXPORT int cuModuleGetLoadingMode(int* mode) {
  return EnterDriver(__func__, [&] {
    enum { kEager = 1, kLazy = 2 };
    Require(initialised, "cuInit has not been called");
    *mode = Setting("eager_loading") ? kEager : kLazy;
    return 0;
  });
}

EXPORT int cuCtxGetCurrent(void** context) {
  return EnterDriver(__func__, [&] {
    const int device = CurrentDevice();
    *context = device == kNoDevice ? nullptr : reinterpret_cast<void*>(uintptr_t(0x100 + device));
    return 0;
  });
}

EXPORT int cuCtxGetDevice(int* device) {
  return EnterDriver(__func__, [&] {
    *device = Visit::Current().device();
    return 0;
  });
}

EXPORT int cuMemAllocHost_v2(void** memory, size_t bytes) {
  return EnterDriver(__func__, [&] {
    Visit::Current();
    Require(bytes > 0, "the size is zero");
    *memory = AllocatePinned(bytes);
    return 0;
  });
}

EXPORT int cuMemcpyDtoHAsync_v2(void* to, unsigned long long from, size_t bytes, void* stream) {
  return EnterDriver(__func__, [&] {
    Visit& visit = Visit::On(stream);
    CheckExtents({BytesAt("the source", kRead, from, bytes)});
    Require(IsPinned(to, bytes), "the target is not pinned memory");
    std::memset(to, kPoison, bytes);
    visit.Enqueue("a copy", [=] { std::memcpy(to, reinterpret_cast<void*>(from), bytes); });
    return 0;
  });
}

EXPORT int cuMemcpyHtoDAsync_v2(unsigned long long to, const void* from, size_t bytes,
                                void* stream) {
  return EnterDriver(__func__, [&] {
    Visit& visit = Visit::On(stream);
    const Extent target = BytesAt("the target", kWritten, to, bytes);
    CheckExtents({target});
    Require(IsPinned(from, bytes), "the source is not pinned memory");
    if (!HasContents(target)) return 0;
    visit.Enqueue("a copy", [=] { std::memcpy(reinterpret_cast<void*>(to), from, bytes); });
    return 0;
  });
}

EXPORT int cuMemcpyDtoDAsync_v2(unsigned long long to, unsigned long long from, size_t bytes,
                                void* stream) {
  return EnterDriver(__func__, [&] {
    Visit& visit = Visit::On(stream);
    const Extent target = BytesAt("the target", kWritten, to, bytes);
    const Extent source = BytesAt("the source", kRead, from, bytes);
    CheckExtents({target, source});
    if (!HasContents(target) || !HasContents(source)) return 0;
    visit.Enqueue("a copy", [=] {
      std::memcpy(reinterpret_cast<void*>(to), reinterpret_cast<void*>(from), bytes);
    });
    return 0;
  });
}

EXPORT int cuMemsetD8Async(unsigned long long to, unsigned char value, size_t bytes, void* stream) {
  return EnterDriver(__func__, [&] {
    Visit& visit = Visit::On(stream);
    const Extent target = BytesAt("the target", kWritten, to, bytes);
    CheckExtents({target});
    if (!HasContents(target)) return 0;
    visit.Enqueue("a fill", [=] { std::memset(reinterpret_cast<void*>(to), value, bytes); });
    return 0;
  });
}

EXPORT int cuEventCreate(void** event, unsigned /*flags*/) {
  return EnterDriver(__func__, [&] {
    *event = events.Add(std::make_unique<Event>(Visit::Current().device()));
    return 0;
  });
}

EXPORT int cuEventRecord(void* address, void* stream) {
  return EnterDriver(__func__, [&] {
    Event& event = events.Find(address);
    Visit& visit = Visit::On(stream);
    Require(event.device == visit.device(), "the event is of another context");
    event.is_pending = std::make_shared<bool>(true);
    visit.Enqueue("an event", [is_pending = event.is_pending] { *is_pending = false; });
    return 0;
  });
}

// An event with no recording under way is complete at once, and so waits for nothing.
EXPORT int cuEventQuery(void* address) {
  return EnterDriver(
      __func__, [&] { return *events.Find(address).is_pending ? Visit::Current().Query() : 0; });
}

}  // namespace imitation
