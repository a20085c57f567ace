// The FFI handlers. XLA runs one per device; they meet, and one thread runs the routine for all.
//
// A routine's last operand is its seat, the int32 pair (ticket, mesh position). Before the call
// each device draws a ticket that is unique in the process, and a collective picks the largest.
// That names the meeting. XLA's RunId cannot: loop iterations, call sites and replicated groups
// share one, and two executables may.
#pragma once

#include "mg/call.h"

namespace jaxmg::mg {

ffi::Error TicketOnCuda(Stream stream, ffi::RemainingArgs, ffi::ResultBufferR0<ffi::S32> ticket,
                        ffi::Dictionary);
ffi::Error TicketOnHost(ffi::RemainingArgs, ffi::ResultBufferR0<ffi::S32> ticket, ffi::Dictionary);

// Works in XLA's buffers, with workspace from XLA.
ffi::Error RunOnCuda(Routine routine, Stream stream, ffi::ScratchAllocator scratch,
                     ffi::RemainingArgs operands, ffi::RemainingRets results,
                     ffi::Dictionary attributes);

// For CPU meshes: CPU device i stages its buffers on GPU i modulo the number of GPUs.
ffi::Error RunStaged(Routine routine, int32_t ordinal, ffi::RemainingArgs operands,
                     ffi::RemainingRets results, ffi::Dictionary attributes);

}  // namespace jaxmg::mg
