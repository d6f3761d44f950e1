// The judge's threads. It has the cores of the ranks, which are gone by then.
#pragma once

#include <c10/core/thread_pool.h>

#include <functional>

namespace rankcheck {

class ThreadPool {
 public:
  /// The calling thread is one of `threads`.
  explicit ThreadPool(int threads) : helpers_(threads - 1) {}

  [[nodiscard]] int threads() const { return static_cast<int>(helpers_.size()) + 1; }

  /// Calls `task` with each index below `count`, and rethrows the error of the lowest that fails.
  /// A task must not call this.
  void for_each(int count, const std::function<void(int)>& task);

 private:
  c10::ThreadPool helpers_;
};

}  // namespace rankcheck
