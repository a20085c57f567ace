// cuSolverMg's handles, grids and descriptors, and the rules that all its routines share.
#pragma once

#include <thread>

#include "machine.h"

namespace fake {

using Bytes = std::vector<unsigned char>;

constexpr int kInvalidValue = 3, kInternalError = 7;
constexpr int kFloat32 = 0, kFloat64 = 1, kComplex64 = 4, kComplex128 = 5;
constexpr int kLower = 0;

// 0 for a type that the library does not take.
constexpr size_t ItemSize(int type) {
  if (type == kFloat64 || type == kComplex64) return 8;
  return type == kFloat32 ? 4 : type == kComplex128 ? 16 : 0;
}

constexpr bool IsComplex(int type) { return type == kComplex64 || type == kComplex128; }
constexpr int RealType(int type) {
  return type == kFloat32 || type == kComplex64 ? kFloat32 : kFloat64;
}

struct Handle {
  std::vector<int> devices;
  std::thread::id thread;  // of the first routine
  bool busy = false;
  bool broken = false;  // by the destruction of another
};

struct Descriptor {
  int64_t rows, columns, tile;
  int type;
  void* grid;
};

// A routine's hold on its handle, which it keeps while it computes with the machine unlocked.
class Lease {
 public:
  explicit Lease(void* handle);
  ~Lease() { handle_.busy = false; }

  const std::vector<int>& devices() const { return handle_.devices; }

  // A descriptor whose grid has this handle's devices, for a matrix at offsets (1, 1).
  const Descriptor& Describe(void* descriptor, int row_offset, int column_offset) const;

  // What a table of pointers, one per device, refers to. All work on it must have been waited for.
  std::vector<Region> Resolve(const std::string& name, void* const* table, size_t bytes) const;

 private:
  Handle& handle_;
};

// A matrix as NVIDIA's manual lays it out: tiles of columns, dealt to the devices in turn.
class TiledMatrix {
 public:
  TiledMatrix(const std::string& name, const Lease& lease, void* const* table,
              const Descriptor& descriptor);

  // Both use a column-major host matrix without padding. ScatterIf poisons the padding columns,
  // and all others too unless the result is `defined`.
  Bytes Gather() const;
  void ScatterIf(bool defined, const Bytes& whole) const;

 private:
  template <class Visit>
  void ForEachTile(Visit visit) const;

  size_t whole_bytes_, tile_bytes_, shard_bytes_;
  std::vector<Region> shards_;
};

}  // namespace fake
