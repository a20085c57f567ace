// The CUDA forms of factor_panel and factor_wide_panel.
#pragma once

#include "cuda/provider.h"
#include "kernels/householder.h"

namespace jaxmg::cuda {

// For at most kBand columns: those within `bounds`, or all of A if that is null.
template <typename T>
void FactorNarrowPanel(Queue& queue, Matrix<T> a, const Bounds* bounds, Matrix<T> t) {
  const int64_t wanted = std::max<int64_t>(CeilDiv(a.rows, FactorPanel<T>::kThreads), 1);
  const int64_t blocks = queue.Resident<FactorPanel, T>(wanted);
  T* sums = queue.Scratch<T>(kBand, 2 * (blocks + 1)).data;
  queue.LaunchTogether(blocks, FactorPanel<T>{a, bounds, t, sums, queue.ZeroedCounters(1)});
}

// Recursive QR (Elmroth and Gustavson, IBM J. Res. Dev. 44, 2000), down to narrow panels.
//
// R waits in scratch memory, so that the products can read V in place, with its zeros and ones.
template <typename T>
class WidePanel {
 public:
  // A is not empty, and T arrives zeroed.
  WidePanel(Libraries& libraries, Matrix<T> a, Matrix<T> t)
      : libraries_(libraries),
        a_(a),
        t_(t),
        count_(std::min(a.rows, a.cols)),
        r_(libraries.Scratch<T>(count_, count_)),
        work_{libraries.Scratch<T>(count_, a.cols), libraries.Scratch<T>(count_, a.cols)} {}

  // A = (I - V T V^H) R. R and V replace A.
  void Factor() {
    FactorColumns(0, count_);
    Reflect(0, count_, a_.ColsFrom(count_));
    libraries_.MoveUpper(r_, 0, a_.Rows(0, count_).Cols(0, count_));
  }

 private:
  void FactorColumns(int64_t begin, int64_t end) {
    if (end - begin <= kBand) {
      FactorNarrowPanel(libraries_, Reflectors(begin, end), nullptr, Corner(begin, end));
      const auto upper = [&](Matrix<T> whole) { return whole.Rows(0, end).Cols(begin, end); };
      return libraries_.MoveUpper(upper(a_), begin, upper(r_));
    }
    const int64_t middle = begin + CeilDiv(end - begin, 2 * kBand) * kBand;
    FactorColumns(begin, middle);
    Reflect(begin, middle, a_.RowsFrom(begin).Cols(middle, end));
    FactorColumns(middle, end);

    // T12 = -T11 (V1^H V2) T22
    const auto [overlap, half] = Work(middle - begin, end - middle);
    ProjectInShortSums(libraries_, a_.RowsFrom(middle).Cols(begin, middle), Reflectors(middle, end),
                       overlap);
    libraries_.Gemm(1, Op::kNone, Corner(begin, middle), Op::kNone, overlap, 0, half);
    libraries_.Gemm(-1, Op::kNone, half, Op::kNone, Corner(middle, end), 0,
                    t_.Rows(begin, middle).Cols(middle, end));
  }

  // X <- (I - V T^H V^H) X for the reflectors begin:end.
  void Reflect(int64_t begin, int64_t end, Matrix<T> x) {
    if (x.Empty()) return;
    const auto [overlap, weights] = Work(end - begin, x.cols);
    ProjectInShortSums(libraries_, Reflectors(begin, end), x, overlap);
    libraries_.Gemm(1, Op::kAdjoint, Corner(begin, end), Op::kNone, overlap, 0, weights);
    libraries_.Gemm(-1, Op::kNone, Reflectors(begin, end), Op::kNone, weights, 1, x);
  }

  Matrix<T> Reflectors(int64_t begin, int64_t end) const {
    return a_.RowsFrom(begin).Cols(begin, end);
  }
  Matrix<T> Corner(int64_t begin, int64_t end) const {
    return t_.Rows(begin, end).Cols(begin, end);
  }
  std::array<Matrix<T>, 2> Work(int64_t rows, int64_t cols) const {
    return {work_[0].Rows(0, rows).Cols(0, cols), work_[1].Rows(0, rows).Cols(0, cols)};
  }

  Libraries& libraries_;
  const Matrix<T> a_, t_;
  const int64_t count_;  // of reflectors
  const Matrix<T> r_, work_[2];
};

}  // namespace jaxmg::cuda
