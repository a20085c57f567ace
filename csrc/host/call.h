// Turns a kernel into an XLA FFI handler.
#pragma once

#include <cstring>
#include <stdexcept>

#include "host/blas_threads.h"
#include "host/matrix.h"
#include "xla/ffi/api/ffi.h"

namespace jaxmg::host {

namespace ffi = xla::ffi;

// The buffers of one call. An array of shape (..., n) is seen as a column-major matrix of n rows.
class Call {
 public:
  Call(ffi::RemainingArgs arguments, ffi::RemainingRets results, ffi::Dictionary options)
      : arguments_(arguments), results_(results), options_(options) {}

  template <typename T>
  Matrix<T> In(size_t argument) const {
    return View<T>(Argument(argument));
  }

  template <typename T>
  Matrix<T> Out(size_t result) const {
    return View<T>(*Checked(results_.get<ffi::AnyBuffer>(result)));
  }

  template <typename T>
  Matrix<T> Zeroed(size_t result) const {
    const Matrix<T> out = Out<T>(result);
    std::fill_n(out.data, out.rows * out.cols, T(0));
    return out;
  }

  // Result i, holding argument i. XLA makes them one buffer wherever it can.
  template <typename T>
  Matrix<T> InOut(size_t i) const {
    const Matrix<T> in = In<T>(i), out = Out<T>(i);
    if (in.data != out.data) Copy(in, out);
    return out;
  }

  int32_t Option(const char* name) const { return Checked(options_.get<int32_t>(name)); }
  bool Flag(size_t argument) const { return *In<bool>(argument).data; }
  const int32_t* Indices(size_t argument) const { return In<int32_t>(argument).data; }
  int64_t Index(size_t argument) const { return *Indices(argument); }
  int64_t Dimension(size_t argument, size_t axis) const {
    return Argument(argument).dimensions()[axis];
  }

  // Calls body.operator()<T>() with the type of the first argument.
  template <typename Body>
  void WithRealType(Body body) const {
    if (Argument(0).element_type() == ffi::F32) return body.template operator()<float>();
    if (Argument(0).element_type() == ffi::F64) return body.template operator()<double>();
    throw std::invalid_argument("the kernel does not support this type");
  }

  template <typename Body>
  void WithType(Body body) const {
    if (Argument(0).element_type() == ffi::C64)
      return body.template operator()<std::complex<float>>();
    if (Argument(0).element_type() == ffi::C128)
      return body.template operator()<std::complex<double>>();
    WithRealType(body);
  }

 private:
  template <typename Value>
  static Value Checked(ffi::ErrorOr<Value> value) {
    if (value.has_error()) throw std::invalid_argument(value.error().message());
    return *value;
  }

  ffi::AnyBuffer Argument(size_t i) const { return Checked(arguments_.get<ffi::AnyBuffer>(i)); }

  template <typename T>
  static Matrix<T> View(ffi::AnyBuffer buffer) {
    if (ffi::ByteWidth(buffer.element_type()) != sizeof(T)) {
      throw std::invalid_argument("a buffer has the wrong type");
    }
    const int64_t rows = buffer.dimensions().size() == 0 ? 1 : buffer.dimensions().back();
    const int64_t stride = std::max<int64_t>(rows, 1), count = buffer.element_count();
    return {static_cast<T*>(buffer.untyped_data()), rows, count / stride, stride};
  }

  ffi::RemainingArgs arguments_;
  ffi::RemainingRets results_;
  ffi::Dictionary options_;
};

template <void (*kKernel)(const Call&)>
XLA_FFI_Error* Handler(XLA_FFI_CallFrame* frame) {
  static const auto* handler =
      ffi::Ffi::Bind()
          .RemainingArgs()
          .RemainingRets()
          .Attrs()
          .To([](ffi::RemainingArgs arguments, ffi::RemainingRets results,
                 ffi::Dictionary options) {
            try {
              const Call call(arguments, results, options);
              const BlasThreadShare share(call.Option("sharers"));
              kKernel(call);
              return ffi::Error::Success();
            } catch (const std::exception& error) {
              return ffi::Error::Internal(std::string("jaxmg CPU kernel: ") + error.what());
            }
          })
          .release();
  return handler->Call(frame);
}

}  // namespace jaxmg::host
