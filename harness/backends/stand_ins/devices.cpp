#include "harness/backends/stand_ins/devices.h"

#include <cstdlib>
#include <numeric>
#include <sstream>

#include "harness/trace/gpu_variables.h"

namespace rankcheck::stand_ins {

Devices::Devices() {
  if (const char* count = std::getenv(kGpuCountVariable)) std::istringstream(count) >> count_;
}

bool Devices::configure(int count, int first) {
  if (has_started_) return count == count_ && first == first_;
  count_ = count;
  first_ = first;
  return true;
}

std::vector<int> Devices::visible() const {
  if (has_started_) return numbers_;
  std::vector<int> numbers;
  const char* const list = std::getenv("CUDA_VISIBLE_DEVICES");
  if (list == nullptr) {
    numbers.resize(count_);
    std::iota(numbers.begin(), numbers.end(), first_);
    return numbers;
  }
  // A number beyond the last counts too, since scripts name the GPUs of their authors' machines.
  std::istringstream words(list);
  for (int number = 0; std::ssize(numbers) < count_ && words >> number && number >= 0;) {
    numbers.push_back(number);
    words.ignore(1, ',');
  }
  return numbers;
}

void Devices::start() {
  if (has_started_) return;
  numbers_ = visible();
  has_started_ = true;
}

int& Devices::current() {
  thread_local int device = 0;
  return device;
}

}  // namespace rankcheck::stand_ins
