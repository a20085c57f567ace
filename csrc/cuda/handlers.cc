#include "cuda/handlers.h"

#include "cpu/staged.h"
#include "cuda/panel.h"
#include "cuda/provider.h"
#include "kernels/handlers.h"
#include "kernels/shapes.h"

namespace jaxmg::cuda {
namespace {

template <class Fields>
const Fields* OnDevice(const Descriptor& descriptor) {
  return reinterpret_cast<const Fields*>(Entries(descriptor, kFieldCount<Fields>));
}

void OnSwapRows(Queue& queue, Array a, Indices swaps, Descriptor descriptor, ArrayResult swapped) {
  WithType(a, [&]<typename T>() {
    const Matrix<T> array = InPlace<T>(queue, a, swapped);
    queue.Launch(queue.Resident<SwapRows, T>(array.cols),
                 SwapRows<T>{array, OnDevice<Bounds>(descriptor), swaps.typed_data(),
                             int32_t(swaps.element_count())});
  });
}

void OnFactorPanel(Queue& queue, Array a, Descriptor descriptor, ArrayResult factor,
                   ArrayResult t) {
  WithType(a, [&]<typename T>() {
    const Matrix<T> array = InPlace<T>(queue, a, factor), compact = As<T>(t);
    Require(compact.rows == compact.cols && compact.cols <= kBand,
            "a panel has at most 32 columns");
    FactorNarrowPanel(queue, array, OnDevice<Bounds>(descriptor), compact);
  });
}

void OnFactorWidePanel(Libraries& libraries, Array a, Descriptor descriptor, ArrayResult factor,
                       ArrayResult t) {
  const auto in = Unpack<Bounds>(libraries.Read(descriptor));
  WithType(a, [&]<typename T>() {
    const Matrix<T> panel = InPlace<T>(libraries, a, factor).Window(in);
    const Matrix<T> compact = Zeroed<T>(libraries, t);
    if (panel.Empty()) return;
    Require(panel.cols <= std::min(compact.rows, compact.cols), "the panel is wider than T");
    FactorWidePanel(libraries, panel, compact);
  });
}

void OnChaseBulges(Queue& queue, Array band, Array blocks, Indices first_block, ArrayResult chased,
                   ArrayResult filled, Option<"size"> size) {
  const int64_t groups = CheckChase(band, blocks, size);
  Require(Dimension(blocks, 2) == kBand, "the band must be 32 wide");
  WithType(band, [&]<typename T>() {
    // A sweep has at most `groups` steps, and the next one starts two steps later.
    queue.LaunchTogether(
        queue.Resident<ChaseBulges, T>(groups / 2 + 1),
        ChaseBulges<T>{InPlace<T>(queue, band, chased), InPlace<T>(queue, blocks, filled),
                       Entries(first_block, groups), size, queue.ZeroedCounters(size)});
  });
}

template <typename T>
void ApplyOnTensorCores(Queue& queue, ApplyGroups<T> job, int64_t panels) {
  using Kernel = ApplyBundles<T>;
  const int64_t blocks = int64_t{job.groups} * job.steps;
  T* minus_t = queue.Scratch<T>(kBand * kBundle, blocks).data;
  queue.Launch(blocks, CoupleBundles<T>{job.reflectors, minus_t});
  // Narrow shares are slower, unless they give idle multiprocessors work.
  const int64_t narrow_shares = panels * kWarp / Kernel::kFewestVectors;
  const bool all_fit = queue.Resident<ApplyBundles, T>(narrow_shares) == narrow_shares;
  const int32_t vectors = all_fit ? Kernel::kFewestVectors : Kernel::kMostVectors;
  queue.Launch(panels * kWarp / vectors, Kernel{job, minus_t, vectors});
}

void OnApplyGroups(Queue& queue, Array x, Array blocks, Descriptor descriptor,
                   ArrayResult applied) {
  const GroupShapes shapes = CheckGroups(x, blocks);
  Require(shapes.band == kBand && shapes.lanes == kWarp, "the band and a panel must be 32 wide");
  Require(shapes.groups <= ApplyGroups<float>::kThreads / kWarp,
          "there are more groups than warps");
  WithType(x, [&]<typename T>() {
    const ApplyGroups<T> job = {InPlace<T>(queue, x, applied).data,
                                shapes.length,
                                As<T>(blocks).data,
                                int32_t(shapes.groups),
                                int32_t(shapes.steps),
                                OnDevice<int32_t>(descriptor)};
    if constexpr (sizeof(Real<T>) == 8) {
      if (queue.UsesTensorCores<T>()) return ApplyOnTensorCores(queue, job, shapes.panels);
    }
    queue.Launch(shapes.panels, job);
  });
}

void OnMirrorLower(Queue& queue, Array a, Descriptor descriptor, ArrayResult mirrored) {
  WithType(a, [&]<typename T>() {
    const Matrix<T> array = InPlace<T>(queue, a, mirrored);
    const int64_t tiles = CeilDiv(array.rows, kWarp) * CeilDiv(array.cols, kWarp);
    queue.Launch(queue.Resident<MirrorLower, T>(tiles),
                 MirrorLower<T>{array, OnDevice<Bounds>(descriptor)});
  });
}

// Each side of all the pairs is one batch of products.
void OnMergeStrip(Libraries& libraries, Array merged, Array z, Array u, Descriptor descriptor,
                  ArrayResult extended) {
  const int64_t pairs = Dimension(u, 0), width = Dimension(u, 1), slots = Dimension(merged, 1);
  const int64_t half = Dimension(z, 1), rows = Dimension(z, 2);
  Require(Dimension(z, 0) == 2 * pairs && Dimension(u, 2) == 2 * half &&
              Dimension(merged, 0) == pairs && Dimension(merged, 2) == 2 * rows && width <= slots,
          "the vectors do not fit the merge");
  const int64_t start = Clamp(Unpack<int32_t>(libraries.Read(descriptor)), 0, slots - width);
  WithRealType(merged, [&]<typename T>() {
    const Matrix<T> strip = InPlace<T>(libraries, merged, extended).Cols(start, start + width);
    for (const int64_t side : {0, 1}) {
      const Product<T> first = {Op::kNone, As<T>(z).Cols(side * half, (side + 1) * half), Op::kNone,
                                As<T>(u).Rows(side * half, (side + 1) * half).Cols(0, width)};
      const Libraries::Batch batch = {.count = pairs,
                                      .a_step = 2 * half * rows,
                                      .b_step = width * 2 * half,
                                      .c_step = slots * 2 * rows};
      libraries.GemmBatch(batch, 1, first, strip.Rows(side * rows, (side + 1) * rows));
    }
  });
}

void OnSecularRoots(Queue& queue, Array poles, Array weights, Array below, Flags wanted,
                    ArrayResult origin, ArrayResult offset) {
  WithRealType(poles, [&]<typename T>() {
    CheckSecular<T>(poles, weights, below, wanted, origin, offset);
    queue.Launch(CeilDiv(below.element_count(), SecularRoots<T>::kThreads / kWarp),
                 SecularRoots<T>{As<T>(poles), As<T>(weights), As<T>(below), Shaped<bool>(wanted),
                                 As<T>(origin), As<T>(offset)});
  });
}

}  // namespace

HandlerTable WaitingHandlers() {
  HandlerTable handlers = HandlersOverProvider<Libraries>();
  handlers["factor_wide_panel"] = Handler<OnFactorWidePanel>;
  handlers["merge_strip"] = Handler<OnMergeStrip>;
  handlers.merge(cpu::StagedHandlers<Libraries>());
  return handlers;
}

HandlerTable LaunchingHandlers() {
  return {
      {"swap_rows", Handler<OnSwapRows>},         {"factor_panel", Handler<OnFactorPanel>},
      {"chase_bulges", Handler<OnChaseBulges>},   {"apply_groups", Handler<OnApplyGroups>},
      {"secular_roots", Handler<OnSecularRoots>}, {"mirror_lower", Handler<OnMirrorLower>},
  };
}

}  // namespace jaxmg::cuda
