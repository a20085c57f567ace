// The provider of kernels/provider.h on CPUs: SciPy's BLAS and LAPACK, and plain loops.
#pragma once

#include <cstring>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "cpu/blas_threads.h"
#include "cpu/level3.h"
#include "cpu/own_staircase.h"
#include "cpu/simd.h"
#include "ffi/buffers.h"
#include "kernels/products.h"

namespace jaxmg::cpu {

class Cpu {
 public:
  static constexpr char kName[] = "CPU";
  static constexpr StaircaseBlocking kStaircase = {
      .fewest_columns = 64, .tolerated_drop = 0, .run_drop = 256, .run_columns = 256};
  template <typename T>
  static constexpr int64_t kLongestSum = sizeof(Real<T>) == 4 ? 64 : INT32_MAX;
  static constexpr int64_t kLargestInParts = INT64_MAX;
  static constexpr int64_t kEntriesInCache = 1 << 16;

  template <typename T>
  static int64_t GramChunk(int64_t rows, Matrix<T> c) {
    return std::min(1 + static_cast<int64_t>(std::sqrt(rows)), ProductChunk(rows, c));
  }

  // A small result stays in the cache, where more partial sums cost little.
  template <typename T>
  static int64_t ProductChunk(int64_t /*terms*/, Matrix<T> c) {
    const int64_t entries = c.rows * c.cols;
    return entries <= 32 * 32 ? 64 : entries <= 128 * 128 ? 256 : 1024;
  }

  // `sharers` devices of this process call BLAS at once.
  using Context = std::tuple<int32_t>;
  static auto Bind() { return ffi::Ffi::Bind().Attr<int32_t>("sharers"); }
  explicit Cpu(int32_t sharers) : threads_(sharers) {}

  std::span<const int32_t> Read(const Descriptor& descriptor) const {
    return {descriptor.typed_data(), descriptor.element_count()};
  }

  template <typename T>
  Matrix<T> Scratch(int64_t rows, int64_t cols) {
    scratch_.push_back(std::make_unique_for_overwrite<std::byte[]>(rows * cols * sizeof(T)));
    return {reinterpret_cast<T*>(scratch_.back().get()), rows, cols, std::max<int64_t>(rows, 1)};
  }

  template <typename T>
  void Gemm(Real<T> alpha, Op op_a, Matrix<T> a, Op op_b, Matrix<T> b, Real<T> beta, Matrix<T> c) {
    cpu::Gemm(alpha, op_a, a, op_b, b, beta, c);
  }

  // For GemmInShortSums. Each level of the tree holds a copy of C, so it declines a large one.
  template <typename T>
  bool TryTreeOfSums(int64_t longest, Real<T> alpha, Product<T> product, Real<T> beta,
                     Matrix<T> c) {
    constexpr int64_t kBranches = 32, kFewestTermsOverSide = 8;
    const int64_t terms = product.Terms();
    if (terms <= kBranches * longest) return false;
    if (terms < kFewestTermsOverSide * std::min(c.rows, c.cols)) return false;
    int64_t group = kBranches * longest;
    while (kBranches * group < terms) group *= kBranches;

    const cpu::Scratch<T> sum(c.rows, c.cols);
    for (int64_t begin = 0; begin < terms; begin += group) {
      const Product<T> part = product.Part(begin, std::min(begin + group, terms));
      GemmInShortSums<T>(*this, longest, alpha, part, 0, sum);
      if (begin == 0 && beta == 0) {
        Copy<T>(sum, c);
        continue;
      }
      for (int64_t j = 0; j < c.cols; ++j) Axpy(c.rows, T(1), sum.Column(j), c.Column(j));
    }
    return true;
  }

  // Our own kernels follow a staircase's steps. These return whether they took it.
  template <std::floating_point T>
  bool TryUpdate(Staircase<T> a, T alpha, Matrix<T> left, Matrix<T> right) {
    if (!UsesOwnProducts()) return false;
    AddOwnProduct<T>(alpha, {left, false}, {right, false}, a, {a.tops, a.first_row});
    return true;
  }

  template <std::floating_point T>
  bool TryMultiply(Staircase<T> a, Matrix<T> x, Matrix<T> y, Matrix<T> down, Matrix<T> across) {
    if (x.cols < kTileCols || x.cols > kBlockCols || !UsesOwnProducts()) return false;
    OwnMultiplyStaircase<kLongestSum<T>, T>(a, {a.tops, a.first_row}, x, y, down, across);
    return true;
  }

  template <typename T>
  void Trsm(Side side, Triangle triangle, Matrix<T> a, Matrix<T> b) {
    if (b.Empty()) return;
    const bool packs_itself = !kIsComplex<T> && UsesOwnProducts();
    if (side == Side::kLeft || packs_itself) return cpu::Trsm(side, triangle, a, b);
    constexpr int64_t kRowsInCache = 200;
    const Matrix<T> cached = Scratch<T>(kRowsInCache, b.cols);
    for (int64_t top = 0; top < b.rows; top += kRowsInCache) {
      const Matrix<T> rows = b.Rows(top, std::min(top + kRowsInCache, b.rows));
      Copy(rows, cached.Rows(0, rows.rows));
      cpu::Trsm(side, triangle, a, cached.Rows(0, rows.rows));
      Copy(cached.Rows(0, rows.rows), rows);
    }
  }

  template <typename T>
  void Potrf(Matrix<T> a, int32_t* info) {
    *info = cpu::Potrf(a);
    // Overflow in an indefinite matrix can leave a NaN pivot, which some LAPACKs let pass.
    for (int32_t j = 0; *info == 0 && j < a.cols; ++j) {
      if (!(std::real(a(j, j)) > 0)) *info = j + 1;
    }
  }

  template <typename T>
  void Getrf(Matrix<T> a, int32_t* swaps, int32_t* info) {
    *info = cpu::Getrf(a, swaps);
  }

  void CopyBytes(const void* from, void* to, size_t bytes) { std::memcpy(to, from, bytes); }
  void ToHost(const void* from, void* to, size_t bytes) { CopyBytes(from, to, bytes); }
  void FromHost(const void* from, void* to, size_t bytes) { CopyBytes(from, to, bytes); }

  template <typename T>
  void Copy(Matrix<T> from, Matrix<T> to) {
    cpu::Copy(from, to);
  }

  template <typename T>
  void CopyThree(std::array<Matrix<T>, 3> from, std::array<Matrix<T>, 3> to) {
    for (int k = 0; k < 3; ++k) Copy(from[k], to[k]);
  }

  template <typename T>
  void GatherRows(Matrix<T> from, const int32_t* picks, Matrix<T> to) {
    // Most picks follow one another, so they are copied in runs.
    for (int64_t begin = 0, end = 1; begin < to.rows; begin = end++) {
      const int64_t first = picks[begin];
      if (first < 0 || first >= from.rows) {
        for (int64_t j = 0; j < to.cols; ++j) to(begin, j) = 0;
        continue;
      }
      while (end < to.rows && picks[end] == first + end - begin && picks[end] < from.rows) ++end;
      Copy(from.Rows(first, first + end - begin), to.Rows(begin, end));
    }
  }

  template <typename T>
  void CopyStaircase(Matrix<T> from, const int32_t* tops, int64_t first_row, Matrix<T> to) {
    CopyBelow(from, {tops, first_row}, to);
  }

  template <typename T>
  void MoveUpper(Matrix<T> from, int64_t diagonal, Matrix<T> to) {
    for (int64_t j = 0; j < to.cols; ++j) {
      for (int64_t i = 0; i < std::min(j + diagonal + 1, to.rows); ++i) {
        to(i, j) = std::exchange(from(i, j), T(i == j + diagonal));
      }
    }
  }

  template <typename T>
  void ScaleColumns(Matrix<T> a, const T* factors) {
    for (int64_t j = 0; j < a.cols; ++j) {
      for (int64_t i = 0; i < a.rows; ++i) a(i, j) = Times(a(i, j), Conj(factors[j]));
    }
  }

  template <typename T>
  void Zero(T* entries, int64_t count) {
    std::fill_n(entries, count, T(0));
  }

 private:
  BlasThreadShare threads_;
  std::vector<std::unique_ptr<std::byte[]>> scratch_;
};

}  // namespace jaxmg::cpu
