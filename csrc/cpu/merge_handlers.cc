#include "cpu/deflation.h"
#include "cpu/handlers.h"
#include "cpu/leaves.h"
#include "cpu/merge.h"
#include "cpu/provider.h"
#include "cpu/secular.h"
#include "kernels/shapes.h"

namespace jaxmg::cpu {
namespace {

template <typename T>
Table<T> AsTable(const Array& array, int64_t slots, int64_t pairs, int64_t fewest_fields) {
  const Table<T> table{As<T>(array).data, Dimension(array, 0), Dimension(array, 1),
                       Dimension(array, 2)};
  Require(table.slots == slots && table.pairs == pairs && table.fields >= fewest_fields,
          "a table does not fit the poles");
  return table;
}

// The first of the `count` slots from `start` on, which must be among the `slots`.
int64_t Within(int64_t start, int64_t count, int64_t slots) {
  Require(0 <= start && start + count <= slots, "there are no such slots");
  return start;
}

int64_t FirstSlot(Cpu& cpu, const Descriptor& part, int64_t count, int64_t slots) {
  return Within(Unpack<int32_t>(cpu.Read(part)) * count, count, slots);
}

void OnTear(Cpu&, Array diagonal, Array subdiagonal, ArrayResult diagonals,
            ArrayResult subdiagonals, ArrayResult scale) {
  const int64_t size = diagonal.element_count();
  Require(int64_t(subdiagonal.element_count()) == size - 1, "the diagonals do not fit");
  WithRealType(diagonal, [&]<typename T>() {
    *As<T>(scale).data = Tear(size, As<T>(diagonal).data, As<T>(subdiagonal).data, As<T>(diagonals),
                              As<T>(subdiagonals));
  });
}

void OnDeflate(Cpu& cpu, Array halves, Array couplings, Descriptor part, ArrayResult poles,
               ArrayResult weights, ArrayResult below, ffi::Result<Flags> is_root,
               ArrayResult mirror, ArrayResult direction) {
  WithRealType(halves, [&]<typename T>() {
    const Matrix<T> all = As<T>(poles), own = As<T>(below), mirrors = As<T>(mirror),
                    directions = As<T>(direction);
    const Matrix<bool> flags = Shaped<bool>(*is_root);
    const Table<T> table = AsTable<T>(halves, all.rows / 2, 2 * all.cols, 3);
    const int64_t first = FirstSlot(cpu, part, own.rows, all.rows);
    for (int64_t pair = 0; pair < all.cols; ++pair) {
      const Deflation<T> deflation(table, pair, As<T>(couplings).data[pair], all.Column(pair),
                                   As<T>(weights).Column(pair));
      Vectorized<32>([&]<int>() {
        for (int64_t k = 0; k < own.rows; ++k) {
          deflation.Describe(first + k, own(k, pair), flags(k, pair), mirrors(k, pair),
                             directions(k, pair));
        }
      });
    }
  });
}

void OnExactZ(Cpu& cpu, Array poles, Array roots, Array direction, Descriptor part, ArrayResult z) {
  WithRealType(poles, [&]<typename T>() {
    const Matrix<T> all = As<T>(poles), units = As<T>(direction);
    const Table<T> table = AsTable<T>(roots, all.rows, all.cols, 4),
                   found = AsTable<T>(*z, units.rows, all.cols, 1);
    const int64_t first = FirstSlot(cpu, part, units.rows, all.rows);
    for (int64_t pair = 0; pair < all.cols; ++pair) {
      const ExactWeights<T> weights(all.Column(pair), table, pair);
      Vectorized<32>([&]<int>() {
        for (int64_t k = 0; k < units.rows; ++k) {
          const T unit = units(k, pair);
          *found.At(k, pair) = unit == 0 ? 0 : unit * std::sqrt(weights.Of(all(first + k, pair)));
        }
      });
    }
  });
}

void OnMergedSpectra(Cpu& cpu, Array poles, Array roots, Array z, Array halves, Descriptor part,
                     ArrayResult spectra) {
  WithRealType(poles, [&]<typename T>() {
    const Matrix<T> all = As<T>(poles);
    const Table<T> of_roots = AsTable<T>(roots, all.rows, all.cols, 4),
                   of_z = AsTable<T>(z, all.rows, all.cols, 1),
                   of_halves = AsTable<T>(halves, all.rows / 2, 2 * all.cols, 3),
                   found = AsTable<T>(*spectra, Dimension(*spectra, 0), all.cols, 4);
    const int64_t first = FirstSlot(cpu, part, found.slots, all.rows);
    Vectorized<32>([&]<int>() {
      for (int64_t pair = 0; pair < all.cols; ++pair) {
        MergedSpectra(all.Column(pair), of_roots, of_z, of_halves, pair, first, found);
      }
    });
  });
}

void OnMergeColumns(Cpu& cpu, Array poles, Array roots, Array z, Array spectra, Indices slots,
                    Descriptor start, ArrayResult columns) {
  const int64_t count = Dimension(*columns, 1);
  const int32_t* wanted =
      slots.typed_data() + Within(Unpack<int32_t>(cpu.Read(start)), count, slots.element_count());
  WithRealType(poles, [&]<typename T>() {
    const Matrix<T> all = As<T>(poles), u = As<T>(columns);
    const Table<T> scales = AsTable<T>(spectra, all.rows, all.cols, 4);
    for (int64_t pair = 0; pair < all.cols; ++pair) {
      const MergeVectors<T> vectors(all.Column(pair), AsTable<T>(roots, all.rows, all.cols, 4),
                                    AsTable<T>(z, all.rows, all.cols, 1), pair);
      Vectorized<32>([&]<int>() {
        for (int64_t k = 0; k < count; ++k) {
          const int64_t slot = Clamp(wanted[k], 0, all.rows - 1);
          vectors.Write(slot, scales.At(slot, pair)[kScale], u.Column(pair * count + k));
        }
      });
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

HandlerTable MergeHandlers() {
  return {
      {"tear", Handler<OnTear>},
      {"solve_leaves", Handler<OnSolveLeaves>},
      {"deflate", Handler<OnDeflate>},
      {"secular_roots", Handler<OnSecularRoots>},
      {"exact_z", Handler<OnExactZ>},
      {"merged_spectra", Handler<OnMergedSpectra>},
      {"merge_columns", Handler<OnMergeColumns>},
      {"merge_strip", Handler<OnMergeStrip>},
  };
}

}  // namespace jaxmg::cpu
