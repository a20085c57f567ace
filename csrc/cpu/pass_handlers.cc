#include "cpu/handlers.h"
#include "cpu/provider.h"
#include "cpu/reorder.h"
#include "cpu/survey.h"
#include "kernels/handlers.h"

namespace jaxmg::cpu {
namespace {

void OnSurveyRows(Cpu& cpu, Array rows, Array p, Array q, ArrayResult scale,
                  ArrayResult squared_norm, ArrayResult sum_of_parts, ArrayResult times_p,
                  ArrayResult q_times) {
  WithType(rows, [&]<typename T>() {
    Survey<T> survey(As<T>(q), As<T>(p), Zeroed<T>(cpu, q_times), Zeroed<T>(cpu, times_p));
    survey.Pass(As<T>(rows));
    *As<Real<T>>(scale).data = survey.scale();
    *As<Real<T>>(squared_norm).data = survey.squared_norm();
    *As<Real<T>>(sum_of_parts).data = survey.sum_of_parts();
  });
}

void OnLongestHead(Cpu&, Array rows, Indices lengths, Array scale, ArrayResult longest) {
  WithType(rows, [&]<typename T>() {
    *As<Real<T>>(longest).data =
        LongestHead(As<T>(rows), Entries(lengths, As<T>(rows).cols), *As<Real<T>>(scale).data);
  });
}

void OnFilled(Cpu&, Array value, ArrayResult result) {
  WithType(value, [&]<typename T>() {
    const Matrix<T> out = InHugePages(As<T>(result));
    std::fill_n(out.data, out.rows * out.cols, *As<T>(value).data);
  });
}

void OnCopied(Cpu&, Array array, ArrayResult copy) {
  WithType(array, [&]<typename T>() { Copy(As<T>(array), InHugePages(As<T>(copy))); });
}

void OnPackStrip(Cpu& cpu, Array rows, Indices wanted, Descriptor descriptor, ArrayResult packed) {
  const auto [start, count] = Unpack<Integers<2>>(cpu.Read(descriptor));
  WithType(rows, [&, start = start, count = count]<typename T>() {
    const Matrix<T> out = As<T>(packed);
    PackStrip(As<T>(rows).RowsFrom(start).Cols(0, count), Entries(wanted, out.cols), out);
  });
}

void OnUnpackStrip(Cpu& cpu, Array rows, Array parcels, Indices source, Descriptor descriptor,
                   ArrayResult unpacked) {
  const auto [start, seen, count] = Unpack<Integers<3>>(cpu.Read(descriptor));
  WithType(rows, [&, start = start, seen = seen, count = count]<typename T>() {
    const Matrix<T> packed = As<T>(parcels), all = InPlace<T>(cpu, rows, unpacked);
    UnpackStrip(all.Rows(start + seen, start + packed.rows), packed.RowsFrom(seen),
                Entries(source, all.cols), count);
  });
}

void OnTakeColumns(Cpu&, Array rows, Indices wanted, ArrayResult taken) {
  WithType(rows, [&]<typename T>() {
    TakeColumns(As<T>(rows), Entries(wanted, As<T>(taken).cols), As<T>(taken));
  });
}

void OnSwapsToPermutation(Cpu&, Indices swaps, IndexResult permutation) {
  const size_t count = swaps.element_count();
  SwapsToPermutation({swaps.typed_data(), count}, Entries(*permutation, count));
}

}  // namespace

HandlerTable PassHandlers() {
  return {
      {"survey_rows", Handler<OnSurveyRows>},
      {"longest_head", Handler<OnLongestHead>},
      {"filled", Handler<OnFilled>},
      {"copied", Handler<OnCopied>},
      {"pack_strip", Handler<OnPackStrip>},
      {"unpack_strip", Handler<OnUnpackStrip>},
      {"take_columns", Handler<OnTakeColumns>},
      {"swaps_to_permutation", Handler<OnSwapsToPermutation>},
  };
}

}  // namespace jaxmg::cpu
