// Products of small tiles on float64 tensor cores. The lanes of a warp share each tile.
#pragma once

#include "cuda/device/threads.cuh"

namespace jaxmg::cuda {

inline constexpr int kTileRows = 16, kTileCols = 8;

// Real and imaginary parts are kept in separate planes, as the instruction wants them.
template <typename T>
inline constexpr int kPlanes = sizeof(T) / sizeof(double);

template <typename T>
__device__ auto& InPlane(T& x, int plane) {
  if constexpr (kPlanes<T> == 2) {
    return plane == 0 ? x.re : x.im;
  } else {
    return x;
  }
}

// Below, these are r and c.
__device__ inline int TileRow() { return Lane() / 4; }
__device__ inline int TileCol() { return Lane() % 4 * 2; }

// Of a matrix of 16 x 8, a lane has the entries (r, c), (r, c + 1), (r + 8, c) and (r + 8, c + 1).
template <typename T>
struct Tile {
  double planes[kPlanes<T>][4];
};

// Of a matrix of 8 x 8, a lane has the entries (c, r) and (c + 1, r).
template <typename T>
struct RightFactor {
  double planes[kPlanes<T>][2];
};

// C <- C + A B, or C + A conj(B).
//
// The instruction expects A in another layout than C. But that is only another order of the terms
// of each sum, if B has it too. So a result can be a factor without any exchange between lanes.
template <typename T>
__device__ __forceinline__ void AddProduct(Tile<T>& c, const Tile<T>& a, const RightFactor<T>& b,
                                           bool conjugates_b = false) {
#pragma unroll
  for (int p = 0; p < kPlanes<T>; ++p) {
    const double (&of_a)[4] = a.planes[p];
#pragma unroll
    for (int q = 0; q < kPlanes<T>; ++q) {
      const double sign = q == 1 && (p == 1) != conjugates_b ? -1 : 1;
      MultiplyOnTensorCores(c.planes[p ^ q], {of_a[0], of_a[2], of_a[1], of_a[3]},
                            {sign * b.planes[q][0], sign * b.planes[q][1]});
    }
  }
}

}  // namespace jaxmg::cuda
