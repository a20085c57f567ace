// The provider of kernels/provider.h on GPUs: cuBLAS, cuSOLVER and a few small kernels of our own.
//
// The handles keep their default math mode, in which float32 is never rounded to TF32.
#pragma once

#include "cuda/queue.h"
#include "kernels/provider.h"
#include "kernels/short_sums.h"

namespace jaxmg::cuda {

class Libraries : public Queue {
 public:
  using Queue::Queue;

  // A product should have tiles for most of an H100's 132 multiprocessors. Unmeasured.
  static constexpr StaircaseBlocking kStaircase = {
      .fewest_columns = 512, .tolerated_drop = 1024, .run_drop = 4096, .run_columns = 1024};
  // cuBLAS promises no order of a sum, so Gemm gives it none that is longer than this.
  template <typename T>
  static constexpr int64_t kLongestSum = sizeof(Real<T>) == 4 ? 1024 : 4096;
  template <typename T>
  static int64_t GramChunk(int64_t rows, Matrix<T>) {
    return CeilDiv(rows, 16);
  }
  // A larger result fills the GPU by itself, and so many parts of it would take time to add up.
  static constexpr int64_t kLargestInParts = 1 << 18;
  static constexpr int64_t kEntriesInCache = 1 << 22;

  // A narrow result, as in the QR of a narrow matrix, has room for many short sums.
  template <typename T>
  static int64_t ProductChunk(int64_t terms, Matrix<T> c) {
    constexpr int64_t kNarrow = 128, kShort = 128;
    if (std::max(c.rows, c.cols) > kNarrow) return terms;
    return std::max(kShort, CeilDiv(terms, MostParts(c)));
  }

  template <typename T>
  void Gemm(Real<T> alpha, Op op_a, Matrix<T> a, Op op_b, Matrix<T> b, Real<T> beta, Matrix<T> c) {
    if (c.Empty() || (beta == 1 && a.Empty())) return;
    if (const Product<T> product = {op_a, a, op_b, b}; product.Terms() > kLongestSum<T>) {
      return GemmInShortSums(*this, kLongestSum<T>, alpha, product, beta, c);
    }
    alignas(16) const T scalars[] = {alpha, beta};  // as NVIDIA's complex types are
    Cuda().For<T>().gemm(Blas(), Of(op_a), Of(op_b), Narrow(c.rows), Narrow(c.cols),
                         Narrow(op_a == Op::kNone ? a.cols : a.rows), scalars, a.data,
                         Narrow(a.stride), b.data, Narrow(b.stride), scalars + 1, c.data,
                         Narrow(c.stride));
  }

  // Products whose matrices lie so many entries apart.
  struct Batch {
    int64_t count, a_step, b_step, c_step;
  };

  // C <- alpha op(A) op(B), for each of a batch that starts with these.
  template <typename T>
  void GemmBatch(Batch batch, Real<T> alpha, Product<T> first, Matrix<T> c) {
    if (c.Empty()) return;
    const auto [op_a, a, op_b, b] = first;
    alignas(16) const T scalars[] = {alpha, 0};
    Cuda().For<T>().gemm_batch(Blas(), Of(op_a), Of(op_b), Narrow(c.rows), Narrow(c.cols),
                               Narrow(first.Terms()), scalars, a.data, Narrow(a.stride),
                               batch.a_step, b.data, Narrow(b.stride), batch.b_step, scalars + 1,
                               c.data, Narrow(c.stride), batch.c_step, Narrow(batch.count));
  }

  // For GemmInShortSums: the partial sums as a batch, or as a few. It declines a large C, whose
  // products fill the GPU one by one.
  template <typename T>
  bool TryTreeOfSums(int64_t longest, Real<T> alpha, Product<T> product, Real<T> beta,
                     Matrix<T> c) {
    if (c.Empty() || product.Terms() <= longest) return false;
    longest = std::min(longest, kLongestSum<T>);
    const int64_t terms = product.Terms(), count = CeilDiv(terms, longest), full = terms / longest;
    if (count > MostParts(c)) {
      if (MostParts(c) < kLongestRun) return false;
      const int64_t group = MostParts(c) * longest;
      for (int64_t begin = 0; begin < terms; begin += group) {
        const Product<T> part = product.Part(begin, std::min(begin + group, terms));
        GemmInShortSums<T>(*this, longest, alpha, part, begin == 0 ? beta : 1, c);
      }
      return true;
    }

    const Matrix<T> parts = {ReusedScratch<T>(count * c.rows * c.cols), c.rows, count * c.cols,
                             c.rows};
    const Product<T> first = product.Part(0, longest), rest = product.Part(longest, terms);
    const Batch batch = {full, rest.a.data - first.a.data, rest.b.data - first.b.data,
                         c.rows * c.cols};
    GemmBatch(batch, alpha, first, parts.Cols(0, c.cols));
    if (full < count) {
      const auto [op_a, a, op_b, b] = product.Part(full * longest, terms);
      Gemm(alpha, op_a, a, op_b, b, 0, parts.ColsFrom(full * c.cols));
    }
    OverEntries(c, SumParts<T>{c, parts.data, Narrow(Fold(parts, count)), beta != 0});
    return true;
  }

  template <typename T>
  void Trsm(Side side, Triangle triangle, Matrix<T> a, Matrix<T> b) {
    if (b.Empty()) return;
    if ((side == Side::kLeft ? b.cols : b.rows) >= kManyVectors) {
      return TrsmByHalves(side, triangle, a, b);
    }
    alignas(16) const T one = 1;
    Cuda().For<T>().trsm(Blas(), side == Side::kLeft ? SideMode::kLeft : SideMode::kRight,
                         triangle.lower ? FillMode::kLower : FillMode::kUpper, Of(triangle.op),
                         triangle.unit_diagonal ? DiagonalType::kUnit : DiagonalType::kNonUnit,
                         Narrow(b.rows), Narrow(b.cols), &one, a.data, Narrow(a.stride), b.data,
                         Narrow(b.stride));
  }

  template <typename T>
  void Potrf(Matrix<T> a, int32_t* info) {
    const SolverHandle handle = Solver();
    const int order = Narrow(a.rows), stride = Narrow(a.stride);
    int entries = 0;
    Cuda().For<T>().potrf_workspace(handle, FillMode::kLower, order, a.data, stride, &entries);
    Cuda().For<T>().potrf(handle, FillMode::kLower, order, a.data, stride, Workspace<T>(entries),
                          entries, info);
    // Overflow in an indefinite matrix can leave a NaN pivot, of which NVIDIA says nothing.
    Launch(1, FindBadPivot<T>{a, info});
  }

  template <typename T>
  void Getrf(Matrix<T> a, int32_t* swaps, int32_t* info) {
    const SolverHandle handle = Solver();
    const int rows = Narrow(a.rows), cols = Narrow(a.cols), stride = Narrow(a.stride);
    int entries = 0;
    Cuda().For<T>().getrf_workspace(handle, rows, cols, a.data, stride, &entries);
    Cuda().For<T>().getrf(handle, rows, cols, a.data, stride, Workspace<T>(entries), swaps, info);
    // NVIDIA promises the position of a zero pivot, but not that of the first.
    Launch(1, FindZeroPivot<T>{a, info});
  }

  template <typename T>
  void Copy(Matrix<T> from, Matrix<T> to) {
    GatherRows(from, nullptr, to);
  }

  template <typename T>
  void CopyThree(std::array<Matrix<T>, 3> from, std::array<Matrix<T>, 3> to) {
    OverEntries(to[0], cuda::CopyThree<T>{{from[0], from[1], from[2]}, {to[0], to[1], to[2]}});
  }

  template <typename T>
  void GatherRows(Matrix<T> from, const int32_t* picks, Matrix<T> to) {
    OverEntries(to, cuda::GatherRows<T>{from, to, picks});
  }

  template <typename T>
  void CopyStaircase(Matrix<T> from, const int32_t* tops, int64_t first_row, Matrix<T> to) {
    OverEntries(to, cuda::CopyStaircase<T>{from, to, tops, first_row});
  }

  template <typename T>
  void MoveUpper(Matrix<T> from, int64_t diagonal, Matrix<T> to) {
    OverEntries(to, cuda::MoveUpper<T>{from, to, diagonal});
  }

  template <typename T>
  void ScaleColumns(Matrix<T> a, const T* factors) {
    OverEntries(a, cuda::ScaleColumns<T>{a, factors});
  }

 private:
  // With many vectors, cuBLAS spends most of a solve in its kernels for the smallest triangles.
  static constexpr int64_t kManyVectors = 8192;

  // Finds one half of the unknowns, takes their part out of B by a product, and finds the other.
  template <typename T>
  void TrsmByHalves(Side side, Triangle triangle, Matrix<T> a, Matrix<T> b) {
    const bool on_left = side == Side::kLeft;
    if (a.rows <= kBand) {
      return Launch(CeilDiv(on_left ? b.cols : b.rows, SolveTriangle<T>::kThreads),
                    SolveTriangle<T>{a, b, on_left, triangle.lower, triangle.op == Op::kAdjoint,
                                     triangle.unit_diagonal});
    }
    const int64_t half = CeilDiv(a.rows, 2 * kBand) * kBand;
    const Matrix<T> between =
        triangle.lower ? a.RowsFrom(half).Cols(0, half) : a.Rows(0, half).ColsFrom(half);
    std::array corners = {a.Rows(0, half).Cols(0, half), a.RowsFrom(half).ColsFrom(half)};
    std::array unknowns = {on_left ? b.Rows(0, half) : b.Cols(0, half),
                           on_left ? b.RowsFrom(half) : b.ColsFrom(half)};
    if (const bool acts_as_lower = triangle.lower == (triangle.op == Op::kNone);
        acts_as_lower != on_left) {
      std::swap(corners[0], corners[1]);
      std::swap(unknowns[0], unknowns[1]);
    }

    TrsmByHalves(side, triangle, corners[0], unknowns[0]);
    if (on_left) {
      Gemm(-1, triangle.op, between, Op::kNone, unknowns[0], 1, unknowns[1]);
    } else {
      Gemm(-1, Op::kNone, unknowns[0], triangle.op, between, 1, unknowns[1]);
    }
    TrsmByHalves(side, triangle, corners[1], unknowns[1]);
  }

  // In entries. estimate_memory allows for them.
  static constexpr int64_t kMostPartialSums = 1 << 24;

  // The most parts that one thread adds up.
  static constexpr int64_t kLongestRun = 64;

  // In one batch.
  template <typename T>
  static int64_t MostParts(Matrix<T> c) {
    constexpr int64_t kLargestBatch = 1 << 15;
    return std::min(kMostPartialSums / std::max<int64_t>(c.rows * c.cols, 1), kLargestBatch);
  }

  // Adds the later of `count` parts, which lie side by side, to the first few. Returns how few.
  template <typename T>
  int64_t Fold(Matrix<T> parts, int64_t count) {
    const int64_t width = parts.cols / count;
    const auto add = [&](int64_t targets, int64_t first, int64_t runs) {
      const Matrix<T> sums = parts.Cols(0, targets * width);
      OverEntries(sums, SumParts<T>{sums, parts.Column(first * width), Narrow(runs), true});
    };
    while (count > kLongestRun) {
      const int64_t kept = CeilDiv(count, kLongestRun), rest = count % kept;
      add(kept, kept, count / kept - 1);
      if (rest > 0) add(rest, count - rest, 1);
      count = kept;
    }
    return count;
  }

  // XLA frees no scratch before the handler returns, so its batches of sums share theirs.
  template <typename T>
  T* ReusedScratch(int64_t entries) {
    const int64_t bytes = entries * sizeof(T);
    if (bytes > reused_.rows) reused_ = Scratch<std::byte>(bytes, 1);
    return reinterpret_cast<T*>(reused_.data);
  }

  static Operation Of(Op op) { return op == Op::kNone ? Operation::kNone : Operation::kAdjoint; }

  template <typename T>
  T* Workspace(int entries) {
    Require(entries >= 0,
            "cuSOLVER's workspace for a panel exceeds 2^31 entries; use a smaller T_A");
    return Scratch<T>(entries, 1).data;
  }

  template <template <typename> class Kernel, typename T>
  void OverEntries(Matrix<T> a, Kernel<T> kernel) {
    Launch(Resident<Kernel, T>(CeilDiv(a.rows, kernel.kThreads) * a.cols), kernel);
  }

  Matrix<std::byte> reused_{};
};

}  // namespace jaxmg::cuda
