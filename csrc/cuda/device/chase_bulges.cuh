// Bulge chasing as one persistent kernel; chase_bulges in Python describes the storage.
//
// A block takes a sweep down the band, two steps behind the block with the sweep before it. The
// band stays in the second-level cache, and the time is that of 2 N dependent steps. So a step is
// spread over four warps: a lane holds one row of eight columns of the window [D; E].
#pragma once

#include "cuda/device/reflector.cuh"
#include "cuda/device/threads.cuh"

namespace jaxmg::cuda {
namespace chase {

inline constexpr int kWarps = ChaseBulges<float>::kThreads / kWarp;
inline constexpr int kColumns = kBand / kWarps;
inline constexpr int kFinished = 1 << 30;

template <typename T>
struct Memory {
  T lower[kBand][kBand + 1];  // of D, to be mirrored
  T d_times_v[kWarps][kBand], e_times_v[kWarps][kBand], first_column[kBand];
  T v[kWarps][kBand], w[kWarps][kBand];  // a copy for each warp spares a barrier
  bool gave_up;
};

// A reflector of which each lane has one entry.
template <typename T>
struct Spread {
  T v, tau;
  RealOf<T> beta;

  // This lane's entry of the vector that the reflector has cleared.
  __device__ T Cleared() const { return Lane() == 0 ? FromReal<T>(beta) : T{}; }
};

template <typename T>
__device__ Spread<T> ReflectorOf(T x) {
  const RealOf<T> rest = WarpSum(Lane() == 0 ? 0 : SquaredModulus(x));
  const Reflector<T> h = MakeReflector(Shuffle(x, 0), rest);
  return {Lane() == 0 ? FromReal<T>(1) : h.scale * x, h.tau, h.beta};
}

// Sums each of the terms over the warp. Lane l gets sum l / kWarps. Halving the terms with each
// exchange takes 9 shuffles, where separate sums would take 40.
template <typename T>
__device__ __forceinline__ T SumColumns(T (&terms)[kColumns]) {
#pragma unroll
  for (int half = kColumns / 2; half > 0; half /= 2) {
    const int distance = half * kWarps;
    const bool keeps_upper = Lane() & distance;
#pragma unroll
    for (int c = 0; c < half; ++c) {
      const T low = terms[c], high = terms[c + half];
      terms[c] = (keeps_upper ? high : low) + Shuffle(keeps_upper ? low : high, Lane() ^ distance);
    }
  }
#pragma unroll
  for (int distance = kWarps / 2; distance > 0; distance /= 2) {
    terms[0] = terms[0] + Shuffle(terms[0], Lane() ^ distance);
  }
  return terms[0];
}

// Applies H to a window of 2 b x b entries, and returns the next reflector.
template <typename T>
__device__ __forceinline__ Spread<T> Step(Matrix<T> window, Spread<T> h) {
  Memory<T>& shared = Shared<Memory<T>>();
  const int i = Lane(), first = Warp() * kColumns;
  const T *v = shared.v[Warp()] + first, *w = shared.w[Warp()] + first;
  T d[kColumns], e[kColumns];
#pragma unroll
  for (int c = 0; c < kColumns; ++c) {
    d[c] = i >= first + c ? window(i, first + c) : T{};
    e[c] = window(kBand + i, first + c);
  }
#pragma unroll
  for (int c = 0; c < kColumns; ++c) shared.lower[first + c][i] = d[c];
  shared.v[Warp()][i] = h.v;
  __syncthreads();

  T y{}, z{};
#pragma unroll
  for (int c = 0; c < kColumns; ++c) {
    if (i < first + c) d[c] = Conjugate(shared.lower[i][first + c]);
    if (i == first + c) d[c] = FromReal<T>(RealPart(d[c]));
    y = MultiplyAdd(d[c], v[c], y);
    z = MultiplyAdd(e[c], v[c], z);
  }
  shared.d_times_v[Warp()][i] = y;
  shared.e_times_v[Warp()][i] = z;
  if (Warp() == 0) shared.first_column[i] = e[0];
  __syncthreads();

  // y = tau D v and z = tau E v
  y = z = T{};
#pragma unroll
  for (int warp = 0; warp < kWarps; ++warp) {
    y = y + shared.d_times_v[warp][i];
    z = z + shared.e_times_v[warp][i];
  }
  y = h.tau * y;
  z = h.tau * z;

  // D <- H^H D H = D - v w^H - w v^H, where w = y - conj(tau) (v^H y) v / 2.
  const T half_overlap = Conjugate(h.tau) * WarpSum(Conjugate(h.v) * y) * RealOf<T>(0.5);
  const T own_w = y - half_overlap * h.v;
  const Spread<T> next = ReflectorOf(shared.first_column[i] - z);
  shared.w[Warp()][i] = own_w;
  __syncwarp();
#pragma unroll
  for (int c = 0; c < kColumns; ++c) {
    const T entry = MultiplyAdd(-h.v, Conjugate(w[c]), MultiplyAdd(-own_w, Conjugate(v[c]), d[c]));
    if (i >= first + c) window(i, first + c) = entry;
  }

  // E <- G^H (E - z v^H), where G = I - g u u^H clears the first column.
  T terms[kColumns];
#pragma unroll
  for (int c = 0; c < kColumns; ++c) {
    e[c] = MultiplyAdd(-z, Conjugate(v[c]), e[c]);
    terms[c] = Conjugate(next.v) * e[c];
  }
  const T weights = Conjugate(next.tau) * SumColumns(terms);
#pragma unroll
  for (int c = 0; c < kColumns; ++c) {
    const T entry = MultiplyAdd(-next.v, Shuffle(weights, c * kWarps), e[c]);
    window(kBand + i, first + c) = first + c == 0 ? next.Cleared() : entry;
  }
  return next;
}

}  // namespace chase

template <typename T>
__device__ __forceinline__ void Run(const ChaseBulges<T>& kernel) {
  using namespace chase;
  const Matrix<T> band = kernel.band;
  bool& gave_up = Shared<Memory<T>>().gave_up;
  if (threadIdx.x == 0) gave_up = false;
  __syncthreads();

  for (int sweep = blockIdx.x; sweep + 1 < kernel.size; sweep += gridDim.x) {
    const int64_t first_block = kernel.first_block[sweep / kBand];
    Spread<T> h{};
    for (int step = 0, column = sweep + 1; column < kernel.size; ++step, column += kBand) {
      // The first sweep follows none: it waits for a count of zero.
      AwaitCount(kernel.steps_done + (sweep > 0 ? sweep - 1 : 0), sweep > 0 ? step + 2 : 0,
                 gave_up);
      if (step == 0) h = ReflectorOf(band(1 + Lane(), sweep));
      if (gave_up) h.tau = NotANumber<T>();

      // Band storage read with one entry fewer to a column is dense storage.
      const Spread<T> next = Step<T>({band.Column(column), 2 * kBand, kBand, band.stride - 1}, h);
      if (Warp() == 0 && step == 0) band(1 + Lane(), sweep) = h.Cleared();
      if (Warp() == 1 && first_block >= 0) {
        const int64_t slot = (first_block + step) * kBand + sweep % kBand;
        kernel.reflectors(Lane(), slot) = Lane() == 0 ? h.tau : h.v;
      }
      h = next;

      __syncthreads();
      const bool is_last = column + kBand >= kernel.size;
      if (threadIdx.x == 0) StoreRelease(kernel.steps_done + sweep, is_last ? kFinished : step + 1);
    }
  }
}

}  // namespace jaxmg::cuda
