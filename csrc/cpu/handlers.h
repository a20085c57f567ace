// The FFI handlers of the kernels' CPU forms.
#pragma once

#include "ffi/handler.h"

namespace jaxmg::cpu {

HandlerTable DenseHandlers();
HandlerTable MergeHandlers();  // of divide and conquer
HandlerTable PassHandlers();   // of the passes that only move or survey numbers
HandlerTable ChainHandlers();  // of recurrences and tridiagonal systems
HandlerTable SchurHandlers();  // of the small windows of the Schur form

}  // namespace jaxmg::cpu
