#include <fmt/format.h>

#include "harness/rank/hardware/stages.h"

namespace rankcheck::validate {

bool StageContext::barrier(bool vote) {
  recorder.begin({Dependence::ranks, "waiting for the other ranks"});
  const std::string key = fmt::format("barrier/{}", barriers_++);
  if (store_->add(key + "/arrived", 1) == seat.processes) {
    // All have left the barrier before, and a soak has millions.
    const std::string previous = fmt::format("barrier/{}", barriers_ - 2);
    store_->deleteKey(previous);
    store_->deleteKey(previous + "/arrived");
    store_->set(key, vote ? "yes" : "no");
  }
  return store_->get_to_str(key) == "yes";
}

void StageContext::repeat(const std::function<void()>& sweep) {
  barrier();
  for (int done = 1;; ++done) {
    const Clock::time_point began = Clock::now();
    sweep();
    // One more is due if at least half of it fits.
    const Seconds halfway = (Clock::now() - start_) + ((Clock::now() - began) / 2);
    if (!barrier(done < spec.sweeps || halfway.count() < spec.seconds)) return;
  }
}

}  // namespace rankcheck::validate
