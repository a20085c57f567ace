// The CUDA forms of factor_panel and factor_wide_panel.
#pragma once

#include "cuda/provider.h"
#include "kernels/wide_panel.h"

namespace jaxmg::cuda {

// For at most kBand columns: those within `bounds`, or all of A if that is null.
template <typename T>
void FactorNarrowPanel(Queue& queue, Matrix<T> a, const Bounds* bounds, Matrix<T> t) {
  const int64_t wanted = std::max<int64_t>(CeilDiv(a.rows, FactorPanel<T>::kThreads), 1);
  const int64_t blocks = queue.Resident<FactorPanel, T>(wanted);
  T* sums = queue.Scratch<T>(kBand, 2 * (blocks + 1)).data;
  queue.LaunchTogether(blocks, FactorPanel<T>{a, bounds, t, sums, queue.ZeroedCounters(1)});
}

// A is not empty, and T arrives zeroed.
template <typename T>
void FactorWidePanel(Libraries& libraries, Matrix<T> a, Matrix<T> t) {
  WidePanel<Libraries, T>(libraries, a, t).Factor({kBand}, [&](Matrix<T> narrow, Matrix<T> its_t) {
    FactorNarrowPanel(libraries, narrow, nullptr, its_t);
  });
}

}  // namespace jaxmg::cuda
