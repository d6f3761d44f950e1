// A watched script really runs, and may replace a week's checkpoint with a model of 20 steps. So
// the shim copies each file that was there before, into a folder that no later run touches.
#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "harness/launch/environment.h"
#include "harness/support/files.h"

namespace rankcheck::watch {

inline constexpr const char* kOriginalsFolder = "originals";

/// `bisect` gives each run a temporary --out, and names its own in this variable.
inline constexpr const char* kLastingOutVariable = "_RANKCHECK_LASTING_OUT";

class Originals {
 public:
  /// The copies go into a new folder under `out`/originals, which is made only if there are any.
  explicit Originals(const fs::path& out);

  /// What the shim needs, in every process of the script.
  [[nodiscard]] Variables variables() const;

  /// Has the processes that start from now on note all that they change, until `roll_back`.
  void start_journal();

  /// Once no process is left: puts the files back as they were at `start_journal`. Returns each
  /// path for which that has failed, with the reason. The copies of such files stay.
  std::vector<std::string> roll_back();

  /// For the user, if there are any copies or such failures. It collects them first.
  std::string describe();

  /// Once no process is left: the copies so far, from `out`. It removes the copy of a file that
  /// the script has only opened for writing, and left as it was.
  std::vector<std::string> collect();

  /// Why the shim has refused the script a change since the last call, if it has.
  std::optional<std::string> take_refusal();

 private:
  [[nodiscard]] std::vector<fs::path> list_notes() const;
  /// As `collect`, but it also removes the copy of each note that `is_spent`.
  std::vector<std::string> prune(const std::function<bool(const fs::path&)>& is_spent);
  [[nodiscard]] std::string describe_copies(const std::vector<std::string>& copies) const;

  std::chrono::system_clock::time_point since_ = std::chrono::system_clock::now();
  fs::path shown_out_;
  fs::path out_;     ///< The same, as an absolute path.
  fs::path folder_;  ///< From there.
  TemporaryFolder notes_;
  std::optional<TemporaryFolder> journal_;
  std::vector<std::string> failures_;
  int lasting_notes_ = 0;
};

}  // namespace rankcheck::watch
