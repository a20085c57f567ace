#include "memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include "log.h"
#include "machine.h"

namespace imitation {
namespace {

const size_t kPage = sysconf(_SC_PAGESIZE);

struct Spare {
  Mapping mapping;
  size_t touched_bytes;
};

struct AddressSpace {
  std::mutex mutex;
  std::map<uintptr_t, Allocation*> allocations;
  std::map<uintptr_t, size_t> pinned;
  std::vector<Spare> spares;  // oldest first; fresh pages would cost a fault each
};

AddressSpace& space = *new AddressSpace;

size_t RoundUp(size_t bytes, size_t step) { return (bytes + step - 1) / step * step; }

void AbortUnless(bool succeeded, const char* what) {
  if (succeeded) return;
  std::perror(what);
  std::abort();
}

void Protect(Mapping mapping, int protection) {
  AbortUnless(mprotect(mapping.begin, mapping.bytes, protection) == 0, "mprotect");
}

Mapping TakeMapping(size_t bytes) {
  std::lock_guard lock(space.mutex);
  for (size_t i = space.spares.size(); i-- > 0;) {
    if (const Mapping mapping = space.spares[i].mapping; mapping.bytes == bytes) {
      space.spares.erase(space.spares.begin() + i);
      return mapping;
    }
  }
  void* pages = mmap(nullptr, bytes + 2 * kPage, PROT_NONE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  AbortUnless(pages != MAP_FAILED, "mmap");
  return {static_cast<char*>(pages) + kPage, bytes};
}

void KeepSpare(Spare spare) {
  constexpr size_t kMostSpares = 256, kMostBytes = 128 << 20;
  std::lock_guard lock(space.mutex);
  space.spares.push_back(spare);
  size_t total = 0;
  for (const Spare& kept : space.spares) total += kept.touched_bytes;
  while (space.spares.size() > kMostSpares || total > kMostBytes) {
    const Spare oldest = space.spares.front();
    space.spares.erase(space.spares.begin());
    munmap(oldest.mapping.begin - kPage, oldest.mapping.bytes + 2 * kPage);
    total -= oldest.touched_bytes;
  }
}

// The address space must be locked.
Allocation* AllocationAt(uintptr_t address) {
  auto found = space.allocations.upper_bound(address);
  if (found == space.allocations.begin()) return nullptr;
  const auto [begin, allocation] = *--found;
  return address - begin < allocation->bytes() ? allocation : nullptr;
}

// Windows of one matrix interleave, so comparing their ends is not enough.
bool ShareAnEntry(const Extent& a, const Extent& b) {
  if (a.Empty() || b.Empty() || a.End() <= b.begin || b.End() <= a.begin) return false;
  for (int64_t i = 0, j = 0; i < a.cols && j < b.cols;) {
    if (a.ColumnEnd(i) <= b.ColumnBegin(j)) {
      ++i;
    } else if (b.ColumnEnd(j) <= a.ColumnBegin(i)) {
      ++j;
    } else {
      return true;
    }
  }
  return false;
}

}  // namespace

Allocation::Allocation(int device, size_t bytes, size_t slack) : device_(device), bytes_(bytes) {
  const size_t padded = RoundUp(std::max<size_t>(bytes, 1), 16) + slack;
  mapping_ = TakeMapping(RoundUp(padded, kPage));
  data_ = mapping_.begin + mapping_.bytes - padded;
  std::lock_guard lock(space.mutex);
  space.allocations[reinterpret_cast<uintptr_t>(data_)] = this;
}

Allocation::~Allocation() {
  Close();
  {
    std::lock_guard lock(space.mutex);
    space.allocations.erase(reinterpret_cast<uintptr_t>(data_));
  }
  KeepSpare({mapping_, filled_ ? mapping_.bytes - untouched_bytes_ : 0});
}

Allocation& Allocation::Holding(const Extent& extent) {
  std::lock_guard lock(space.mutex);
  Allocation* found = AllocationAt(extent.begin);
  Require(found, extent.name, " is not device memory");
  Require(found->device_ == CurrentDevice(), extent.name, " is on the wrong device");
  Require(!found->freed, extent.name, " has been freed");
  Require(extent.End() - reinterpret_cast<uintptr_t>(found->data_) <= found->bytes_, extent.name,
          " ends beyond its allocation");
  return *found;
}

void Allocation::Open() {
  const bool fills = !filled_ && !hollow;
  if (fills || !read_only) Protect(mapping_, PROT_READ | PROT_WRITE);
  if (fills) Fill();
  if (read_only) Protect(mapping_, PROT_READ);
}

void Allocation::Close() { Protect(mapping_, PROT_NONE); }

void Allocation::Fill() {
  char* spared = upload || !untouched_ ? data_ : untouched_;
  const size_t spared_bytes = upload ? bytes_ : untouched_bytes_;
  std::fill(mapping_.begin, spared, char(kPoison));
  std::fill(spared + spared_bytes, mapping_.begin + mapping_.bytes, char(kPoison));
  if (upload) std::memcpy(data_, upload, bytes_);
  filled_ = true;
}

void Allocation::LeaveUntouched(const Extent& extent) {
  untouched_ = reinterpret_cast<char*>(extent.begin);
  untouched_bytes_ = extent.End() - extent.begin;
}

bool Allocation::MarginsAreIntact() const {
  const auto is_poison = [](const char* begin, const char* end) {
    return begin == end ||
           (*begin == char(kPoison) && std::memcmp(begin, begin + 1, end - begin - 1) == 0);
  };
  return !filled_ || (is_poison(mapping_.begin, data_) &&
                      is_poison(data_ + bytes_, mapping_.begin + mapping_.bytes));
}

void CheckExtents(const Extents& extents) {
  LogExtents(extents);
  for (const Extent& extent : extents) {
    Require(extent.rows >= 0 && extent.cols >= 0, extent.name, " has a negative size");
    if (extent.Empty()) continue;
    Require(extent.stride >= extent.rows, "the columns of ", extent.name, " overlap");
    Require(extent.begin % extent.entry_bytes == 0, extent.name, " is misaligned");
    const Allocation& allocation = Allocation::Holding(extent);
    Require(extent.access == kRead || !allocation.read_only, extent.name, " is read-only");
  }
  for (const Extent& output : extents) {
    if (output.access == kRead) continue;
    for (const Extent& other : extents) {
      Require(&other == &output || !ShareAnEntry(output, other), output.name, " overlaps ",
              other.name);
    }
  }
}

void CheckHostPointer(const char* name, const void* pointer, size_t alignment) {
  const auto address = reinterpret_cast<uintptr_t>(pointer);
  std::lock_guard lock(space.mutex);
  Require(pointer && !AllocationAt(address), name, " is not host memory");
  Require(address % alignment == 0, name, " is misaligned");
}

void* AllocatePinned(size_t bytes) {
  void* memory = std::memset(new char[bytes], kPoison, bytes);
  std::lock_guard lock(space.mutex);
  space.pinned[reinterpret_cast<uintptr_t>(memory)] = bytes;
  return memory;
}

bool IsPinned(const void* pointer, size_t bytes) {
  const auto address = reinterpret_cast<uintptr_t>(pointer);
  std::lock_guard lock(space.mutex);
  auto found = space.pinned.upper_bound(address);
  if (found == space.pinned.begin()) return false;
  --found;
  return address - found->first + bytes <= found->second;
}

}  // namespace imitation
