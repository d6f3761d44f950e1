// Tries revisions, each once: sets one up, runs rankcheck on it, and keeps its logs.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "harness/commands/bisect/series.h"
#include "harness/commands/bisect/symptoms.h"
#include "harness/results/output_folder.h"

namespace rankcheck::bisect {

/// What tries a revision, with rankcheck.toml's defaults spelled out.
struct InnerCommand {
  std::string name;                                  ///< "run", "watch" or "compare".
  std::map<std::string, std::vector<Word>> options;  ///< By name, all the words of each.
  std::vector<Word> watched = {};
};

struct Trial {
  /// A revision that could not be judged has no cases, and a shortfall that says why.
  Results results;
  bool is_refused = false;  ///< The reason is a Refusal.
  fs::path logs;
};

class Trials {
 public:
  /// Throws UsageError if `out` cannot be used.
  Trials(Series& series, InnerCommand command, const fs::path& out);

  /// The first must be the bad end.
  const Trial& run(const Revision& revision);

  /// From now on, runs only the cases of these symptoms.
  void narrow(const Symptoms& symptoms, const Results& bad);

  [[nodiscard]] const std::map<Revision, Trial>& done() const { return done_; }
  /// What the user might not expect of how they were run.
  [[nodiscard]] const std::set<std::string>& notes() const { return notes_; }

 private:
  Results attempt(const Revision& revision, const fs::path& logs);
  [[nodiscard]] std::vector<Word> words(const fs::path& logs) const;
  void check_origins(const Code& code, const std::vector<revisions::Import>& imports,
                     const Results& results);

  Series& series_;
  InnerCommand command_;
  OutputFolder out_;
  TemporaryFolder scratch_;
  std::map<Revision, Trial> done_;
  std::set<std::string> own_;  ///< What Python imported from the bad end's tree.
  std::set<std::string> notes_;
};

}  // namespace rankcheck::bisect
