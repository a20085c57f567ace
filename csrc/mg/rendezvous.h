// Lets the threads of one call meet, so that one of them can do the work of all.
#pragma once

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "mg/failure.h"

namespace jaxmg::mg {

struct Seat {
  int64_t meeting;  // the same for all threads of a call, and for no others
  int64_t position;
  int64_t count;
  std::chrono::duration<double> timeout;  // for the others to arrive; the work may take any time
};

template <class Guest>
class Rendezvous {
 public:
  // Waits until every seat is taken. Unless a thread came with a `failure`, the last to arrive
  // then calls work(guests), which returns a Failure, with the guests in order of position. All
  // threads return the same outcome. A meeting's number is free for reuse as soon as it is full.
  template <class Work>
  [[nodiscard]] Failure Meet(const Seat& seat, const Guest& guest, Failure failure, Work&& work) {
    std::unique_lock lock(mutex_);
    std::shared_ptr<Meeting>& entry = open_[seat.meeting];
    if (!entry) entry = std::make_shared<Meeting>(seat.count);
    const std::shared_ptr<Meeting> meeting = entry;

    if (!meeting->IsFree(seat)) {
      open_.erase(seat.meeting);
      meeting->End(Text("mesh position ", seat.position, " of ", seat.count,
                        " is out of range or was claimed twice"));
      return meeting->outcome;
    }
    meeting->guests[seat.position] = &guest;
    if (!meeting->outcome) meeting->outcome = std::move(failure);

    if (meeting->IsFull()) {
      open_.erase(seat.meeting);
      Failure outcome = meeting->outcome;
      lock.unlock();
      if (!outcome) {
        if (Failure thrown = Attempt([&] { outcome = work(meeting->guests); })) outcome = thrown;
      }
      lock.lock();
      meeting->End(std::move(outcome));
    } else if (!meeting->changed.wait_for(lock, seat.timeout,
                                          [&] { return meeting->over || meeting->IsFull(); })) {
      open_.erase(seat.meeting);
      meeting->End(Text("mesh position ", meeting->FirstAbsent(), " did not arrive within ",
                        seat.timeout.count(), " s. Look for an earlier error on that device",
                        meeting->outcome ? ". Also, " : "", meeting->outcome.value_or("")));
    }
    meeting->changed.wait(lock, [&] { return meeting->over; });
    return meeting->outcome;
  }

 private:
  struct Meeting {
    explicit Meeting(int64_t count) : guests(std::max<int64_t>(count, 0)) {}

    int64_t FirstAbsent() const { return std::ranges::find(guests, nullptr) - guests.begin(); }
    bool IsFull() const { return FirstAbsent() == std::ssize(guests); }
    bool IsFree(const Seat& seat) const {
      return seat.count == std::ssize(guests) && 0 <= seat.position && seat.position < seat.count &&
             !guests[seat.position];
    }

    void End(Failure result) {
      outcome = std::move(result);
      over = true;
      changed.notify_all();
    }

    std::vector<const Guest*> guests;
    Failure outcome;
    bool over = false;
    std::condition_variable changed;
  };

  std::mutex mutex_;
  std::map<int64_t, std::shared_ptr<Meeting>> open_;  // those that still wait for someone
};

}  // namespace jaxmg::mg
