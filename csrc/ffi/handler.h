// Makes an XLA FFI handler of a function, from the types of its parameters.
//
// The first parameter is the platform's provider. Operands, results and options follow in the
// order that `kernel` in Python gives them.
#pragma once

#include <algorithm>
#include <map>
#include <string>
#include <tuple>
#include <utility>

#include "ffi/buffers.h"

namespace jaxmg {

template <size_t kLength>
struct OptionName {
  constexpr OptionName(const char (&name)[kLength]) { std::copy_n(name, kLength, text); }
  char text[kLength];
};

// A keyword argument of the kernel.
template <OptionName kName>
struct Option {
  Option(int32_t given) : value(given) {}
  operator int32_t() const { return value; }
  int32_t value;
};

namespace binding {

template <class Parameter>
struct Next {
  template <class Binding>
  static auto Add(Binding&& binding) {
    return std::move(binding).template Arg<Parameter>();
  }
};

template <class Buffer>
struct Next<ffi::Result<Buffer>> {
  template <class Binding>
  static auto Add(Binding&& binding) {
    return std::move(binding).template Ret<Buffer>();
  }
};

template <>
struct Next<ffi::RemainingRets> {
  template <class Binding>
  static auto Add(Binding&& binding) {
    return std::move(binding).RemainingRets();
  }
};

template <OptionName kName>
struct Next<Option<kName>> {
  template <class Binding>
  static auto Add(Binding&& binding) {
    return std::move(binding).template Attr<int32_t>(kName.text);
  }
};

template <class Binding, class Parameter>
auto operator+(Binding&& binding, Next<Parameter>) {
  return Next<Parameter>::Add(std::move(binding));
}

// Splits what XLA passes into the provider's part, which its Bind() asks for, and the function's.
template <class Provider, class... Parameters, class... Context>
auto Caller(void (*function)(Provider&, Parameters...), std::tuple<Context...>*) {
  return [function](Context... context, Parameters... parameters) {
    try {
      Provider provider(std::move(context)...);
      function(provider, std::move(parameters)...);
      return ffi::Error::Success();
    } catch (const std::exception& error) {
      return ffi::Error::Internal(Text("jaxmg's ", Provider::kName, " kernel: ", error.what()));
    }
  };
}

template <class Provider, class... Parameters>
auto* Bind(void (*function)(Provider&, Parameters...)) {
  typename Provider::Context* context = nullptr;
  return (Provider::Bind() + ... + Next<Parameters>()).To(Caller(function, context)).release();
}

}  // namespace binding

template <auto kFunction>
XLA_FFI_Error* Handler(XLA_FFI_CallFrame* frame) {
  static const auto* handler = binding::Bind(kFunction);
  return handler->Call(frame);
}

// By the name of the kernel in Python.
using HandlerTable = std::map<std::string, XLA_FFI_Handler*>;

}  // namespace jaxmg
