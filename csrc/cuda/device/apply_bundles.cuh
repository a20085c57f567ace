// The way back through the sweeps on float64 tensor cores, for the storage of apply_groups.cuh.
//
// A bundle of 8 reflectors spans 40 rows, and acts as X <- X + V (-T) V^H X. A warp keeps X^T in
// tiles of 16 vectors by 8 rows, and slides a window of 64 rows down them. The warps of a block are
// the stages of a pipeline: each applies one group, and hands 32 rows at a time on through shared
// memory. So X passes through the GPU's memory once for 8 groups.
#pragma once

#include "cuda/device/tiles.cuh"

namespace jaxmg::cuda {
namespace bundles {

inline constexpr int kStages = ApplyBundles<double>::kThreads / kWarp;
inline constexpr int kBundles = kBand / kBundle;  // in a block; also the tiles down its rows
inline constexpr int kBundleRows = kBand + kBundle;

// Stages from here on run half a step late. Each shares its tensor core with one that does not, so
// one of the two multiplies while the other moves its rows.
inline constexpr int kFirstLateStage = kStages / 2;

struct alignas(16) Pair {
  double first, second;
};

// A bundle in shared memory.
template <typename T>
struct Bundle {
  // Where a reflector's rows start. The skew keeps the lanes in different banks, whether they read
  // down the reflectors or across them.
  static constexpr int Start(int j) { return kBundleRows * j + 4 * (j / 2); }
  static constexpr int kEntries = kBundle * kBundleRows + 4 * (kBundle / 2 - 1);

  alignas(16) double v[kPlanes<T>][kEntries];  // with its zeros and ones
  Pair minus_t[kPlanes<T>][kWarp];
};

// A block of rows on its way to the next stage, in the order of each lane's registers.
using Parcel = Pair[kBand / 2][kWarp];

template <typename T>
struct Memory {
  // For each stage. The first reads X itself, and leaves its own to the first late one, which
  // needs two.
  Parcel parcels[kStages];
  Bundle<T> bundles[kStages][2];
};

// One warp's rows of kVectors vectors: those of an older block, and those of the one that follows.
template <typename T, int kVectors>
class Window {
 public:
  // Makes room for a new block.
  __device__ __forceinline__ void Slide() {
#pragma unroll
    for (int i = 0; i < kTilesOfBlock; ++i) tiles_[i] = tiles_[kTilesOfBlock + i];
  }

  __device__ __forceinline__ void ReceiveNewer(const Parcel& parcel) {
    ForEachPair(tiles_ + kTilesOfBlock, [&](double* entries, int index) {
      const Pair pair = parcel[index][Lane()];
      entries[0] = pair.first, entries[1] = pair.second;
    });
  }

  __device__ __forceinline__ void SendOlder(Parcel& parcel) {
    ForEachPair(tiles_, [&](double* entries, int index) {
      parcel[index][Lane()] = {entries[0], entries[1]};
    });
  }

  // These two take a block of X, which may lack its last row.
  __device__ __forceinline__ void LoadNewer(T* block, bool is_short) {
    ForEachEntry(tiles_ + kTilesOfBlock, block, [&](Tile<T>& tile, int i, T* place, bool is_last) {
      T entry = is_last && is_short ? T{} : *place;
#pragma unroll
      for (int p = 0; p < kPlanes<T>; ++p) tile.planes[p][i] = InPlane(entry, p);
    });
  }

  __device__ __forceinline__ void StoreOlder(T* block, bool is_short) {
    ForEachEntry(tiles_, block, [&](Tile<T>& tile, int i, T* place, bool is_last) {
      T entry;
#pragma unroll
      for (int p = 0; p < kPlanes<T>; ++p) InPlane(entry, p) = tile.planes[p][i];
      if (!(is_last && is_short)) *place = entry;
    });
  }

  // X^T <- X^T + (X^T conj(V)) (-T^T) V^T, for the bundle with this index in its block.
  __device__ __forceinline__ void Reflect(int index, const Bundle<T>& bundle) {
    const auto part_of_v = [&](int first, int distance) {
      RightFactor<T> part;
#pragma unroll
      for (int p = 0; p < kPlanes<T>; ++p) {
        part.planes[p][0] = bundle.v[p][first], part.planes[p][1] = bundle.v[p][first + distance];
      }
      return part;
    };
    Tile<T>* rows = tiles_ + index * kStrips;
    Tile<T> sums[kStrips] = {}, weights[kStrips] = {};
#pragma unroll
    for (int q = 0; q < kBundleRows / kTileCols; ++q) {
      const RightFactor<T> v = part_of_v(bundle.Start(TileRow()) + TileCol() + q * kTileCols, 1);
#pragma unroll
      for (int s = 0; s < kStrips; ++s) AddProduct(sums[s], rows[q * kStrips + s], v, true);
    }

    RightFactor<T> minus_t;
#pragma unroll
    for (int p = 0; p < kPlanes<T>; ++p) {
      const Pair pair = bundle.minus_t[p][Lane()];
      minus_t.planes[p][0] = pair.first, minus_t.planes[p][1] = pair.second;
    }
#pragma unroll
    for (int s = 0; s < kStrips; ++s) AddProduct(weights[s], sums[s], minus_t);

#pragma unroll
    for (int q = 0; q < kBundleRows / kTileCols; ++q) {
      const RightFactor<T> v =
          part_of_v(bundle.Start(TileCol()) + TileRow() + q * kTileCols, kBundleRows);
#pragma unroll
      for (int s = 0; s < kStrips; ++s) AddProduct(rows[q * kStrips + s], weights[s], v);
    }
  }

 private:
  static constexpr int kStrips = kVectors / kTileRows, kTilesOfBlock = kBundles * kStrips;

  template <typename Visit>
  static __device__ __forceinline__ void ForEachPair(Tile<T>* tiles, Visit visit) {
#pragma unroll
    for (int i = 0; i < kTilesOfBlock * kPlanes<T> * 2; ++i) {
      visit(tiles[i / 2 / kPlanes<T>].planes[i / 2 % kPlanes<T>] + i % 2 * 2, i);
    }
  }

  // All of a lane's entries lie at constant offsets from its first, which spares registers.
  template <typename Visit>
  static __device__ __forceinline__ void ForEachEntry(Tile<T>* tiles, T* block, Visit visit) {
    T* first = block + (TileCol() * kWarp + TileRow());
#pragma unroll
    for (int tile = 0; tile < kTilesOfBlock; ++tile) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int row = tile / kStrips * kTileCols + i % 2;
        const int vector = tile % kStrips * kTileRows + i / 2 * 8;
        visit(tiles[tile], i, first + (row * kWarp + vector), TileCol() + row == kBand - 1);
      }
    }
  }

  Tile<T> tiles_[2 * kTilesOfBlock] = {};  // down the rows; in each, strip by strip
};

// Applies the bundles of one group in turn: step by step, and the last bundle of a step first.
// Each is copied to shared memory while the one before is in use.
template <typename T>
class Group {
 public:
  __device__ Group(const T* blocks, const T* minus_t, int steps, Bundle<T> (&staged)[2])
      : blocks_(blocks), minus_t_(minus_t), steps_(steps), staged_(staged) {
    for (Bundle<T>& bundle : staged_) {
      for (auto& plane : bundle.v) {
        for (int i = Lane(); i < bundle.kEntries; i += kWarp) plane[i] = 0;
      }
      __syncwarp();
      if (Lane() < kBundle) bundle.v[0][bundle.Start(Lane()) + Lane()] = 1;
    }
    Fetch(0, kBundles - 1);
  }

  template <typename Vectors>
  __device__ __forceinline__ void Apply(int step, int index, Vectors& window) {
    AwaitCopies();
    __syncwarp();
    Fetch(index > 0 ? step : step + 1, (index + kBundles - 1) % kBundles);
    window.Reflect(index, staged_[index % 2]);
  }

 private:
  __device__ __forceinline__ void Fetch(int step, int index) {
    if (step >= steps_) return;
    Bundle<T>& bundle = staged_[index % 2];
    const int first = (step * kBundles + index) * kBundle;
    const T* entries = blocks_ + (first * kBand + Lane());
    const T* pair = minus_t_ + (first * kBundle + 2 * Lane());
#pragma unroll
    for (int p = 0; p < kPlanes<T>; ++p) {
      double* own = bundle.v[p] + Lane();
#pragma unroll
      for (int j = 0; j < kBundle; ++j) {
        // The first lane has tau, in the place of the 1.
        if (Lane() > 0) StartCopy(own + bundle.Start(j) + j, &InPlane(entries[j * kBand], p));
      }
      StartCopy(&bundle.minus_t[p][Lane()].first, &InPlane(pair[0], p));
      StartCopy(&bundle.minus_t[p][Lane()].second, &InPlane(pair[1], p));
    }
  }

  const T *blocks_, *minus_t_;
  int steps_;
  Bundle<T> (&staged_)[2];
};

// A tick of the pipeline ends when its warps meet.
__device__ inline void Idle(int ticks) {
#pragma unroll 1
  for (int tick = 0; tick < ticks; ++tick) MeetOtherWarps();
}

template <int kVectors, typename T>
__device__ __forceinline__ void RunPipeline(const ApplyBundles<T>& kernel) {
  static_assert(sizeof(Memory<T>) <= kLargeSharedBytes<ApplyBundles<T>>);
  Memory<T>& shared = LargeShared<Memory<T>>();
  const ApplyGroups<T>& job = kernel.job;

  // The rows that the groups touch, in blocks of kBand. The last block is one row short.
  const int first_group = Clamp(*job.first_group, 0, job.steps);
  const int blocks = job.steps - first_group + 1;
  constexpr int kShares = kWarp / kVectors;  // of a panel of vectors
  T* x = job.x + (blockIdx.x / kShares * job.length + first_group * kBand + 1) * kWarp +
         blockIdx.x % kShares * kVectors;
  const auto in_x = [&](int block) { return x + block * kBand * kWarp; };
  const auto parcel = [&](int stage, int block) -> Parcel& {
    return shared.parcels[stage == kFirstLateStage && block % 2 ? 0 : stage];
  };

  // The last group acts first. A stage without a group only hands the rows on.
  const int stage = Warp(), own = job.groups - 1 - stage;
  const int steps = own < 0 ? 0 : Clamp(blocks - 1 - own, 0, blocks);
  const int64_t first_block = own < 0 ? 0 : int64_t(own) * job.steps;
  Group<T> group(job.reflectors + first_block * kBand * kBand,
                 kernel.minus_t + first_block * kBand * kBundle, steps, shared.bundles[stage]);
  Window<T, kVectors> window;

  const auto take_in = [&](int block) {
    window.Slide();
    if (stage > 0) return window.ReceiveNewer(parcel(stage, block));
    window.LoadNewer(in_x(block), block == blocks - 1);
    if constexpr (kPlanes<T> == 1) {  // complex128 has no register to spare for this
      if (block + 2 < blocks) PrefetchRow<kVectors>(in_x(block + 1) + Lane() * kWarp);
    }
  };
  const auto hand_on = [&](int block) {
    if (stage + 1 < kStages) return window.SendOlder(parcel(stage + 1, block));
    window.StoreOlder(in_x(block), block == blocks - 1);
  };

  // A stage takes in a block at one tick, and hands on the one before at the next. So it runs four
  // ticks behind the stage that feeds it.
  const auto delay = [](int stage) { return 4 * stage + (stage >= kFirstLateStage); };
  Idle(delay(stage));
  int block = 0;
#pragma unroll 1
  for (; block < blocks - steps; ++block) {  // the rows above the group's first reflector
    take_in(block);
    MeetOtherWarps();
    if (block > 0) hand_on(block - 1);
    MeetOtherWarps();
  }
#pragma unroll 1
  for (int step = 0; step < steps; ++step, ++block) {
    take_in(block);
    group.Apply(step, 3, window);
    group.Apply(step, 2, window);
    MeetOtherWarps();
    group.Apply(step, 1, window);
    group.Apply(step, 0, window);
    hand_on(block - 1);
    MeetOtherWarps();
  }
  window.Slide();
  MeetOtherWarps();
  hand_on(blocks - 1);
  Idle(1 + delay(kStages - 1) - delay(stage));
}

}  // namespace bundles

template <typename T>
__device__ __forceinline__ void Run(const ApplyBundles<T>& kernel) {
  if constexpr (ApplyBundles<T>::kMostVectors > kTileRows) {
    if (kernel.vectors == kTileRows) return bundles::RunPipeline<kTileRows>(kernel);
  }
  bundles::RunPipeline<ApplyBundles<T>::kMostVectors>(kernel);
}

}  // namespace jaxmg::cuda
