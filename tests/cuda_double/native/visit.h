// What XLA lends a handler for one call: a current context, a stream, and device memory.
//
// The stream's work is put off for as long as CUDA allows, so a missing wait shows.
#pragma once

#include <functional>
#include <list>
#include <string>
#include <vector>

#include "memory.h"

namespace imitation {

class Visit {
 public:
  explicit Visit(int device);
  Visit(const Visit&) = delete;
  ~Visit();

  // This thread's. The second form also checks that `stream` is its stream.
  static Visit& Current();
  static Visit& On(const void* stream);

  int device() const { return device_; }
  void* stream() const { return stream_; }
  bool dry() const { return dry_; }

  Allocation& Allocate(size_t bytes, size_t slack = 0);
  void* AllocateScratch(size_t bytes);
  void Free(void* scratch);

  void Enqueue(const char* name, std::function<void()> work);

  // The status of cuEventQuery.
  int Query();

  // Does the remaining work, and leaves the memory open for the results to be read.
  void Finish();

 private:
  struct Work {
    const char* name;
    std::function<void()> run;
  };

  void Drain();

  int device_;
  void* stream_;
  bool dry_;
  std::list<Allocation> allocations_;
  std::vector<Work> queue_;
  bool answered_not_ready_ = false, failed_ = false;
};

}  // namespace imitation
