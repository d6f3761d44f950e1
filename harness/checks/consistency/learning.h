// A run that takes steps must learn something from them.
//
// Every other check of `watch` looks for a contradiction, and a script that does nothing has none.
// It learns nothing if no gradient reaches an optimizer, if no weight ever changes, or if the loss
// is never a number. A step that a scaler skips says nothing either way, and nor does a warm-up.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "harness/findings/findings.h"
#include "harness/trace/script_events.h"

namespace rankcheck::watch {

class LearningChecks {
 public:
  explicit LearningChecks(int ranks) : losses_(ranks) {}

  void add(int rank, const std::shared_ptr<const Step>& step);

  /// `ran_out` means that the script ended by itself. One that was stopped may have been about to
  /// learn, if a weight of its loss or its rate was still rising from 0.
  [[nodiscard]] Findings findings(bool ran_out) const;

 private:
  /// The steps of one optimizer on one rank, but for the skipped ones.
  struct Updates {
    std::shared_ptr<const Step> first = {};
    std::shared_ptr<const Step> last = {};
    std::vector<Digest> whole = {};  ///< As last seen.
    int count = 0;
    int cut_off = 0;  ///< Those whose model ran, and was reached by no backward pass.
    int idle = 0;     ///< Those in a row, up to the last, with no gradient and no effect.
    bool has_nonzero = false;
    bool changes_weights = false;
    bool changes_rate = false;
  };

  /// A rank's steps that came after a backward pass.
  struct Losses {
    std::shared_ptr<const Step> first_broken = {};  ///< Of those in a row, up to the last step.
    int broken = 0;
    int all = 0;
  };

  void check_part(int rank, const Updates& updates, bool ran_out, Findings& findings) const;
  void check_whole_run(bool ran_out, Findings& findings) const;

  std::map<std::pair<int, std::string>, Updates> updates_;  ///< By rank and optimizer.
  std::vector<Losses> losses_;                              ///< By rank.
  bool has_passes_ = false;
  bool has_gradients_ = false;    ///< Even if they are zeros.
  bool has_any_nonzero_ = false;  ///< After a backward pass, or at a step.
  bool applies_nonzero_ = false;  ///< At a step with a learning rate.
};

}  // namespace rankcheck::watch
