#include "harness/commands/bisect/search.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "harness/support/has.h"

namespace rankcheck::bisect {
namespace {

class Search {
 public:
  Search(const History& history, const Examine& examine) : history_(history), examine_(examine) {}

  /// `bad` has the symptoms.
  void trace(const Revision& bad, Symptoms symptoms) {
    std::vector<Revision> suspects = narrow(bad, symptoms);
    if (suspects.empty()) {
      onsets_.insert(onsets_.begin(), {{bad}, std::move(symptoms), true});
      return;
    }
    symptoms = read(suspects.front(), symptoms).shown;

    // Most parents have been tried. The rest count as good only by a revision that they lead to,
    // as does the merge base of a good end on another branch.
    std::vector<std::pair<Revision, Symptoms>> older;
    for (const Revision& parent : parents_outside(suspects)) {
      if (symptoms.empty()) break;
      const Reading reading = read(parent, symptoms);
      if (reading.mark() == Mark::skip && !good_end_leads_to_bad()) suspects.push_back(parent);
      Symptoms inherited = reading.shown;
      std::erase_if(symptoms, [&](const Symptom& each) { return has(inherited, each); });
      if (!inherited.empty()) older.emplace_back(parent, std::move(inherited));
    }
    if (!symptoms.empty()) onsets_.push_back({suspects, std::move(symptoms)});
    for (auto& [parent, inherited] : older) trace(parent, std::move(inherited));
  }

  [[nodiscard]] const std::vector<Onset>& onsets() const { return onsets_; }

 private:
  Reading read(const Revision& revision, const Symptoms& symptoms) {
    tried_.insert(revision);
    return examine_(revision, symptoms);
  }

  /// Returns the suspects, once all but the first are skipped.
  std::vector<Revision> narrow(const Revision& bad, const Symptoms& symptoms) {
    Bounds bounds{bad, history_.ends().good};
    while (true) {
      std::vector<Revision> suspects = history_.suspects(bounds);
      std::vector<Revision> open;
      std::ranges::copy_if(suspects, std::back_inserter(open), [&](const Revision& each) {
        return each != bounds.bad && !bounds.skipped.contains(each);
      });
      if (open.empty()) return suspects;

      const auto free = std::ranges::find_first_of(open, tried_);
      const Revision next = free == open.end() ? history_.choose(bounds) : *free;
      if (!has(open, next)) throw HarnessError("the search cannot go on from " + next);
      switch (read(next, symptoms).mark()) {
        case Mark::good:
          bounds.good.push_back(next);
          break;
        case Mark::bad:
          bounds.bad = next;
          break;
        case Mark::skip:
          bounds.skipped.insert(next);
          break;
      }
    }
  }

  /// If not, its own branch may have fixed what the commits before it have.
  [[nodiscard]] bool good_end_leads_to_bad() const {
    const Bounds ends = history_.ends();
    return has(parents_outside(history_.suspects(ends)), ends.good.front());
  }

  [[nodiscard]] std::vector<Revision> parents_outside(const std::vector<Revision>& suspects) const {
    std::vector<Revision> parents;
    for (const Revision& suspect : suspects) {
      for (const Revision& parent : history_.parents(suspect)) {
        if (!has(suspects, parent) && !has(parents, parent)) parents.push_back(parent);
      }
    }
    return parents;
  }

  const History& history_;
  const Examine& examine_;
  std::set<Revision> tried_;
  std::vector<Onset> onsets_;
};

}  // namespace

std::vector<Onset> find_onsets(const History& history, const Symptoms& symptoms,
                               const Examine& examine) {
  Search search(history, examine);
  search.trace(history.ends().bad, symptoms);
  return search.onsets();
}

}  // namespace rankcheck::bisect
