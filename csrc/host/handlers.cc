#include "host/handlers.h"

#include "host/apply_group.h"
#include "host/call.h"
#include "host/chase.h"
#include "host/factorize.h"
#include "host/hermitian.h"
#include "host/householder.h"
#include "host/leaves.h"
#include "host/merge.h"
#include "host/recurrence.h"
#include "host/reorder.h"
#include "host/secular.h"
#include "host/substitute.h"
#include "host/survey.h"
#include "host/tridiagonal.h"

namespace jaxmg::host {
namespace {

void OnFactorPanel(const Call& call) {
  call.WithType(
      [&]<typename T>() { FactorPanel(call.InOut<T>(0), call.Index(1), call.Zeroed<T>(1)); });
}

void OnApplyReflectors(const Call& call) {
  call.WithType([&]<typename T>() {
    ApplyReflectors(call.InOut<T>(0), call.In<T>(1), call.In<T>(2).data, call.Index(3));
  });
}

void OnHermitianProduct(const Call& call) {
  call.WithType([&]<typename T>() {
    HermitianProduct(call.In<T>(0), call.In<T>(1), call.Indices(2), call.Index(3),
                     call.Zeroed<T>(0));
  });
}

void OnReflectBothSides(const Call& call) {
  call.WithType([&]<typename T>() {
    ReflectBothSides(call.InOut<T>(0), call.In<T>(1), call.In<T>(2), call.In<T>(3), call.Indices(4),
                     call.Index(5));
  });
}

void OnChaseBulges(const Call& call) {
  call.WithType([&]<typename T>() {
    ChaseBulges(call.InOut<T>(0), call.InOut<T>(1), call.Indices(2), call.Index(3));
  });
}

void OnApplyGroup(const Call& call) {
  call.WithType([&]<typename T>() {
    ApplyGroup(call.InOut<T>(0), call.Dimension(0, 1), call.In<T>(1), call.Index(2));
  });
}

void OnSolveLeaves(const Call& call) {
  call.WithRealType(
      [&]<typename T>() { SolveLeaves(call.InOut<T>(0), call.In<T>(1), call.Out<T>(1)); });
}

void OnMergeStrip(const Call& call) {
  call.WithRealType([&]<typename T>() {
    MergeStrip(call.InOut<T>(0), call.In<T>(1), call.In<T>(2), call.Dimension(2, 1), call.Index(3));
  });
}

void OnSecularRoots(const Call& call) {
  call.WithRealType([&]<typename T>() {
    SecularRoots(call.In<T>(0), call.In<T>(1), call.In<T>(2), call.In<bool>(3), call.Out<T>(0),
                 call.Out<T>(1));
  });
}

// The columns that a panel kernel factors.
template <typename T>
Matrix<T> PanelOf(const Call& call) {
  return TileColumns(call.InOut<T>(0), call.Index(1), call.Index(2), call.Option("tile"));
}

// The columns that an update kernel changes.
template <typename T>
OwnColumns<T> TargetOf(const Call& call) {
  return OwnColumns<T>{call.InOut<T>(0), call.Indices(2)}.Within(call.Index(4), call.Index(5));
}

void OnCholeskyPanel(const Call& call) {
  call.WithType([&]<typename T>() {
    const Matrix<T> columns = PanelOf<T>(call);
    *call.Out<int32_t>(1).data = call.Flag(3) ? CholeskyPanel(columns, call.Index(2)) : 0;
  });
}

void OnCholeskyUpdate(const Call& call) {
  call.WithType([&]<typename T>() {
    const int64_t start = call.Index(3);
    CholeskyUpdate(TargetOf<T>(call), SentPanel(call.In<T>(1), start), start);
  });
}

void OnAddOuterProduct(const Call& call) {
  call.WithType([&]<typename T>() {
    AddOuterProduct(call.InOut<T>(0).Rows(0, call.Index(3)), call.In<T>(1), call.Indices(2));
  });
}

void OnLuPanel(const Call& call) {
  call.WithType([&]<typename T>() {
    const Matrix<T> columns = PanelOf<T>(call);
    const std::span swaps(call.Zeroed<int32_t>(2).data, call.Option("tile"));
    *call.Out<int32_t>(1).data = call.Flag(3) ? LuPanel(columns, call.Index(2), swaps) : 0;
  });
}

void OnLuUpdate(const Call& call) {
  call.WithType([&]<typename T>() {
    const int64_t start = call.Index(3);
    LuUpdate(TargetOf<T>(call), SentPanel(call.In<T>(1), start), start, call.Indices(6));
  });
}

void OnSubstituteTile(const Call& call) {
  const Triangle triangle = {call.Option("lower") != 0, call.Option("adjoint") != 0,
                             call.Option("unit_diagonal") != 0};
  call.WithType([&]<typename T>() {
    const int64_t start = call.Index(3);
    const Matrix<T> columns = TileColumns(call.In<T>(1), call.Index(2), start, call.Option("tile"));
    SubstituteTile(call.InOut<T>(0).Cols(0, call.Index(4)), columns, start, triangle);
  });
}

void OnSurveyRows(const Call& call) {
  call.WithType([&]<typename T>() {
    Survey<T> survey(call.In<T>(2), call.In<T>(1), call.Zeroed<T>(3), call.Zeroed<T>(2));
    survey.Pass(call.In<T>(0));
    *call.Out<Real<T>>(0).data = survey.scale();
    *call.Out<Real<T>>(1).data = survey.squared_norm();
  });
}

void OnFilled(const Call& call) {
  call.WithType([&]<typename T>() {
    const Matrix<T> out = InHugePages(call.Out<T>(0));
    std::fill_n(out.data, out.rows * out.cols, *call.In<T>(0).data);
  });
}

void OnCopied(const Call& call) {
  call.WithType([&]<typename T>() { Copy(call.In<T>(0), InHugePages(call.Out<T>(0))); });
}

void OnPackStrip(const Call& call) {
  call.WithType([&]<typename T>() {
    const Matrix<T> strip = call.In<T>(0).RowsFrom(call.Index(2)).Cols(0, call.Index(3));
    PackStrip(strip, call.Indices(1), call.Out<T>(0));
  });
}

void OnUnpackStrip(const Call& call) {
  call.WithType([&]<typename T>() {
    const Matrix<T> packed = call.In<T>(1);
    const int64_t start = call.Index(3), seen = call.Index(4);
    UnpackStrip(call.InOut<T>(0).Rows(start + seen, start + packed.rows), packed.RowsFrom(seen),
                call.Indices(2), call.Index(5));
  });
}

void OnTakeColumns(const Call& call) {
  call.WithType([&]<typename T>() { TakeColumns(call.In<T>(0), call.Indices(1), call.Out<T>(0)); });
}

void OnSwapsToPermutation(const Call& call) {
  SwapsToPermutation(std::span(call.Indices(0), call.Dimension(0, 0)), call.Out<int32_t>(0).data);
}

Steps StepsOf(const Call& call) {
  return {call.Option("reverse") != 0, call.Option("transposed") != 0};
}

void OnSummariseSteps(const Call& call) {
  call.WithType([&]<typename T>() {
    SummariseSteps(call.In<T>(0), call.In<T>(1), StepsOf(call), call.Out<T>(0).data,
                   call.Out<int32_t>(1).data, call.Out<T>(2).data);
  });
}

void OnRunSteps(const Call& call) {
  call.WithType([&]<typename T>() {
    RunSteps(call.In<T>(0), call.In<T>(1), call.In<T>(2).data, StepsOf(call),
             InHugePages(call.Out<T>(0)));
  });
}

template <typename T>
Systems<T> SystemsOf(const Call& call) {
  return {call.In<T>(0), call.In<T>(1), call.In<T>(2), call.In<T>(3)};
}

void OnSolveWhole(const Call& call) {
  call.WithType([&]<typename T>() { SolveWhole(SystemsOf<T>(call), InHugePages(call.Out<T>(0))); });
}

void OnEliminateInner(const Call& call) {
  call.WithType([&]<typename T>() {
    EliminateInner(SystemsOf<T>(call), call.In<T>(4), InHugePages(call.Out<T>(0)),
                   InHugePages(call.Out<T>(1)), call.Out<T>(2));
  });
}

void OnSubstituteInner(const Call& call) {
  call.WithType([&]<typename T>() {
    SubstituteInner(call.InOut<T>(0), call.In<T>(1), call.In<T>(2), call.Dimension(0, 1));
  });
}

}  // namespace

std::map<std::string, XLA_FFI_Handler*> Handlers() {
  return {
      {"factor_panel", Handler<OnFactorPanel>},
      {"apply_reflectors", Handler<OnApplyReflectors>},
      {"hermitian_product", Handler<OnHermitianProduct>},
      {"reflect_both_sides", Handler<OnReflectBothSides>},
      {"chase_bulges", Handler<OnChaseBulges>},
      {"apply_group", Handler<OnApplyGroup>},
      {"solve_leaves", Handler<OnSolveLeaves>},
      {"merge_strip", Handler<OnMergeStrip>},
      {"secular_roots", Handler<OnSecularRoots>},
      {"cholesky_panel", Handler<OnCholeskyPanel>},
      {"cholesky_update", Handler<OnCholeskyUpdate>},
      {"add_outer_product", Handler<OnAddOuterProduct>},
      {"lu_panel", Handler<OnLuPanel>},
      {"lu_update", Handler<OnLuUpdate>},
      {"substitute_tile", Handler<OnSubstituteTile>},
      {"survey_rows", Handler<OnSurveyRows>},
      {"filled", Handler<OnFilled>},
      {"copied", Handler<OnCopied>},
      {"pack_strip", Handler<OnPackStrip>},
      {"unpack_strip", Handler<OnUnpackStrip>},
      {"take_columns", Handler<OnTakeColumns>},
      {"swaps_to_permutation", Handler<OnSwapsToPermutation>},
      {"summarise_steps", Handler<OnSummariseSteps>},
      {"run_steps", Handler<OnRunSteps>},
      {"solve_whole", Handler<OnSolveWhole>},
      {"eliminate_inner", Handler<OnEliminateInner>},
      {"substitute_inner", Handler<OnSubstituteInner>},
  };
}

}  // namespace jaxmg::host
