#include "harness/backends/virtual/forks.h"

#include <c10/util/Exception.h>
#include <pthread.h>

#include <atomic>
#include <cstdint>

namespace rankcheck::virtual_gpus {
namespace {

enum class Driver : std::uint8_t { unused, started, inherited };

std::atomic<Driver>& driver() {
  static std::atomic<Driver> state = Driver::unused;
  return state;
}

}  // namespace

void register_fork_handler() {
  const auto in_child = [] {
    if (driver() == Driver::started) driver() = Driver::inherited;
  };
  TORCH_CHECK(pthread_atfork(nullptr, nullptr, in_child) == 0, "cannot register a fork handler");
}

void start_driver() {
  check_not_forked();
  driver() = Driver::started;
}

bool is_in_bad_fork() { return driver() == Driver::inherited; }

void check_not_forked() {
  TORCH_CHECK(!is_in_bad_fork(),
              "Cannot re-initialize CUDA in forked subprocess. To use CUDA with multiprocessing, "
              "you must use the 'spawn' start method");
}

void forget_fork() {
  if (is_in_bad_fork()) driver() = Driver::unused;
}

}  // namespace rankcheck::virtual_gpus
