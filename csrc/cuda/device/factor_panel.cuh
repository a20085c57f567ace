// Householder QR of a tall, narrow panel, which stays in the registers of the whole grid.
//
// A warp holds a chunk of 32 rows, a column to each lane. So the products x^H a_k of one column
// with all the others need no exchange within a warp, and one sum over the grid yields the norm of
// x, the update, and a column of V^H V for T. A panel too tall for the grid's registers goes
// through the second-level cache once a column.
#pragma once

#include "cuda/device/reflector.cuh"
#include "cuda/device/threads.cuh"

namespace jaxmg::cuda {
namespace panel {

inline constexpr int kWarps = FactorPanel<float>::kThreads / kWarp;

// A is multiplied by this, and R divided, so that the squares of small rows do not underflow.
// A column's norm may then be up to 2^26 in 32-bit types.
template <typename T>
inline constexpr RealOf<T> kGain = sizeof(RealOf<T>) == 4 ? 0x1p36 : 0x1p400;

// Memory is read and written a lane to a row, and turned in shared memory a few columns at a time.
template <typename T>
inline constexpr int kSlice = sizeof(T) == 16 ? 4 : 8;
template <typename T>
using Slice = T[kSlice<T>][kWarp + 1];

template <typename T>
struct Memory {
  Slice<T> slices[kWarps];
  T own_sums[kWarps][kBand], all_sums[kWarps][kBand];
  T compact[kBand][kBand + 1];  // tau on the diagonal, V^H V above it, and at last T^T below it
  bool gave_up;
};

template <typename T>
class Chunk {
 public:
  __device__ explicit Chunk(Slice<T>& slice) : slice_(slice) {}

  __device__ __forceinline__ void Load(Matrix<T> a, int64_t top, RealOf<T> gain) {
#pragma unroll 1
    for (int first = 0; first < kBand; first += kSlice<T>) {
      __syncwarp();
#pragma unroll
      for (int k = 0; k < kSlice<T>; ++k) {
        const bool inside = top + Lane() < a.rows && first + k < a.cols;
        slice_[k][Lane()] = inside ? a(top + Lane(), first + k) * gain : T{};
      }
      __syncwarp();
      if (const int k = Lane() - first; 0 <= k && k < kSlice<T>) {
#pragma unroll
        for (int i = 0; i < kWarp; ++i) entries_[i] = slice_[k][i];
      }
    }
  }

  __device__ __forceinline__ void Store(Matrix<T> a, int64_t top) const {
#pragma unroll 1
    for (int first = 0; first < a.cols; first += kSlice<T>) {
      __syncwarp();
      if (const int k = Lane() - first; 0 <= k && k < kSlice<T>) {
#pragma unroll
        for (int i = 0; i < kWarp; ++i) slice_[k][i] = entries_[i];
      }
      __syncwarp();
#pragma unroll
      for (int k = 0; k < kSlice<T>; ++k) {
        if (top + Lane() < a.rows && first + k < a.cols) {
          a(top + Lane(), first + k) = slice_[k][Lane()];
        }
      }
    }
  }

  // Shows all lanes x: column j below the diagonal, which is in row `diagonal` of the chunk or,
  // if that is negative, above it.
  __device__ __forceinline__ void Publish(int j, int diagonal) {
    __syncwarp();
    if (Lane() == j) {
#pragma unroll
      for (int i = 0; i < kWarp; ++i) slice_[0][i] = i > diagonal ? entries_[i] : T{};
    }
    __syncwarp();
  }

  // x^H a_k
  __device__ __forceinline__ T Product() const {
    T sums[4] = {};
#pragma unroll
    for (int i = 0; i < kWarp; ++i) {
      sums[i % 4] = MultiplyAdd(Conjugate(slice_[0][i]), entries_[i], sums[i % 4]);
    }
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
  }

  // Choosing among all rows keeps the entries in registers, which an index would not.
  __device__ __forceinline__ T Row(int wanted) const {
    T entry{};
#pragma unroll
    for (int i = 0; i < kWarp; ++i) entry = i == wanted ? entries_[i] : entry;
    return entry;
  }

  // a_k <- a_k - conj(tau) (v^H a_k) v for k > j. Column j becomes beta and v, and row j of R
  // is finished.
  __device__ __forceinline__ void Reflect(int j, int diagonal, Reflector<T> h, T overlap) {
    if (Lane() < j) return;
    const bool is_j = Lane() == j;
    const T weight = -(Conjugate(h.tau) * overlap), factor = is_j ? h.scale : weight * h.scale;
#pragma unroll
    for (int i = 0; i < kWarp; ++i) {
      if (i == diagonal) {
        entries_[i] = (is_j ? FromReal<T>(h.beta) : entries_[i] + weight) * (1 / kGain<T>);
      }
      if (i > diagonal) entries_[i] = MultiplyAdd(factor, slice_[0][i], is_j ? T{} : entries_[i]);
    }
  }

 private:
  Slice<T>& slice_;
  T entries_[kWarp] = {};
};

template <typename T>
__device__ T SumOverWarps(const T (&terms)[kWarps][kBand]) {
  T sum{};
#pragma unroll
  for (int warp = 0; warp < kWarps; ++warp) sum = sum + terms[warp][Lane()];
  return sum;
}

// Each lane's sum over all warps of the grid, in a fixed order. `sums` has a row for each block.
template <typename T>
__device__ T SumOverGrid(T term, T* sums, int blocks, int32_t* arrivals, int round) {
  Memory<T>& shared = Shared<Memory<T>>();
  shared.own_sums[Warp()][Lane()] = term;
  __syncthreads();
  if (Warp() == 0) {
    sums[blockIdx.x * kBand + Lane()] = SumOverWarps(shared.own_sums);
    __syncwarp();
    if (Lane() == 0) AddRelease(arrivals, 1);
  }
  AwaitCount(arrivals, (round + 1) * blocks, shared.gave_up);

  T sum = shared.gave_up ? NotANumber<T>() : T{};
#pragma unroll 4
  for (int block = Warp(); block < blocks; block += kWarps) {
    sum = sum + sums[block * kBand + Lane()];
  }
  shared.all_sums[Warp()][Lane()] = sum;
  __syncthreads();
  return SumOverWarps(shared.all_sums);
}

// T(i, j) = -tau_j sum of T(i, k) v_k^H v_j over i <= k < j. A lane makes a row.
template <typename T>
__device__ void WriteCompactFactor(T (&compact)[kBand][kBand + 1], int count, Matrix<T> t) {
  const int i = Lane();
  __syncwarp();
  for (int j = 0; j < t.cols; ++j) {
    if (i < j && j < count) {
      T sum{};
      for (int k = i; k < j; ++k) sum = MultiplyAdd(compact[k][i], compact[k][j], sum);
      compact[j][i] = -(compact[j][j] * sum);
    }
    if (i < t.rows) t(i, j) = i <= j && j < count ? compact[j][i] : T{};
  }
}

}  // namespace panel

template <typename T>
__device__ __forceinline__ void Run(const FactorPanel<T>& kernel) {
  using namespace panel;
  Matrix<T> a = kernel.bounds ? kernel.a.Window(*kernel.bounds) : kernel.a;
  a.cols = a.rows == 0 ? 0 : Clamp(a.cols, 0, kernel.t.cols);
  const int count = a.cols;
  const int blocks = count == 0 ? 1 : Clamp(CeilDiv(a.rows, kWarps * kWarp), 1, gridDim.x);
  if (int(blockIdx.x) >= blocks) return;

  Memory<T>& shared = Shared<Memory<T>>();
  if (threadIdx.x == 0) shared.gave_up = false;
  const int first_row = (blockIdx.x * kWarps + Warp()) * kWarp, stride = blocks * kWarps * kWarp;
  const bool stays_in_registers = a.rows <= stride, leads = first_row == 0;
  Chunk<T> chunk(shared.slices[Warp()]);
  Reflector<T> h{};
  T overlap{};  // v^H a_k

  // Pass j applies reflector j - 1 and makes reflector j.
  for (int j = 0; count > 0; ++j) {
    // Two sets of sums take turns, since a block may be one round ahead of another.
    T* sums = kernel.sums + j % 2 * (blocks + 1) * kBand;
    T* heads = sums + blocks * kBand;  // row j of the panel
    T product{};
    for (int64_t top = first_row; top < a.rows; top += stride) {
      const int diagonal = top == 0 ? j : -1;
      // Pass 0 stores nothing, so pass 1 reads A as it was given too.
      if (j == 0 || !stays_in_registers) chunk.Load(a, top, j <= 1 ? kGain<T> : 1);
      if (j > 0 && !stays_in_registers) chunk.Publish(j - 1, diagonal - 1);
      if (j > 0) chunk.Reflect(j - 1, diagonal - 1, h, overlap);
      if (j < count) {
        chunk.Publish(j, diagonal);
        product = product + chunk.Product();
        if (top == 0) heads[Lane()] = chunk.Row(j);
      }
      if (j == count || (j > 0 && !stays_in_registers)) chunk.Store(a, top);
    }
    if (j == count) break;

    product = SumOverGrid(product, sums, blocks, kernel.arrivals, j);
    const T head = heads[Lane()];
    h = MakeReflector(Shuffle(head, j), Shuffle(RealPart(product), j));
    overlap = MultiplyAdd(Conjugate(h.scale), product, head);
    if (leads && Lane() <= j) shared.compact[Lane()][j] = Lane() == j ? h.tau : Conjugate(overlap);
  }
  if (leads) WriteCompactFactor(shared.compact, count, kernel.t);
}

}  // namespace jaxmg::cuda
