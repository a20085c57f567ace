#include "emulator.h"

#include <algorithm>
#include <cstring>
#include <memory>
#include <mutex>
#include <numeric>
#include <utility>
#include <vector>

#include "fiber.h"
#include "violation.h"

namespace imitation {

constinit thread_local Coordinates* running = nullptr;

namespace {

constexpr int kLanes = 32;
using LaneSet = uint32_t;
constexpr LaneSet kAllLanes = ~LaneSet{0};

#ifdef UNDER_TSAN
constexpr bool kSeeksRaces = true;
#else
constexpr bool kSeeksRaces = false;
#endif

struct Warp;
struct Block;
class Scheduler;

struct Lane : Coordinates {
  Fiber fiber;
  Warp* warp;
  LaneSet bit;
};

// A lane may be one meeting ahead of another, so whatever a meeting hands over exists twice.
struct Warp {
  Warp();

  Lane lanes[kLanes];
  Block* block;

  // In a turn, each ready lane runs until it stops for one of the reasons below.
  Fiber* turn[kLanes + 1];  // and last the scheduler
  Fiber** next_in_turn;
  LaneSet ready, shuffling, at_warp_barrier, at_block_barrier, sleeping, exited;

  int parity;
  uint64_t offers[2][kLanes];
  double a_tile[2][16][8], b_tile[2][8][8];
  LaneSet sources;  // of the shuffle
  char clocks[2];   // addresses for the sanitizer

  // The odd size spreads the tops of the stacks over the sets of the cache.
  static constexpr size_t kStackBytes = (64 << 10) + 11 * 64;
  alignas(64) char stacks[kLanes][kStackBytes];
};

struct Block {
  Scheduler* scheduler;
  std::vector<std::unique_ptr<Warp>> warps;
  int live_warps, waiting_warps;
  const char* barrier_file;
  int barrier_line;
  int parity;
  char clocks[2];
  const void* shared_type;
  std::vector<char> shared;
};

// Warps whose fibers have all come to an end, and can start again.
class WarpPool {
 public:
  std::unique_ptr<Warp> Take() {
    std::lock_guard lock(mutex_);
    if (idle_.empty()) return std::make_unique<Warp>();
    std::unique_ptr<Warp> warp = std::move(idle_.back());
    idle_.pop_back();
    return warp;
  }
  void Give(std::unique_ptr<Warp> warp) {
    std::lock_guard lock(mutex_);
    idle_.push_back(std::move(warp));
  }

 private:
  std::mutex mutex_;
  std::vector<std::unique_ptr<Warp>> idle_;
};

WarpPool& pool = *new WarpPool;

class Scheduler {
 public:
  Scheduler(const Grid& grid, const std::function<void()>& thread)
      : thread(thread), grid_(grid), random_state_(grid.seed) {
    IF_TSAN(fiber_.sanitizer_fiber = __tsan_get_current_fiber());
  }

  void Run() {
    std::vector<int> order(grid_.blocks);
    std::iota(order.begin(), order.end(), 0);
    for (int i = 1; i < grid_.blocks; ++i) std::swap(order[i], order[Random(i + 1)]);
    const bool stalls = std::erase(order, grid_.stalled_block);
    // Blocks that took over each other's memory would seem ordered to the sanitizer.
    if (grid_.cooperative || kSeeksRaces) {
      RunTogether(order);
    } else {
      for (const int block : order) RunTogether({block});
    }
    if (stalls) RunTogether({grid_.stalled_block});
  }

  // A fiber cannot throw, so it leaves its complaint here.
  const char* complaint = nullptr;
  bool flag_was_written = false;
  const std::function<void()>& thread;
  char start_clock, end_clock;

 private:
  size_t Random(size_t bound) {
    random_state_ = random_state_ * 6364136223846793005 + 1442695040888963407;
    return (random_state_ >> 32) * bound >> 32;
  }

  void RunTogether(const std::vector<int>& indices) {
    std::vector<std::unique_ptr<Block>> blocks;
    for (const int index : indices) blocks.push_back(Start(index));
    IF_TSAN(__tsan_release(&start_clock));
    while (!ready_.empty()) {
      std::swap(ready_[Random(ready_.size())], ready_.back());
      Warp& warp = *ready_.back();
      ready_.pop_back();
      Advance(warp);
      if (std::exchange(flag_was_written, false) || ready_.empty()) {
        ready_.insert(ready_.end(), asleep_.begin(), asleep_.end());
        asleep_.clear();
      }
    }
    IF_TSAN(__tsan_acquire(&end_clock));
    for (const auto& block : blocks) Retire(*block);
  }

  std::unique_ptr<Block> Start(unsigned index) {
    auto block = std::make_unique<Block>();
    block->scheduler = this;
    block->live_warps = grid_.threads / kLanes;
    block->shared.assign(std::max(kSharedBytes, grid_.large_shared_bytes), kPoison);
    for (unsigned thread_index = 0; thread_index < unsigned(grid_.threads);) {
      Warp& warp = *block->warps.emplace_back(pool.Take());
      warp.block = block.get();
      warp.ready = kAllLanes;
      warp.shuffling = warp.at_warp_barrier = warp.at_block_barrier = 0;
      warp.sleeping = warp.exited = warp.sources = warp.parity = 0;
      for (Lane& lane : warp.lanes) {
        static_cast<Coordinates&>(lane) = {
            {thread_index++}, {index}, {unsigned(grid_.threads)}, {unsigned(grid_.blocks)}};
        IF_TSAN(lane.fiber.sanitizer_fiber = __tsan_create_fiber(0));
      }
      ready_.push_back(&warp);
    }
    return block;
  }

  void Retire(Block& block) {
    for (auto& warp : block.warps) {
      IF_TSAN(for (Lane& lane : warp->lanes) __tsan_destroy_fiber(lane.fiber.sanitizer_fiber));
      pool.Give(std::move(warp));
    }
  }

  // Runs a warp for a random number of turns, or until it must wait for others.
  void Advance(Warp& warp) {
    do {
      TakeTurn(warp);
      if (warp.sleeping) return PutToSleep(warp);
      idle_polls_ = 0;
      // Since sm_70, threads that have exited take no part in any kind of meeting.
      const LaneSet live = ~warp.exited;
      if (warp.at_block_barrier == live) return Arrive(warp);
      Require(warp.shuffling == live || warp.at_warp_barrier == live,
              "the lanes of a warp wait at different kinds of barrier or shuffle");
      Require(!(warp.sources & warp.exited), "a shuffle reads a lane that has exited");
      warp.shuffling = warp.at_warp_barrier = warp.sources = 0;
      warp.parity ^= 1;
      warp.ready = live;
    } while (Random(8) != 0);
    ready_.push_back(&warp);
  }

  void TakeTurn(Warp& warp) {
    const unsigned first = Random(kLanes), step = 2 * Random(kLanes / 2) + 1;
    Fiber** end = warp.turn;
    for (unsigned i = 0; i < kLanes; ++i) {
      const unsigned lane = (first + i * step) % kLanes;
      *end = &warp.lanes[lane].fiber;
      end += warp.ready >> lane & 1;
    }
    *end = &fiber_;
    warp.next_in_turn = warp.turn + 1;
    fiber_.SwitchTo(*warp.turn[0]);
    Require(!complaint, complaint);
  }

  void PutToSleep(Warp& warp) {
    Require(grid_.cooperative, "a thread polls, but the launch is not cooperative");
    Require(++idle_polls_ < int64_t{2} * kMostPolls * grid_.blocks,
            "deadlock: all threads that have not exited wait for each other");
    warp.ready = std::exchange(warp.sleeping, 0);
    asleep_.push_back(&warp);
  }

  // At the block's barrier, or at the end.
  void Arrive(Warp& warp) {
    Block& block = *warp.block;
    if (warp.exited == kAllLanes) {
      --block.live_warps;
    } else {
      ++block.waiting_warps;
    }
    if (block.waiting_warps < block.live_warps) return;
    block.waiting_warps = 0;
    block.barrier_file = nullptr;
    block.parity ^= 1;
    for (const auto& member : block.warps) {
      member->ready = std::exchange(member->at_block_barrier, 0);
      if (member->ready) ready_.push_back(member.get());
    }
  }

  Grid grid_;
  uint64_t random_state_;
  Fiber fiber_;
  std::vector<Warp*> ready_, asleep_;
  int64_t idle_polls_ = 0;
};

Lane& RunningLane() { return static_cast<Lane&>(*running); }

// Passes the turn on, and returns in a later one.
inline void Stop(Lane& lane, LaneSet& reason) {
  reason |= lane.bit;
  lane.fiber.SwitchTo(**lane.warp->next_in_turn++);
  running = &lane;
}

// A stop that orders the memory accesses of those who share `clock`.
inline void Meet(Lane& lane, LaneSet& reason, [[maybe_unused]] char* clock) {
  IF_TSAN(__tsan_release(clock));
  Stop(lane, reason);
  IF_TSAN(__tsan_acquire(clock));
}

// A warp may move to another thread between grids, so the address of `running` must not be kept.
[[gnu::noipa]] void RunOneThread(Lane& lane) {
  running = &lane;
  Scheduler& scheduler = *lane.warp->block->scheduler;
  IF_TSAN(__tsan_acquire(&scheduler.start_clock));
  scheduler.thread();
  IF_TSAN(__tsan_release(&scheduler.end_clock));
  lane.warp->exited |= lane.bit;
  lane.fiber.SwitchTo(**lane.warp->next_in_turn++);
}

Warp::Warp() {
  for (int i = 0; i < kLanes; ++i) {
    lanes[i].warp = this;
    lanes[i].bit = LaneSet{1} << i;
    const auto run_threads = [](void* lane) {
      while (true) RunOneThread(*static_cast<Lane*>(lane));
    };
    lanes[i].fiber.context.Prepare(stacks[i], kStackBytes, run_threads, &lanes[i]);
  }
}

}  // namespace

void RunGrid(const Grid& grid, const std::function<void()>& thread) {
  Require(grid.threads > 0 && grid.threads % kLanes == 0, "a block must consist of whole warps");
  Scheduler(grid, thread).Run();
}

void SyncBlock(const char* file, int line) {
  Lane& lane = RunningLane();
  Block& block = *lane.warp->block;
  if (block.barrier_file && (block.barrier_file != file || block.barrier_line != line)) {
    block.scheduler->complaint = "the threads of a block wait at different __syncthreads";
  }
  block.barrier_file = file;
  block.barrier_line = line;
  Meet(lane, lane.warp->at_block_barrier, block.clocks + block.parity);
}

void SyncWarp() {
  Lane& lane = RunningLane();
  Meet(lane, lane.warp->at_warp_barrier, lane.warp->clocks + lane.warp->parity);
}

uint64_t Shuffle(unsigned mask, uint64_t bits, int source_lane) {
  Lane& lane = RunningLane();
  Warp& warp = *lane.warp;
  if (mask != kAllLanes) warp.block->scheduler->complaint = "only whole warps can shuffle here";
  const unsigned source = unsigned(source_lane) % kLanes;
  uint64_t* offers = warp.offers[warp.parity];
  offers[lane.thread_index.x % kLanes] = bits;
  warp.sources |= LaneSet{1} << source;
  Stop(lane, warp.shuffling);
  return offers[source];
}

void MultiplyTiles(double* c, const double* a, const double* b) {
  Lane& lane = RunningLane();
  Warp& warp = *lane.warp;
  auto& a_tile = warp.a_tile[warp.parity];
  auto& b_tile = warp.b_tile[warp.parity];
  const int g = lane.thread_index.x % kLanes / 4, t = lane.thread_index.x % 4;
  for (int i = 0; i < 4; ++i) a_tile[g + 8 * (i % 2)][t + 4 * (i / 2)] = a[i];
  for (int i = 0; i < 2; ++i) b_tile[t + 4 * i][g] = b[i];
  warp.sources = kAllLanes;
  Stop(lane, warp.shuffling);
  for (int i = 0; i < 4; ++i) {
    double sum = c[i];
    for (int k = 0; k < 8; ++k) sum += a_tile[g + 8 * (i / 2)][k] * b_tile[k][2 * t + i % 2];
    c[i] = sum;
  }
}

void Sleep() { Stop(RunningLane(), RunningLane().warp->sleeping); }

void WakeSleepers() { RunningLane().warp->block->scheduler->flag_was_written = true; }

void* SharedMemory(const void* type, size_t bytes) {
  Block& block = *RunningLane().warp->block;
  if (block.shared_type && block.shared_type != type) {
    block.scheduler->complaint = "a kernel can have only one type of shared memory here";
  }
  if (bytes > block.shared.size()) {
    block.scheduler->complaint = "the launch has too little shared memory";
    block.shared.resize(bytes);
  }
  block.shared_type = type;
  return block.shared.data();
}

}  // namespace imitation
