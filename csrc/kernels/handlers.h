// The handlers of the kernels that are written over a provider. Each reads its descriptor once.
#pragma once

#include "ffi/handler.h"
#include "kernels/factorize.h"
#include "kernels/householder.h"
#include "kernels/products.h"

namespace jaxmg {

template <typename T>
Matrix<T> Zeroed(Provider auto& p, ArrayResult result) {
  const Matrix<T> matrix = As<T>(result);
  p.Zero(matrix.data, matrix.rows * matrix.cols);
  return matrix;
}

// The staircase and the other two windows of a call.
template <typename T>
std::pair<Staircase<T>, Windows<3>> ReadStaircase(Provider auto& p, Matrix<T> array,
                                                  const Descriptor& descriptor) {
  constexpr int64_t kFields = kFieldCount<Windows<3>>;
  const std::span<const int32_t> on_host = p.Read(descriptor);
  const auto windows = Unpack<Windows<3>>(on_host, array.cols);
  const int32_t* tops = descriptor.typed_data() + kFields;
  return {Staircase<T>::Of(array, windows[0], tops, on_host.data() + kFields), windows};
}

template <Provider P>
void OnCholeskyPanel(P& p, Array a, Descriptor descriptor, ArrayResult factor, IndexResult info) {
  const auto in = Unpack<Bounds>(p.Read(descriptor));
  WithType(a, [&]<typename T>() {
    CholeskyPanel(p, InPlace<T>(p, a, factor).Window(in), Entries(*info, 1));
  });
}

template <Provider P>
void OnLuPanel(P& p, Array a, Descriptor descriptor, ArrayResult factor, IndexResult swaps,
               IndexResult info) {
  const auto in = Unpack<Bounds>(p.Read(descriptor));
  WithType(a, [&]<typename T>() {
    LuPanel(p, InPlace<T>(p, a, factor).Window(in), swaps->typed_data(), swaps->element_count(),
            Entries(*info, 1));
  });
}

template <Provider P>
void OnSubstitute(P& p, Array x, Array panel, Descriptor descriptor, ArrayResult solved,
                  Option<"lower"> lower, Option<"adjoint"> adjoint,
                  Option<"unit_diagonal"> unit_diagonal) {
  const auto in = Unpack<Windows<2>>(p.Read(descriptor));
  const Triangle triangle = {lower != 0, adjoint ? Op::kAdjoint : Op::kNone, unit_diagonal != 0};
  WithType(x, [&]<typename T>() {
    Substitute(p, InPlace<T>(p, x, solved).Window(in[0]), As<T>(panel).Window(in[1]), triangle);
  });
}

template <Provider P>
void OnAddProduct(P& p, Array c, Array left, Array right, Descriptor descriptor,
                  ArrayResult updated, Option<"sign"> sign, Option<"adjoint_left"> adjoint_left,
                  Option<"adjoint_right"> adjoint_right) {
  const auto in = Unpack<Windows<3>>(p.Read(descriptor));
  WithType(c, [&]<typename T>() {
    AddProduct(p, sign, adjoint_left ? Op::kAdjoint : Op::kNone, As<T>(left).Window(in[1]),
               adjoint_right ? Op::kAdjoint : Op::kNone, As<T>(right).Window(in[2]),
               InPlace<T>(p, c, updated).Window(in[0]));
  });
}

template <Provider P>
void OnTransformRows(P& p, Array x, Array u, Descriptor descriptor, ArrayResult transformed) {
  const auto in = Unpack<Bounds>(p.Read(descriptor));
  WithType(x, [&]<typename T>() {
    TransformRows(p, InPlace<T>(p, x, transformed).Window(in), As<T>(u));
  });
}

template <Provider P>
void OnUpdateStaircase(P& p, Array a, Array left, Array right, Indices picks, Descriptor descriptor,
                       ArrayResult updated, Option<"sign"> sign) {
  WithType(a, [&]<typename T>() {
    const Matrix<T> array = InPlace<T>(p, a, updated);
    const auto [stairs, in] = ReadStaircase(p, array, descriptor);
    const int32_t* own = Entries(picks, array.cols) + in[0].Within(array.rows, array.cols).left;
    UpdateStaircase(p, stairs, As<T>(left).Window(in[1]), As<T>(right).Window(in[2]), own, sign);
  });
}

template <Provider P>
void OnMultiplyStaircase(P& p, Array a, Array x, Array y, Descriptor descriptor, ArrayResult down,
                         ArrayResult across) {
  WithType(a, [&]<typename T>() {
    RequireSameShape(As<T>(y), As<T>(down));
    RequireSameShape(As<T>(x), As<T>(across));
    const auto [stairs, in] = ReadStaircase(p, As<T>(a), descriptor);
    MultiplyStaircase(p, stairs, As<T>(x).Window(in[1]), As<T>(y).Window(in[2]),
                      Zeroed<T>(p, down).Window(in[2]), Zeroed<T>(p, across).Window(in[1]));
  });
}

template <Provider P>
void OnApplyReflectors(P& p, Array x, Array v, Array tau, Descriptor descriptor,
                       ArrayResult reflected) {
  const auto in = Unpack<Windows<2>>(p.Read(descriptor));
  WithType(x, [&]<typename T>() {
    const Matrix<T> reflectors = As<T>(v).Window(in[1]);
    Require(As<T>(tau).rows >= reflectors.cols, "each reflector needs its tau");
    ApplyReflectors(p, InPlace<T>(p, x, reflected).Window(in[0]), reflectors, As<T>(tau).data);
  });
}

template <Provider P>
void OnDelayReflection(P& p, Array left, Array right, Array v, Array y, Array t,
                       Descriptor descriptor, ArrayResult new_left, ArrayResult new_right) {
  const auto in = Unpack<Windows<4>>(p.Read(descriptor));
  WithType(left, [&]<typename T>() {
    DelayReflection(p, InPlace<T>(p, left, new_left).Window(in[0]),
                    InPlace<T>(p, right, new_right).Window(in[1]), As<T>(v).Window(in[2]),
                    As<T>(y).Window(in[3]), As<T>(t));
  });
}

template <Provider P>
HandlerTable HandlersOverProvider() {
  return {
      {"cholesky_panel", Handler<OnCholeskyPanel<P>>},
      {"lu_panel", Handler<OnLuPanel<P>>},
      {"substitute", Handler<OnSubstitute<P>>},
      {"add_product", Handler<OnAddProduct<P>>},
      {"transform_rows", Handler<OnTransformRows<P>>},
      {"update_staircase", Handler<OnUpdateStaircase<P>>},
      {"multiply_staircase", Handler<OnMultiplyStaircase<P>>},
      {"apply_reflectors", Handler<OnApplyReflectors<P>>},
      {"delay_reflection", Handler<OnDelayReflection<P>>},
  };
}

}  // namespace jaxmg
