// The CPU forms of tear and of the kernels in _kernels/merge.py, which says what each does.
#pragma once

#include <cmath>
#include <limits>
#include <vector>

#include "cpu/simd.h"

namespace jaxmg::cpu {

// An array [slot, pair, field].
template <typename T>
struct Table {
  T* data;
  int64_t slots, pairs, fields;

  T* At(int64_t slot, int64_t pair) const { return data + (slot * pairs + pair) * fields; }

  std::vector<T> Field(int64_t pair, int field) const {
    std::vector<T> entries(slots);
    for (int64_t slot = 0; slot < slots; ++slot) entries[slot] = At(slot, pair)[field];
    return entries;
  }
};

enum SpectraField { kValue, kFirstRow, kLastRow, kScale };
enum RootsField { kIsRoot, kOrigin, kOffset, kMirror };

// Returns the scale.
template <typename T>
T Tear(int64_t size, const T* diagonal, const T* subdiagonal, Matrix<T> d, Matrix<T> e) {
  constexpr T kPaddingValue = 4;
  const auto off = [&](int64_t i) { return 0 <= i && i < size - 1 ? subdiagonal[i] : T(0); };
  T bound = 0;
  for (int64_t i = 0; i < size; ++i) {
    bound = std::max(bound, std::abs(diagonal[i]) + std::abs(off(i - 1)) + std::abs(off(i)));
  }
  const T scale = Normalizer(bound);
  for (int64_t i = 0; i < d.rows * d.cols; ++i) {
    d.data[i] = i < size ? diagonal[i] * scale : kPaddingValue;
    e.data[i] = off(i) * scale;
  }
  for (int64_t cut = d.rows - 1; cut + 1 < d.rows * d.cols; cut += d.rows) {
    for (const int64_t i : {cut, cut + 1}) d.data[i] -= std::abs(e.data[cut]);
  }
  return scale;
}

// The equation of one pair, diag(d) + z z^T, with what is negligible set aside.
template <typename T>
class Deflation {
 public:
  Deflation(Table<T> halves, int64_t pair, T coupling, T* poles, T* weights)
      : d_(2 * halves.slots), z_(d_.size()), poles_(poles), weights_(weights) {
    constexpr T kGrid = std::numeric_limits<T>::epsilon() / 2, kFarPole = 32;
    const T rho = std::abs(coupling), root = std::sqrt(rho), sign = coupling < 0 ? -1 : 1;
    for (int64_t i = 0; i < std::ssize(d_); ++i) {
      const bool is_lower = i >= halves.slots;
      const T* entry = halves.At(i % halves.slots, 2 * pair + is_lower);
      const T z = root * (is_lower ? sign * entry[kFirstRow] : entry[kLastRow]);
      const bool active = std::abs(z) * std::sqrt(2 * rho) > kGrid;
      d_[i] = active ? std::nearbyint(entry[kValue] / kGrid) * kGrid : entry[kValue];
      z_[i] = active ? z : 0;
      poles[i] = active ? d_[i] : kFarPole;
      weights[i] = z_[i] * z_[i];
    }
  }

  void Describe(int64_t slot, T& below, bool& is_root, T& mirror, T& direction) const {
    below = d_[slot], is_root = false, mirror = direction = 0;
    if (z_[slot] == 0) return;
    const T pole = poles_[slot];
    const int64_t leader = std::find(poles_, poles_ + slot, pole) - poles_, count = d_.size();
    double weight = 0;
#pragma omp simd reduction(+ : weight)
    for (int64_t i = leader; i < count; ++i) weight += weights_[i] * T(poles_[i] == pole);
    const T norm = std::sqrt(weight), leading = z_[leader] / norm;
    is_root = leader == slot;
    direction = z_[slot] / norm;
    mirror =
        (direction + is_root * std::copysign(T(1), leading)) / std::sqrt(1 + std::abs(leading));
  }

 private:
  std::vector<T> d_, z_;
  const T *poles_, *weights_;
};

// Loewner's formula for one pair.
template <typename T>
class ExactWeights {
 public:
  ExactWeights(const T* poles, Table<T> roots, int64_t pair) {
    for (int64_t slot = 0; slot < roots.slots; ++slot) {
      const T* root = roots.At(slot, pair);
      if (root[kIsRoot] == 0) continue;
      poles_.push_back(poles[slot]);
      origins_.push_back(root[kOrigin]);
      offsets_.push_back(root[kOffset]);
    }
  }

  T Of(T pole) const {
    const T *poles = poles_.data(), *origins = origins_.data(), *offsets = offsets_.data();
    const int64_t count = poles_.size();
    double product = 1;
#pragma omp simd reduction(* : product)
    for (int64_t j = 0; j < count; ++j) {
      const T gap = poles[j] - pole;
      product *= (origins[j] - pole + offsets[j]) / (gap == 0 ? T(1) : gap);
    }
    return std::abs(product);
  }

 private:
  std::vector<T> poles_, origins_, offsets_;  // of the roots
};

// The columns of one pair's U.
template <typename T>
class MergeVectors {
 public:
  MergeVectors(const T* poles, Table<T> roots, Table<T> z, int64_t pair)
      : poles_(poles), roots_(roots), pair_(pair), z_(z.Field(pair, 0)) {}

  // Only the vector of a root needs a scale.
  void Write(int64_t slot, T scale, T* column) const {
    const T *root = roots_.At(slot, pair_), *z = z_.data();
    const T origin = root[kOrigin], offset = root[kOffset], mirror = root[kMirror];
    const int64_t count = z_.size();
    if (root[kIsRoot] != 0) {
#pragma omp simd
      for (int64_t i = 0; i < count; ++i) column[i] = z[i] / (poles_[i] - origin - offset) * scale;
      return;
    }
    std::fill_n(column, count, T(0));
    for (int64_t i = 0; mirror != 0 && i < count; ++i) {
      if (poles_[i] == poles_[slot]) column[i] = -roots_.At(i, pair_)[kMirror] * mirror;
    }
    column[slot] += 1;
  }

 private:
  const T* poles_;
  Table<T> roots_;
  int64_t pair_;
  std::vector<T> z_;
};

// x^T y, added up in 64 bits.
template <typename T>
double WideDot(int64_t n, const T* x, const T* y) {
  double sum = 0;
#pragma omp simd reduction(+ : sum)
  for (int64_t i = 0; i < n; ++i) sum += double(x[i]) * y[i];
  return sum;
}

// One pair's part of a table of spectra, for the slots from `first` on.
template <typename T>
void MergedSpectra(const T* poles, Table<T> roots, Table<T> z, Table<T> halves, int64_t pair,
                   int64_t first, Table<T> spectra) {
  const MergeVectors<T> vectors(poles, roots, z, pair);
  const auto first_row = halves.Field(2 * pair, kFirstRow);
  const auto last_row = halves.Field(2 * pair + 1, kLastRow);
  std::vector<T> u(roots.slots);
  for (int64_t k = 0; k < spectra.slots; ++k) {
    vectors.Write(first + k, 1, u.data());
    const T* root = roots.At(first + k, pair);
    T* found = spectra.At(k, pair);
    const double scale = 1 / std::sqrt(WideDot(roots.slots, u.data(), u.data()));
    found[kValue] = root[kOrigin] + root[kOffset];
    found[kFirstRow] = scale * WideDot(halves.slots, u.data(), first_row.data());
    found[kLastRow] = scale * WideDot(halves.slots, u.data() + halves.slots, last_row.data());
    found[kScale] = scale;
  }
}

}  // namespace jaxmg::cpu
