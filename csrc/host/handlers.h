// The FFI handlers of the native kernels.
#pragma once

#include <map>
#include <string>

#include "xla/ffi/api/c_api.h"

namespace jaxmg::host {

// By the name of the kernel's lax form, whose arguments and results each one shares.
std::map<std::string, XLA_FFI_Handler*> Handlers();

}  // namespace jaxmg::host
