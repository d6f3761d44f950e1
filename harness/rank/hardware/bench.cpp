#include <fmt/format.h>

#include "harness/rank/hardware/stages.h"

namespace rankcheck::validate {

bool Bench::meet(bool vote) {
  recorder.begin({Dependence::ranks, "waiting for the other ranks"});
  const std::string key = fmt::format("meeting/{}", meetings_++);
  if (store_->add(key + "/arrived", 1) == seat.processes) {
    // All have left the meeting before, and a soak has millions.
    const std::string previous = fmt::format("meeting/{}", meetings_ - 2);
    store_->deleteKey(previous);
    store_->deleteKey(previous + "/arrived");
    store_->set(key, vote ? "yes" : "no");
  }
  return store_->get_to_str(key) == "yes";
}

void Bench::repeat(const std::function<void()>& sweep) {
  meet();
  for (int done = 1;; ++done) {
    const Clock::time_point began = Clock::now();
    sweep();
    // One more is due if at least half of it fits.
    const Seconds halfway = (Clock::now() - start_) + ((Clock::now() - began) / 2);
    if (!meet(done < order.sweeps || halfway.count() < order.seconds)) return;
  }
}

}  // namespace rankcheck::validate
