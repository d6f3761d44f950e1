// The releases of a Python package, each installed by pip into a temporary folder.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "harness/commands/bisect/series.h"
#include "harness/launch/process.h"

namespace rankcheck::bisect {

/// pip ignores the case of a name.
bool is_torch(std::string_view package);

class Releases : public Series {
 public:
  /// Asks the pip of `python`, so its index and its settings apply. Throws UsageError unless `good`
  /// and `bad` are releases, in that order.
  Releases(std::string python, std::string package, const std::string& good,
           const std::string& bad);

  [[nodiscard]] Bounds ends() const override { return {versions_.front(), {versions_.back()}}; }
  [[nodiscard]] std::vector<Revision> suspects(const Bounds& bounds) const override;
  [[nodiscard]] Revision choose(const Bounds& bounds) const override;
  [[nodiscard]] std::vector<Revision> parents(const Revision& revision) const override;

  [[nodiscard]] std::string noun() const override { return "release"; }
  [[nodiscard]] std::string label(const Revision& revision) const override { return revision; }
  [[nodiscard]] std::string title(const Revision& /*revision*/) const override { return package_; }
  Setting set_up(const Revision& revision, const std::vector<Word>& command,
                 const fs::path& logs) override;

 private:
  [[nodiscard]] Process pip(const std::vector<std::string>& arguments) const;
  [[nodiscard]] std::vector<Revision> list_versions(bool with_prereleases) const;

  std::string python_;
  std::string package_;
  std::vector<Revision> versions_;  ///< From the bad end down to the good one.
  TemporaryFolder scratch_;
};

}  // namespace rankcheck::bisect
