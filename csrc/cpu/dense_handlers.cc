#include "cpu/apply_groups.h"
#include "cpu/chase.h"
#include "cpu/handlers.h"
#include "cpu/leaves.h"
#include "cpu/merge.h"
#include "cpu/panel.h"
#include "cpu/provider.h"
#include "cpu/reorder.h"
#include "cpu/secular.h"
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

void OnSolveLeaves(Cpu& cpu, Array diagonals, Array subdiagonals, ArrayResult values,
                   ArrayResult vectors) {
  WithRealType(diagonals, [&]<typename T>() {
    SolveLeaves(InPlace<T>(cpu, diagonals, values), As<T>(subdiagonals), As<T>(vectors));
  });
}

void OnMergeStrip(Cpu& cpu, Array merged, Array z, Array u, Descriptor descriptor,
                  ArrayResult extended) {
  const auto start = Unpack<int32_t>(cpu.Read(descriptor));
  WithRealType(merged, [&]<typename T>() {
    MergeStrip(InPlace<T>(cpu, merged, extended), As<T>(z), As<T>(u), Dimension(u, 1), start);
  });
}

void OnSecularRoots(Cpu&, Array poles, Array weights, Array below, Flags wanted, ArrayResult origin,
                    ArrayResult offset) {
  WithRealType(poles, [&]<typename T>() {
    CheckSecular<T>(poles, weights, below, wanted, origin, offset);
    SecularRoots(As<T>(poles), As<T>(weights), As<T>(below), Shaped<bool>(wanted), As<T>(origin),
                 As<T>(offset));
  });
}

}  // namespace

HandlerTable DenseHandlers() {
  HandlerTable handlers = {
      {"swap_rows", Handler<OnSwapRows>},         {"factor_panel", Handler<OnFactorPanel>},
      {"chase_bulges", Handler<OnChaseBulges>},   {"apply_groups", Handler<OnApplyGroups>},
      {"solve_leaves", Handler<OnSolveLeaves>},   {"merge_strip", Handler<OnMergeStrip>},
      {"secular_roots", Handler<OnSecularRoots>},
  };
  handlers.merge(HandlersOverProvider<Cpu>());
  return handlers;
}

}  // namespace jaxmg::cpu
