#include "mg/handlers.h"

#include <array>
#include <cstring>
#include <utility>

#include "mg/library.h"
#include "mg/rendezvous.h"
#include "mg/solver.h"
#include "mg/staging.h"
#include "mg/ticket.h"

namespace jaxmg::mg {
namespace {

using Participants = std::vector<const Participant*>;
using SeatOperand = std::array<int32_t, 2>;

// Never destroyed, since XLA's threads may outlive static objects.
Rendezvous<Participant>& Meetings() {
  static auto& meetings = *new Rendezvous<Participant>;
  return meetings;
}

ffi::Error Report(const Failure& failure, const ffi::Dictionary& attributes) {
  if (!failure) return ffi::Error::Success();
  const auto routine = attributes.get<std::string_view>("routine");
  return ffi::Error::Internal(Text("jaxmg's cusolvermg backend failed in ",
                                   routine.has_value() ? routine.value() : "a call", ": ", *failure,
                                   ". backend=\"xla\" needs less memory and no cuSolverMg."));
}

void CopyAndWait(void* to, const void* from, size_t bytes, CopyKind kind, Stream stream) {
  // A pageable copy that waits behind a collective can block the other devices' launches of it.
  Cuda().cudaStreamSynchronize(stream);
  Cuda().cudaMemcpyAsync(to, from, bytes, kind, stream);
  Cuda().cudaStreamSynchronize(stream);
}

Buffer Unpack(const ffi::AnyBuffer& buffer) {
  const auto shape = buffer.dimensions();
  return {buffer.element_type(),
          {shape.begin(), shape.end()},
          buffer.size_bytes(),
          buffer.untyped_data()};
}

Participant Unpack(const ffi::RemainingArgs& operands, const ffi::RemainingRets& results) {
  Participant participant;
  for (size_t i = 0; i < operands.size(); ++i) {
    participant.operands.push_back(Unpack(operands.get<ffi::AnyBuffer>(i).value()));
  }
  for (size_t i = 0; i < results.size(); ++i) {
    participant.results.push_back(Unpack(*results.get<ffi::AnyBuffer>(i).value()));
  }
  return participant;
}

// Removes the seat from the operands and returns its address.
const void* TakeSeat(Participant& participant) {
  std::vector<Buffer>& operands = participant.operands;
  if (operands.empty() || operands.back().type != ffi::S32 ||
      operands.back().bytes != sizeof(SeatOperand)) {
    Fail("the last operand must be the int32 pair (ticket, mesh position)");
  }
  const void* seat = operands.back().data;
  operands.pop_back();
  return seat;
}

Seat MakeSeat(const SeatOperand& operand, const ffi::Dictionary& attributes) {
  return {operand[0], operand[1], Attribute<int64_t>(attributes, "parts"),
          std::chrono::duration<double>(Attribute<double>(attributes, "timeout"))};
}

Failure RunForAll(Routine routine, const Participants& all, const ffi::Dictionary& attributes) {
  std::vector<Device> devices;
  std::vector<int> ids;
  std::string listed;
  for (const Participant* member : all) {
    devices.push_back(member->device);
    ids.push_back(member->device.id);
    listed += Text(listed.empty() ? "" : ", ", member->device.id);
  }
  const Failure failure = SolverThread(ids).Run([&] {
    return Cleanup::After([&](Cleanup& cleanup) {
      const Team team(devices, cleanup);
      routine({team, all, attributes});
    });
  });
  return Locate(failure, "with CUDA devices [", listed, "]");
}

// Meets the other devices and runs the routine. The participant's stream must be drained.
Failure Attend(Routine routine, const Seat& seat, const Participant& participant,
               const Failure& failure, const ffi::Dictionary& attributes) {
  return Meetings().Meet(
      seat, participant, Locate(failure, "at mesh position ", seat.position),
      [&](const Participants& all) { return RunForAll(routine, all, attributes); });
}

// Meets the other devices only to learn whether any of them has failed.
Failure Agree(const Seat& seat, const Failure& failure) {
  return Meetings().Meet(seat, {}, Locate(failure, "at mesh position ", seat.position),
                         [](const Participants&) { return Failure(); });
}

void* AllocateScratch(ffi::ScratchAllocator& scratch, int device, size_t bytes) {
  constexpr size_t kLargestAlignment = 16;  // that XLA accepts
  const std::optional<void*> memory = scratch.Allocate(bytes, kLargestAlignment);
  if (!memory) {
    Fail("XLA has no room for ", bytes, " bytes of workspace on CUDA device ", device,
         ". Free other arrays, or raise XLA_CLIENT_MEM_FRACTION");
  }
  return *memory;
}

}  // namespace

ffi::Error TicketOnCuda(Stream stream, ffi::RemainingArgs, ffi::ResultBufferR0<ffi::S32> ticket,
                        ffi::Dictionary attributes) {
  const auto hand_in = [&](int32_t value) {
    return Attempt([&] {
      CopyAndWait(ticket->typed_data(), &value, sizeof value, CopyKind::kHostToDevice, stream);
    });
  };
  const Failure failure = hand_in(DrawTicket());
  if (!failure) return ffi::Error::Success();
  // An error here would leave the other devices in the collective for ever, so it is a last resort.
  SetReasonForVoidTicket(*failure);
  return hand_in(kVoidTicket) ? Report(failure, attributes) : ffi::Error::Success();
}

ffi::Error TicketOnHost(ffi::RemainingArgs, ffi::ResultBufferR0<ffi::S32> ticket, ffi::Dictionary) {
  *ticket->typed_data() = DrawTicket();
  return ffi::Error::Success();
}

ffi::Error RunOnCuda(Routine routine, Stream stream, ffi::ScratchAllocator scratch,
                     ffi::RemainingArgs operands, ffi::RemainingRets results,
                     ffi::Dictionary attributes) {
  Participant participant;
  Seat seat{};
  Failure failure;
  const Failure unseated = Attempt([&] {
    participant = Unpack(operands, results);
    const void* on_device = TakeSeat(participant);
    SeatOperand operand{};
    const auto read = [&] {
      CopyAndWait(operand.data(), on_device, sizeof operand, CopyKind::kDeviceToHost, stream);
    };
    // Only a seated device can tell the others that it has failed; else they must time out.
    failure = Attempt(read);
    if (failure && Attempt(read)) Fail(*failure);
    if (operand[0] == kVoidTicket) Fail(ReasonForVoidTicket());
    seat = MakeSeat(operand, attributes);
  });
  if (unseated) return Report(unseated, attributes);

  // XLA makes a handler's device current. Its own ordinals need not be CUDA's.
  Device& device = participant.device;
  if (!failure) failure = Attempt([&] { Cuda().cudaGetDevice(&device.id); });
  device.allocate = [&](size_t bytes) { return AllocateScratch(scratch, device.id, bytes); };
  return Report(Attend(routine, seat, participant, failure, attributes), attributes);
}

ffi::Error RunStaged(Routine routine, int32_t ordinal, ffi::RemainingArgs operands,
                     ffi::RemainingRets results, ffi::Dictionary attributes) {
  Participant host;
  Seat seat{};
  const Failure unseated = Attempt([&] {
    host = Unpack(operands, results);
    SeatOperand operand{};
    std::memcpy(operand.data(), TakeSeat(host), sizeof operand);
    seat = MakeSeat(operand, attributes);
  });
  if (unseated) return Report(unseated, attributes);

  Failure shared;
  const Failure own = Cleanup::After([&](Cleanup& cleanup) {
    Staging staging(host, cleanup);
    const Failure failure = Attempt([&] { staging.Upload(ordinal); });
    shared = Attend(routine, seat, staging.participant(), failure, attributes);
    if (!shared) staging.Download();
  });
  return Report(shared ? shared : Agree(seat, own), attributes);
}

}  // namespace jaxmg::mg
