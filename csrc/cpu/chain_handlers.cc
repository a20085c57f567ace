#include "cpu/gtsv.h"
#include "cpu/handlers.h"
#include "cpu/provider.h"
#include "cpu/recurrence.h"
#include "cpu/reorder.h"
#include "cpu/segments.h"

namespace jaxmg::cpu {
namespace {

void OnSummariseSteps(Cpu&, Array a, Array b, ArrayResult mantissa, IndexResult exponent,
                      ArrayResult shift, Option<"reverse"> reverse,
                      Option<"transposed"> transposed) {
  WithType(a, [&]<typename T>() {
    SummariseSteps(As<T>(a), As<T>(b), {reverse != 0, transposed != 0}, As<T>(mantissa).data,
                   exponent->typed_data(), As<T>(shift).data);
  });
}

void OnRunSteps(Cpu&, Array a, Array b, Array incoming, ArrayResult x, Option<"reverse"> reverse,
                Option<"transposed"> transposed) {
  WithType(a, [&]<typename T>() {
    RunSteps(As<T>(a), As<T>(b), As<T>(incoming).data, {reverse != 0, transposed != 0},
             InHugePages(As<T>(x)));
  });
}

template <typename T>
Systems<T> SystemsOf(Array b, Array dl, Array d, Array du, Array links) {
  return {As<T>(b), As<T>(dl), As<T>(d), As<T>(du), As<T>(links)};
}

void OnSolveWhole(Cpu&, Array b, Array dl, Array d, Array du, Array links, ArrayResult x,
                  IndexResult status) {
  WithType(b, [&]<typename T>() {
    SolveWhole(SystemsOf<T>(b, dl, d, du, links), InHugePages(As<T>(x)), status->typed_data());
  });
}

void OnEliminateRows(Cpu& cpu, Array entering, Array b, Array dl, Array d, Array du, Array links,
                     ArrayResult leaving, ArrayResult upper, ArrayResult y) {
  WithType(entering, [&]<typename T>() {
    EliminateRows(SystemsOf<T>(b, dl, d, du, links), InPlace<T>(cpu, entering, leaving),
                  InHugePages(As<T>(upper)), InHugePages(As<T>(y)));
  });
}

void OnSubstituteRows(Cpu& cpu, Array entering, Array y, Array upper, ArrayResult leaving,
                      ArrayResult x) {
  WithType(entering, [&]<typename T>() {
    SubstituteRows(InPlace<T>(cpu, y, x), As<T>(upper), InPlace<T>(cpu, entering, leaving));
  });
}

void OnOutlineSegments(Cpu&, Array x, Array ends, Array b, Array dl, Array d, Array du, Array links,
                       ArrayResult new_b, ArrayResult new_dl, ArrayResult new_d, ArrayResult new_du,
                       Option<"length"> length) {
  WithType(x, [&]<typename T>() {
    OutlineSegments<T>({SystemsOf<T>(b, dl, d, du, links), As<T>(x), As<T>(ends), length},
                       SystemsOf<T>(*new_b, *new_dl, *new_d, *new_du, links));
  });
}

void OnFillSegments(Cpu&, Array ends, Array b, Array dl, Array d, Array du, Array links,
                    ArrayResult x, ArrayResult measures, Option<"length"> length) {
  WithType(ends, [&]<typename T>() {
    FillSegments<T>({SystemsOf<T>(b, dl, d, du, links), InHugePages(As<T>(x)), {}, length},
                    As<T>(ends), As<Real<T>>(measures));
  });
}

void OnCorrectSegments(Cpu& cpu, Array x, Array ends, Array steps, Array b, Array dl, Array d,
                       Array du, Array links, ArrayResult corrected, ArrayResult progress,
                       Option<"length"> length) {
  WithType(x, [&]<typename T>() {
    CorrectSegments<T>(
        {SystemsOf<T>(b, dl, d, du, links), InPlace<T>(cpu, x, corrected), As<T>(ends), length},
        As<T>(steps), As<Real<T>>(progress));
  });
}

}  // namespace

HandlerTable ChainHandlers() {
  return {
      {"summarise_steps", Handler<OnSummariseSteps>},
      {"run_steps", Handler<OnRunSteps>},
      {"solve_whole", Handler<OnSolveWhole>},
      {"eliminate_rows", Handler<OnEliminateRows>},
      {"substitute_rows", Handler<OnSubstituteRows>},
      {"outline_segments", Handler<OnOutlineSegments>},
      {"fill_segments", Handler<OnFillSegments>},
      {"correct_segments", Handler<OnCorrectSegments>},
  };
}

}  // namespace jaxmg::cpu
