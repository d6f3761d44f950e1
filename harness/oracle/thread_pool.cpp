#include "harness/oracle/thread_pool.h"

#include <atomic>
#include <exception>
#include <vector>

namespace rankcheck {

void ThreadPool::for_each(int count, const std::function<void(int)>& task) {
  std::atomic<int> next = 0;
  std::vector<std::exception_ptr> errors(count);
  const auto work = [&] {
    for (int index = next++; index < count; index = next++) {
      try {
        task(index);
      } catch (...) {
        errors[index] = std::current_exception();
      }
    }
  };
  for (std::size_t i = 0; i < helpers_.size(); ++i) helpers_.run(work);
  work();
  helpers_.waitWorkComplete();
  for (const std::exception_ptr& error : errors) {
    if (error) std::rethrow_exception(error);
  }
}

}  // namespace rankcheck
