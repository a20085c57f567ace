// Runs our CUDA kernels under ThreadSanitizer, to which each CUDA thread is a thread.
//
// races.py builds and runs this. The arguments name the kernels to run; by default all do.
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <random>
#include <string_view>
#include <vector>

#include "native/intrinsics.h"
// The kernels come after the twin of what they need from CUDA.
#include "cuda/device/all.cuh"

namespace {

using namespace jaxmg;
using namespace jaxmg::cuda;

std::minstd_rand generator;
std::vector<std::string_view> wanted_kernels;

double Uniform() { return std::uniform_real_distribution(-1.0, 1.0)(generator); }

// A matrix of random entries.
template <typename T>
class Array {
 public:
  Array(int64_t rows, int64_t cols, double scale = 1) : entries_(rows * cols), rows_(rows) {
    for (T& entry : entries_) {
      entry = T{scale * Uniform()};
      if constexpr (requires { entry.im; }) entry.im = scale * Uniform();
    }
  }

  T* data() { return entries_.data(); }
  operator Matrix<T>() { return {data(), rows_, int64_t(entries_.size()) / rows_, rows_}; }

  // A wait that timed out, or a read of fresh shared memory, leaves NaN.
  void RequireFinite() const {
    if (std::ranges::all_of(entries_, [](T x) { return std::isfinite(SquaredModulus(x)); })) return;
    std::puts("a result is not finite");
    std::exit(1);
  }

 private:
  std::vector<T> entries_;
  int64_t rows_;
};

template <class Kernel>
void Launch(int blocks, Kernel kernel, bool cooperative = false) {
  imitation::RunGrid(
      {blocks, Kernel::kThreads, cooperative, generator(), kLargeSharedBytes<Kernel>},
      [&] { Run(kernel); });
}

template <typename T>
void FactorOnePanel(int rows, int cols, int blocks) {
  Array<T> a(rows + 3, cols + 1), t(kBand, kBand), sums(kBand, 2 * (blocks + 1));
  const Bounds bounds{3, rows + 3, 1, cols + 1};
  int32_t arrivals = 0;
  Launch(blocks, FactorPanel<T>{a, &bounds, t, sums.data(), &arrivals}, true);
  a.RequireFinite();
  t.RequireFinite();
}

template <typename T>
void TryFactorPanel() {
  constexpr int kRows = FactorPanel<T>::kThreads;
  FactorOnePanel<T>(2 * kRows + 40, 11, 3);  // in registers
  FactorOnePanel<T>(3 * kRows + 40, 10, 2);  // streaming
  FactorOnePanel<T>(40, kBand, 2);           // a full width, and a block without rows
}

template <typename T>
void TryChaseBulges() {
  constexpr int kSize = 5 * kBand + 3, kGroups = 6;  // so three sweeps are in flight at first
  Array<T> storage(2 * kBand, kSize + 2 * kBand), reflectors(kBand, kGroups * kGroups * kBand);
  const Matrix<T> band = storage;
  for (int j = 0; j < band.cols; ++j) {
    for (int i = 0; i < band.rows; ++i) {
      if (i > kBand || i + j >= kSize) band(i, j) = T{};
    }
  }
  std::vector<int32_t> first_block, steps_done(kSize);
  for (int group = 0; group < kGroups; ++group) first_block.push_back(group * kGroups);
  Launch(3, ChaseBulges<T>{band, reflectors, first_block.data(), kSize, steps_done.data()}, true);
  storage.RequireFinite();
  reflectors.RequireFinite();
}

template <typename T>
void TryApplyGroups() {
  constexpr int kPanels = 2, kGroups = 4, kSteps = 6, kLength = (kSteps + 1) * kBand;
  Array<T> x(kWarp * kLength, kPanels), reflectors(kBand * kBand, kGroups * kSteps, 0.1);
  const int32_t first_group = 1;
  Launch(kPanels,
         ApplyGroups<T>{x.data(), kLength, reflectors.data(), kGroups, kSteps, &first_group});
  x.RequireFinite();
}

template <typename T>
void TryCoupleBundles() {
  Array<T> reflectors(kBand * kBand, 2, 0.1), minus_t(kBand * kBundle, 2);
  Launch(2, CoupleBundles<T>{reflectors.data(), minus_t.data()});
  minus_t.RequireFinite();
}

template <typename T>
void TryApplyBundles() {
  using Kernel = ApplyBundles<T>;
  constexpr int kGroups = 5, kSteps = 6, kLength = (kSteps + 1) * kBand;
  Array<T> x(kWarp * kLength, 1), reflectors(kBand * kBand, kGroups * kSteps, 0.1);
  Array<T> minus_t(kBand * kBundle, kGroups * kSteps, 0.1);
  const int32_t first_group = 1;
  const ApplyGroups<T> job{x.data(), kLength, reflectors.data(), kGroups, kSteps, &first_group};
  for (int vectors = Kernel::kFewestVectors; vectors <= Kernel::kMostVectors; vectors *= 2) {
    Launch(kWarp / vectors, Kernel{job, minus_t.data(), vectors});
  }
  x.RequireFinite();
}

template <typename T>
void TryMirrorLower() {
  Array<T> a(75, 72);
  const Bounds bounds{5, 75, 2, 72};
  Launch(2, MirrorLower<T>{a, &bounds});
  a.RequireFinite();
}

template <typename T>
void TryCopyThree() {
  Array<T> from(300, 2), first(300, 2), second(300, 2), third(300, 2);
  Launch(2, CopyThree<T>{{from, from, from}, {first, second, third}});
  third.RequireFinite();
}

template <typename T>
void TrySumParts() {
  Array<T> sum(300, 2), parts(300 * 2, 3);
  Launch(2, SumParts<T>{sum, parts.data(), 3, true});
  sum.RequireFinite();
}

template <typename T>
void TryMoveUpper() {
  Array<T> from(300, 3), to(300, 3);
  Launch(2, MoveUpper<T>{from, to, 297});
  to.RequireFinite();
}

template <typename T>
void TrySolveTriangle() {
  Array<T> a(29, 29), b(29, 150);
  Launch(2, SolveTriangle<T>{.a = a,
                             .b = b,
                             .on_left = true,
                             .lower = false,
                             .adjoint = false,
                             .unit_diagonal = true});
  b.RequireFinite();
}

template <typename T>
void TrySwapRows() {
  constexpr int kCount = 2 * swapping::kBatch + 30, kRows = kCount + 200;
  Array<T> a(kRows, 6);
  std::vector<int32_t> swaps;
  for (int i = 0; i < kCount; ++i) swaps.push_back(i + generator() % (kRows - i));
  const Bounds bounds{0, kRows, 1, 6};
  Launch(2, SwapRows<T>{a, &bounds, swaps.data(), kCount});
  a.RequireFinite();
}

template <typename T>
void TrySecularRoots() {
  constexpr int kPoles = 37, kRoots = 5;
  Array<T> poles(kPoles, 2), weights(kPoles, 2), origin(kRoots, 2), offset(kRoots, 2);
  for (int i = 0; i < 2 * kPoles; ++i) weights.data()[i] = 0.1 + fabs(weights.data()[i]);
  bool wanted[2 * kRoots];
  for (int i = 0; i < 2 * kRoots; ++i) wanted[i] = i % 4 != 0;
  const Matrix<T> below = Matrix<T>(poles).Rows(0, kRoots);
  Launch(3, SecularRoots<T>{poles, weights, below, {wanted, kRoots, 2, kRoots}, origin, offset});
  offset.RequireFinite();
}

template <typename T>
void TryGatherRows() {
  Array<T> from(290, 3), to(300, 3);
  std::vector<int32_t> picks(300);
  std::iota(picks.rbegin(), picks.rend(), -2);
  Launch(2, GatherRows<T>{from, to, picks.data()});
  to.RequireFinite();
}

template <typename T>
void TryCopyStaircase() {
  Array<T> from(300, 3), to(300, 3);
  const int32_t tops[] = {0, 40, 280};
  Launch(2, CopyStaircase<T>{from, to, tops, 7});
  to.RequireFinite();
}

template <typename T>
void TryScaleColumns() {
  Array<T> a(300, 3), factors(3, 1);
  Launch(2, ScaleColumns<T>{a, factors.data()});
  a.RequireFinite();
}

template <template <typename> class Find, typename T>
void FindPivot() {
  Array<T> a(50, 40);
  int32_t info = 0;
  Launch(1, Find<T>{a, &info});
}
template <typename T>
constexpr auto TryFindBadPivot = FindPivot<FindBadPivot, T>;
template <typename T>
constexpr auto TryFindZeroPivot = FindPivot<FindZeroPivot, T>;

int Try(const char* name, const char* type, void (*run)()) {
  if (!wanted_kernels.empty() && std::ranges::count(wanted_kernels, name) == 0) return 0;
  std::printf("%s in %s\n", name, type);
  std::fflush(stdout);
  run();
  return 1;
}

}  // namespace

int main(int count, char** arguments) {
  wanted_kernels.assign(arguments + 1, arguments + count);
  int tried = 0;
#define TRY_REAL(Name) tried += Try(#Name, "float64", Try##Name<double>);
#define TRY_COMPLEX(Name) tried += Try(#Name, "complex128", Try##Name<Complex<double>>);
  JAXMG_KERNELS_OF_ALL_TYPES(TRY_REAL)
  JAXMG_KERNELS_OF_REAL_TYPES(TRY_REAL)
  JAXMG_KERNELS_OF_TENSOR_CORES(TRY_REAL)
  JAXMG_KERNELS_OF_ALL_TYPES(TRY_COMPLEX)
  JAXMG_KERNELS_OF_TENSOR_CORES(TRY_COMPLEX)
  return tried == 0;
}
