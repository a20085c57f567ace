// The QR factorisation of a panel, from that of narrower ones.
#pragma once

#include "kernels/householder.h"

namespace jaxmg {

struct PanelBlocking {
  int64_t narrow;                // the most columns that are not halved
  bool starts_with_one = false;  // whether the first column of a wider panel goes ahead alone
};

// Recursive QR (Elmroth and Gustavson, IBM J. Res. Dev. 44, 2000), down to narrow panels.
//
// R waits in scratch memory, so that the products can read V in place, with its zeros and ones.
template <Provider P, typename T>
class WidePanel {
 public:
  // A is not empty, and T arrives zeroed.
  WidePanel(P& p, Matrix<T> a, Matrix<T> t)
      : p_(p),
        a_(a),
        t_(t),
        count_(std::min(a.rows, a.cols)),
        r_(p.template Scratch<T>(count_, count_)),
        work_{p.template Scratch<T>(count_, a.cols), p.template Scratch<T>(count_, a.cols)} {}

  // A = (I - V T V^H) R. R and V replace A. `factor_narrow(a, t)` does the same for a narrow
  // panel.
  void Factor(PanelBlocking blocking, const auto& factor_narrow) {
    FactorColumns(0, count_, blocking, factor_narrow);
    Reflect(0, count_, a_.ColsFrom(count_));
    p_.MoveUpper(r_, 0, a_.Rows(0, count_).Cols(0, count_));
  }

 private:
  void FactorColumns(int64_t begin, int64_t end, PanelBlocking blocking,
                     const auto& factor_narrow) {
    const auto [narrow, starts_with_one] = blocking;
    if (end - begin <= narrow) {
      factor_narrow(Reflectors(begin, end), Corner(begin, end));
      const auto upper = [&](Matrix<T> whole) { return whole.Rows(0, end).Cols(begin, end); };
      return p_.MoveUpper(upper(a_), begin, upper(r_));
    }
    const int64_t middle =
        begin + (starts_with_one ? 1 : CeilDiv(end - begin, 2 * narrow) * narrow);
    FactorColumns(begin, middle, {narrow}, factor_narrow);
    Reflect(begin, middle, a_.RowsFrom(begin).Cols(middle, end));
    FactorColumns(middle, end, {narrow}, factor_narrow);

    // T12 = -T11 (V1^H V2) T22
    const auto [overlap, half] = Work(middle - begin, end - middle);
    ProjectInShortSums(p_, a_.RowsFrom(middle).Cols(begin, middle), Reflectors(middle, end),
                       overlap);
    p_.Gemm(1, Op::kNone, Corner(begin, middle), Op::kNone, overlap, 0, half);
    p_.Gemm(-1, Op::kNone, half, Op::kNone, Corner(middle, end), 0,
            t_.Rows(begin, middle).Cols(middle, end));
  }

  // X <- (I - V T^H V^H) X for the reflectors begin:end.
  void Reflect(int64_t begin, int64_t end, Matrix<T> x) {
    if (x.Empty()) return;
    const auto [overlap, weights] = Work(end - begin, x.cols);
    ProjectInShortSums(p_, Reflectors(begin, end), x, overlap);
    p_.Gemm(1, Op::kAdjoint, Corner(begin, end), Op::kNone, overlap, 0, weights);
    p_.Gemm(-1, Op::kNone, Reflectors(begin, end), Op::kNone, weights, 1, x);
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

  P& p_;
  const Matrix<T> a_, t_;
  const int64_t count_;  // of reflectors
  const Matrix<T> r_, work_[2];
};

}  // namespace jaxmg
