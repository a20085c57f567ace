// Copies between separate sequences and one sequence of their entries side by side.
#pragma once

#include <array>
#include <utility>

#include "core/scalars.h"

namespace jaxmg::cpu {

template <typename T, int kLanes>
struct alignas(std::min<size_t>(sizeof(T) * kLanes, 64)) Lanes : std::array<T, kLanes> {};

// Transposes a square of entries whose rows are 32 bytes long. Row j goes from from(j) to to(j).
template <typename T>
void TransposeSquare(auto from, auto to) {
  constexpr int kSide = 32 / sizeof(T);
  typedef float Row __attribute__((vector_size(32), aligned(4), may_alias));
  Row rows[kSide];
#pragma GCC unroll 8
  for (int j = 0; j < kSide; ++j) rows[j] = *reinterpret_cast<const Row*>(from(j));
  // Each pass swaps the two off-diagonal blocks, of `apart` entries, of each square of twice that.
  auto pass = [&]<int... kFloat>(std::integer_sequence<int, kFloat...>, auto width) {
    constexpr int kWidth = width, kApart = kWidth * sizeof(float) / sizeof(T);
#pragma GCC unroll 8
    for (int j = 0; j < kSide; ++j) {
      if (kApart == 0 || j & kApart) continue;
      const Row a = rows[j], b = rows[j + kApart];
      rows[j] = __builtin_shufflevector(a, b, (kFloat & kWidth ? 8 + kFloat - kWidth : kFloat)...);
      rows[j + kApart] =
          __builtin_shufflevector(a, b, (kFloat & kWidth ? 8 + kFloat : kFloat + kWidth)...);
    }
  };
  constexpr std::make_integer_sequence<int, 8> kFloats;
  pass(kFloats, std::integral_constant<int, 4>());
  pass(kFloats, std::integral_constant<int, 2>());
  pass(kFloats, std::integral_constant<int, 1>());
#pragma GCC unroll 8
  for (int j = 0; j < kSide; ++j) *reinterpret_cast<Row*>(to(j)) = rows[j];
}

// Calls square(i, l) for the squares that cover most of n rows of lanes, and entry(i, l) for the
// rest.
template <typename T, int kLanes>
void InSquares(int64_t n, bool contiguous, auto square, auto entry) {
  constexpr int kSide = 32 / sizeof(T);
  int64_t i = 0;
  if constexpr (kLanes % kSide == 0) {
    for (; contiguous && i + kSide <= n; i += kSide) {
      for (int l = 0; l < kLanes; l += kSide) square(i, l);
    }
  }
  for (; i < n; ++i) {
    for (int l = 0; l < kLanes; ++l) entry(i, l);
  }
}

// rows[i][l] = start(l)[i * stride]
template <typename T, int kLanes>
void Interleave(auto start, int64_t n, int64_t stride, Lanes<T, kLanes>* rows) {
  const T* from[kLanes];
  for (int l = 0; l < kLanes; ++l) from[l] = start(l);
  InSquares<T, kLanes>(
      n, stride == 1,
      [&](int64_t i, int l) {
        TransposeSquare<T>([&](int j) { return from[l + j] + i; },
                           [&](int j) { return &rows[i + j][l]; });
      },
      [&](int64_t i, int l) { rows[i][l] = from[l][i * stride]; });
}

// start(l)[i] = rows[i][l]
template <typename T, int kLanes>
void Separate(const Lanes<T, kLanes>* rows, int64_t n, auto start) {
  T* to[kLanes];
  for (int l = 0; l < kLanes; ++l) to[l] = start(l);
  InSquares<T, kLanes>(
      n, true,
      [&](int64_t i, int l) {
        TransposeSquare<T>([&](int j) { return &rows[i + j][l]; },
                           [&](int j) { return to[l + j] + i; });
      },
      [&](int64_t i, int l) { to[l][i] = rows[i][l]; });
}

}  // namespace jaxmg::cpu
