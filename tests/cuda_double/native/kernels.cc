#include "kernels.h"

#include <algorithm>

#include "intrinsics.h"
#include "violation.h"
// The kernels come after the twin of what they need from CUDA.
#include "cuda/device/all.cuh"

namespace imitation {
namespace {

namespace device = jaxmg::cuda;
using device::kBand, device::kWarp, jaxmg::Matrix;

template <typename T>
Extent Whole(const char* name, Access access, Matrix<T> a) {
  return {name, access, a.data, a.rows, a.cols, a.stride};
}

// A copy, entry by entry, may be in place.
template <typename T>
Extent SourceOfCopy(Matrix<T> from, Matrix<T> to) {
  const bool in_place = from.data == to.data && from.stride == to.stride;
  return Whole("from", kRead, in_place ? from.Cols(0, 0) : from);
}

// What each kernel may touch. The first extent is the result that a corruption spoils.

template <typename T>
Extents ExtentsOf(const device::FactorPanel<T>& kernel, int64_t blocks) {
  Require(kernel.t.rows <= kBand && kernel.t.cols <= kBand, "t is wider than a warp");
  return {Whole("a", kWritten, kernel.a),
          Whole("t", kWritten, kernel.t),
          {"bounds", kRead, reinterpret_cast<const int32_t*>(kernel.bounds), kernel.bounds ? 4 : 0},
          {"sums", kWritten, kernel.sums, 2 * (blocks + 1) * kBand},
          {"arrivals", kWritten, kernel.arrivals, 1}};
}

template <typename T>
Extents ExtentsOf(const device::ChaseBulges<T>& kernel, int64_t) {
  const int sweeps = kernel.size > 0 ? kernel.size - 1 : 0;
  return {Whole("band", kWritten, kernel.band),
          Whole("reflectors", kWritten, kernel.reflectors),
          {"first_block", kRead, kernel.first_block, jaxmg::CeilDiv(sweeps, kBand)},
          {"steps_done", kWritten, kernel.steps_done, sweeps}};
}

template <typename T>
Extents ExtentsOf(const device::ApplyGroups<T>& kernel, int64_t blocks) {
  Require(kernel.groups <= kernel.kThreads / kWarp, "there are more groups than warps");
  const int64_t entries = int64_t{kernel.groups} * kernel.steps * kBand * kBand;
  return {{"x", kWritten, kernel.x, blocks * kernel.length * kWarp},
          {"reflectors", kRead, kernel.reflectors, entries},
          {"first_group", kRead, kernel.first_group, 1}};
}

template <typename T>
Extents ExtentsOf(const device::CoupleBundles<T>& kernel, int64_t blocks) {
  return {{"minus_t", kWritten, kernel.minus_t, blocks * kBand * device::kBundle},
          {"reflectors", kRead, kernel.reflectors, blocks * kBand * kBand}};
}

template <typename T>
Extents ExtentsOf(const device::ApplyBundles<T>& kernel, int64_t blocks) {
  Require(kernel.vectors == kernel.kFewestVectors || kernel.vectors == kernel.kMostVectors,
          "a share cannot have ", kernel.vectors, " vectors");
  Require(blocks * kernel.vectors % kWarp == 0, "the shares are not whole panels");
  Extents extents = ExtentsOf(kernel.job, blocks * kernel.vectors / kWarp);
  const int64_t entries = int64_t{kernel.job.groups} * kernel.job.steps * kBand * device::kBundle;
  extents.emplace_back("minus_t", kRead, kernel.minus_t, entries);
  return extents;
}

template <typename T>
Extents ExtentsOf(const device::MirrorLower<T>& kernel, int64_t) {
  return {Whole("a", kWritten, kernel.a),
          {"bounds", kRead, reinterpret_cast<const int32_t*>(kernel.bounds), 4}};
}

template <typename T>
Extents ExtentsOf(const device::CopyThree<T>& kernel, int64_t) {
  Extents extents;
  for (int k = 0; k < 3; ++k) {
    for (const Matrix<T>& each : {kernel.to[k], kernel.from[k]}) {
      Require(each.rows == kernel.to[0].rows && each.cols == kernel.to[0].cols,
              "the shapes differ");
    }
    extents.insert(extents.end(),
                   {Whole("to", kWritten, kernel.to[k]), Whole("from", kRead, kernel.from[k])});
  }
  return extents;
}

template <typename T>
Extents ExtentsOf(const device::SumParts<T>& kernel, int64_t) {
  return {Whole("sum", kWritten, kernel.sum),
          {"parts", kRead, kernel.parts, kernel.count * kernel.sum.rows * kernel.sum.cols}};
}

template <typename T>
Extents ExtentsOf(const device::FindZeroPivot<T>& kernel, int64_t blocks) {
  Require(blocks == 1, "FindZeroPivot takes one block");
  return {{"info", kWritten, kernel.info, 1}, Whole("a", kRead, kernel.a)};
}

template <typename T>
Extents ExtentsOf(const device::SwapRows<T>& kernel, int64_t) {
  return {Whole("a", kWritten, kernel.a),
          {"bounds", kRead, reinterpret_cast<const int32_t*>(kernel.bounds), 4},
          {"swaps", kRead, kernel.swaps, kernel.count}};
}

template <typename T>
Extents ExtentsOf(const device::SecularRoots<T>& kernel, int64_t) {
  return {Whole("offset", kWritten, kernel.offset), Whole("origin", kWritten, kernel.origin),
          Whole("poles", kRead, kernel.poles),      Whole("weights", kRead, kernel.weights),
          Whole("below", kRead, kernel.below),      Whole("wanted", kRead, kernel.wanted)};
}

template <typename T>
Extents ExtentsOf(const device::GatherRows<T>& kernel, int64_t) {
  Require(kernel.from.cols >= kernel.to.cols, "from has too few columns");
  if (!kernel.picks)
    return {Whole("to", kWritten, kernel.to), SourceOfCopy(kernel.from, kernel.to)};
  return {Whole("to", kWritten, kernel.to),
          Whole("from", kRead, kernel.from),
          {"picks", kRead, kernel.picks, kernel.to.rows}};
}

template <typename T>
Extents ExtentsOf(const device::CopyStaircase<T>& kernel, int64_t) {
  Require(kernel.from.rows >= kernel.to.rows && kernel.from.cols >= kernel.to.cols,
          "from is smaller than to");
  return {Whole("to", kWritten, kernel.to),
          SourceOfCopy(kernel.from, kernel.to),
          {"tops", kRead, kernel.tops, kernel.to.cols}};
}

template <typename T>
Extents ExtentsOf(const device::MoveUpper<T>& kernel, int64_t) {
  Require(kernel.from.rows == kernel.to.rows && kernel.from.cols == kernel.to.cols,
          "the shapes differ");
  return {Whole("to", kWritten, kernel.to), Whole("from", kWritten, kernel.from)};
}

template <typename T>
Extents ExtentsOf(const device::SolveTriangle<T>& kernel, int64_t) {
  const int64_t order = kernel.on_left ? kernel.b.rows : kernel.b.cols;
  Require(order <= kBand && kernel.a.rows == order && kernel.a.cols == order,
          "the triangle does not fit");
  return {Whole("b", kWritten, kernel.b), Whole("a", kRead, kernel.a)};
}

template <typename T>
Extents ExtentsOf(const device::ScaleColumns<T>& kernel, int64_t) {
  return {Whole("a", kWritten, kernel.a), {"factors", kRead, kernel.factors, kernel.a.cols}};
}

template <typename T>
Extents ExtentsOf(const device::FindBadPivot<T>& kernel, int64_t blocks) {
  Require(blocks == 1, "FindBadPivot takes one block");
  Require(kernel.a.rows >= kernel.a.cols, "a has too few rows");
  return {{"info", kWritten, kernel.info, 1}, Whole("a", kRead, kernel.a)};
}

template <class Arguments>
constexpr bool kWaits = false;
template <typename T>
constexpr bool kWaits<device::FactorPanel<T>> = true;
template <typename T>
constexpr bool kWaits<device::ChaseBulges<T>> = true;

// Poison is -1 as an integer, for which a block waits as it does for zero. A GPU's scratch may as
// well hold a large count.
void RequireZeroCounters(const auto& kernel) {
  if constexpr (requires { kernel.arrivals; }) {
    Require(*kernel.arrivals == 0, "arrivals is not zero at the start");
  } else if constexpr (requires { kernel.steps_done; }) {
    const int sweeps = std::max(kernel.size - 1, 0);
    Require(std::count(kernel.steps_done, kernel.steps_done + sweeps, 0) == sweeps,
            "steps_done is not zero at the start");
  }
}

template <template <typename> class Arguments, typename T>
BoundKernel Bind(const void* parameter, int64_t blocks) {
  Arguments<T> kernel;
  std::memcpy(&kernel, parameter, sizeof kernel);
  const Extents extents = ExtentsOf(kernel, blocks);
  const auto corrupt = [=, result = extents.front()] {
    if constexpr (requires { kernel.info; }) {
      ++*kernel.info;
    } else {
      result.Corrupt<device::RealOf<T>>();
    }
  };
  // With its switches inlined, the chase takes half the time.
  const auto thread = [=]() __attribute__((flatten)) { Run(kernel); };
  return {extents, [=] { RequireZeroCounters(kernel); }, thread, corrupt};
}

template <typename T>
std::vector<Kernel> KernelsOf(bool for_tensor_cores) {
  std::vector<Kernel> kernels;
#define ADD(Name)                                                                                  \
  kernels.push_back({#Name, device::Name<T>::kThreads, device::kLargeSharedBytes<device::Name<T>>, \
                     kWaits<device::Name<T>>, Bind<device::Name, T>});
  JAXMG_KERNELS_OF_ALL_TYPES(ADD)
  if constexpr (std::is_floating_point_v<T>) {
    JAXMG_KERNELS_OF_REAL_TYPES(ADD)
  }
  if constexpr (sizeof(device::RealOf<T>) == 8) {
    if (for_tensor_cores) {
      JAXMG_KERNELS_OF_TENSOR_CORES(ADD)
    }
  }
#undef ADD
  return kernels;
}

}  // namespace

const std::vector<Kernel>& KernelsOfModule(char type, bool for_tensor_cores) {
  const auto of_all_types = [](bool for_tensor_cores) {
    return new std::vector<Kernel>[4]{KernelsOf<float>(false), KernelsOf<double>(for_tensor_cores),
                                      KernelsOf<device::Complex<float>>(false),
                                      KernelsOf<device::Complex<double>>(for_tensor_cores)};
  };
  static const std::vector<Kernel>* kernels[] = {of_all_types(false), of_all_types(true)};
  return kernels[for_tensor_cores][std::string_view("SDCZ").find(type)];
}

}  // namespace imitation
