// A thread that runs other threads' jobs, one at a time.
#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>

#include "mg/failure.h"

namespace jaxmg::mg {

class Worker {
 public:
  ~Worker() {
    {
      std::lock_guard lock(mutex_);
      stopping_ = true;
    }
    changed_.notify_all();
    thread_.join();
  }

  // Waits for its turn, then for the job to end, and returns what the job returned or threw.
  [[nodiscard]] Failure Run(const std::function<Failure()>& job) {
    std::lock_guard turn(turn_);
    std::unique_lock lock(mutex_);
    job_ = &job;
    changed_.notify_all();
    changed_.wait(lock, [&] { return !job_; });
    return outcome_;
  }

 private:
  void Serve() {
    std::unique_lock lock(mutex_);
    while (true) {
      changed_.wait(lock, [&] { return job_ || stopping_; });
      if (!job_) return;
      if (Failure thrown = Attempt([&] { outcome_ = (*job_)(); })) outcome_ = thrown;
      job_ = nullptr;
      changed_.notify_all();
    }
  }

  std::mutex turn_, mutex_;
  std::condition_variable changed_;
  const std::function<Failure()>* job_ = nullptr;
  Failure outcome_;
  bool stopping_ = false;
  std::thread thread_{&Worker::Serve, this};  // last, since it uses all the others
};

}  // namespace jaxmg::mg
