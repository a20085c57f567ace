#include "cpu/apply_groups.h"
#include "cpu/chase.h"
#include "cpu/handlers.h"
#include "cpu/panel.h"
#include "cpu/provider.h"
#include "cpu/reorder.h"
#include "kernels/handlers.h"
#include "kernels/shapes.h"

namespace jaxmg::cpu {
namespace {

void OnSwapRows(Cpu& cpu, Array a, Indices swaps, Descriptor descriptor, ArrayResult swapped) {
  const auto in = Unpack<Bounds>(cpu.Read(descriptor));
  WithType(a, [&]<typename T>() {
    SwapRows(InPlace<T>(cpu, a, swapped).Window(in), {swaps.typed_data(), swaps.element_count()});
  });
}

void OnFactorPanel(Cpu& cpu, Array a, Descriptor descriptor, ArrayResult factor, ArrayResult t) {
  const auto in = Unpack<Bounds>(cpu.Read(descriptor));
  WithType(a, [&]<typename T>() {
    const Matrix<T> panel = InPlace<T>(cpu, a, factor).Window(in), compact = Zeroed<T>(cpu, t);
    if (panel.Empty()) return;
    Require(panel.cols <= std::min(compact.rows, compact.cols), "the panel is wider than T");
    FactorPanel(cpu, panel, compact);
  });
}

void OnChaseBulges(Cpu& cpu, Array band, Array blocks, Indices first_block, ArrayResult chased,
                   ArrayResult filled, Option<"size"> size) {
  const int64_t groups = CheckChase(band, blocks, size);
  WithType(band, [&]<typename T>() {
    ChaseBulges(InPlace<T>(cpu, band, chased), InPlace<T>(cpu, blocks, filled),
                Entries(first_block, groups), size);
  });
}

void OnApplyGroups(Cpu& cpu, Array x, Array blocks, Descriptor descriptor, ArrayResult applied) {
  const GroupShapes shapes = CheckGroups(x, blocks);
  const int64_t first = Clamp(Unpack<int32_t>(cpu.Read(descriptor)), 0, shapes.steps);
  WithType(x, [&]<typename T>() {
    const Matrix<T> vectors = InPlace<T>(cpu, x, applied);
    const int64_t each = shapes.steps * shapes.band;
    for (int64_t k = shapes.groups - 1; k >= 0; --k) {
      ApplyGroup(vectors, shapes.length, As<T>(blocks).Cols(k * each, (k + 1) * each), first + k);
    }
  });
}

}  // namespace

HandlerTable DenseHandlers() {
  HandlerTable handlers = {
      {"swap_rows", Handler<OnSwapRows>},
      {"factor_panel", Handler<OnFactorPanel>},
      {"factor_wide_panel", Handler<OnFactorPanel>},
      {"chase_bulges", Handler<OnChaseBulges>},
      {"apply_groups", Handler<OnApplyGroups>},
  };
  handlers.merge(HandlersOverProvider<Cpu>());
  return handlers;
}

}  // namespace jaxmg::cpu
