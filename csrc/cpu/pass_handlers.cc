#include "cpu/handlers.h"
#include "cpu/probes.h"
#include "cpu/provider.h"
#include "cpu/reorder.h"
#include "cpu/survey.h"
#include "cpu/symmetry.h"
#include "kernels/handlers.h"

namespace jaxmg::cpu {
namespace {

void OnProbeRows(Cpu& cpu, Array kind, Descriptor descriptor, ArrayResult probes) {
  const auto first = Unpack<int32_t>(cpu.Read(descriptor));
  WithType(kind, [&]<typename T>() {
    const Matrix<T> out = As<T>(probes);
    for (int64_t j = 0; j < out.cols; ++j) {
      for (int64_t i = 0; i < out.rows; ++i) out(i, j) = Probe(j, first + i);
    }
  });
}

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

void OnSurveyVectors(Cpu&, Array v, Array u, ArrayResult scales, ArrayResult norms,
                     ArrayResult one_norms, ArrayResult products) {
  WithType(v, [&]<typename T>() {
    using R = Real<T>;
    const Matrix<T> vectors = As<T>(v), weights = As<T>(u), found = As<T>(products);
    const Matrix<R> scale = As<R>(scales), norm = As<R>(norms), one_norm = As<R>(one_norms);
    Require(vectors.rows == weights.rows, "the vectors differ in length");
    Vectorized<32>([&]<int>() {
      for (int64_t j = 0; j < vectors.cols; ++j) {
        std::tie(scale(0, j), norm(0, j), one_norm(0, j)) =
            SurveyVector(vectors.Column(j), weights, found.Column(j));
      }
    });
  });
}

void OnCompareSides(Cpu&, Array right, Array left, ArrayResult all, ArrayResult gross,
                    ffi::Result<Flags> is_any_gross) {
  WithType(right, [&]<typename T>() {
    RequireSameShape(As<T>(right), As<T>(left));
    Require(As<T>(right).cols >= kProbes, "there are too few probes");
    std::tie(*As<Real<T>>(all).data, *As<Real<T>>(gross).data, *is_any_gross->typed_data()) =
        CompareSides(As<T>(right), As<T>(left));
  });
}

void OnSurveyTriangles(Cpu& cpu, Array rows, Array scale, Descriptor descriptor, ArrayResult sums) {
  const auto [first, count] = Unpack<Integers<2>>(cpu.Read(descriptor));
  WithType(rows, [&, first = first, count = count]<typename T>() {
    const Matrix<T> read = As<T>(rows).Cols(0, Clamp(count, 0, As<T>(rows).cols));
    std::ranges::copy(SurveyTriangles(read, *As<Real<T>>(scale).data, first),
                      As<Real<T>>(sums).data);
  });
}

void OnLongestHead(Cpu&, Array rows, Indices lengths, Array scale, ArrayResult longest) {
  WithType(rows, [&]<typename T>() {
    *As<Real<T>>(longest).data =
        LongestHead(As<T>(rows), Entries(lengths, As<T>(rows).cols), *As<Real<T>>(scale).data);
  });
}

void OnBlank(Cpu&, Array after, ArrayResult result) {
  WithType(after, [&]<typename T>() {
    const Matrix<T> out = InHugePages(As<T>(result));
    std::fill_n(out.data, out.rows * out.cols, T(0));
  });
}

void OnCopied(Cpu&, Array array, ArrayResult copy) {
  WithType(array, [&]<typename T>() { Copy(As<T>(array), InHugePages(As<T>(copy))); });
}

void OnUnstacked(Cpu&, Array array, ffi::RemainingRets members) {
  const auto* from = static_cast<const std::byte*>(array.untyped_data());
  for (size_t k = 0; k < members.size(); ++k) {
    ArrayResult member = members.get<Array>(k).value();
    const size_t bytes = member->size_bytes();
    Require(bytes * members.size() == array.size_bytes(), "the members do not fit the stack");
    std::copy_n(from + k * bytes, bytes, static_cast<std::byte*>(member->untyped_data()));
  }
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
    const int32_t* entries = Entries(wanted, As<T>(taken).cols);
    const Matrix<T> from = As<T>(rows), to = As<T>(taken);
    Vectorized<32>([&]<int>() { TakeColumns(from, entries, to); });
  });
}

void OnSwapsToPermutation(Cpu&, Indices swaps, IndexResult permutation) {
  const size_t count = swaps.element_count();
  SwapsToPermutation({swaps.typed_data(), count}, Entries(*permutation, count));
}

}  // namespace

HandlerTable PassHandlers() {
  return {
      {"probe_rows", Handler<OnProbeRows>},
      {"survey_rows", Handler<OnSurveyRows>},
      {"survey_vectors", Handler<OnSurveyVectors>},
      {"compare_sides", Handler<OnCompareSides>},
      {"survey_triangles", Handler<OnSurveyTriangles>},
      {"longest_head", Handler<OnLongestHead>},
      {"blank", Handler<OnBlank>},
      {"copied", Handler<OnCopied>},
      {"unstacked", Handler<OnUnstacked>},
      {"pack_strip", Handler<OnPackStrip>},
      {"unpack_strip", Handler<OnUnpackStrip>},
      {"take_columns", Handler<OnTakeColumns>},
      {"swaps_to_permutation", Handler<OnSwapsToPermutation>},
  };
}

}  // namespace jaxmg::cpu
