#include "harness/commands/bisect/symptoms.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <optional>
#include <set>
#include <sstream>

#include "harness/support/text.h"

namespace rankcheck::bisect {
namespace {

/// The first words of a crash's message, less its figures and paths, which vary between runs.
std::vector<std::string> gist(const std::string& message) {
  constexpr std::size_t kWords = 6;
  std::vector<std::string> words;
  std::istringstream stream(message);
  for (std::string word; words.size() < kWords && stream >> word;) {
    if (word.find_first_of("0123456789/") == std::string::npos) words.push_back(word);
  }
  return words;
}

/// All crashes are of one kind, so only their errors tell an unrelated one apart.
bool are_alike(const Finding& one, const Finding& other) {
  return one.check == other.check && one.kind == other.kind &&
         (one.kind != "crash" || gist(one.message) == gist(other.message));
}

const CaseResult* find_case(const Results& results, const std::string& id) {
  const auto found = std::ranges::find(results.cases, id, &CaseResult::id);
  return found == results.cases.end() ? nullptr : &*found;
}

/// A run that breaks off takes its later evidence with it, and a check gives one diagnosis for two
/// faults. `watch` also leaves out a finding that another check's would explain.
bool may_hide(const Finding& finding, const Symptom& symptom, bool is_watched) {
  const bool ends_run = finding.check == Check::completion;
  if (!ends_run && !is_watched && finding.check != symptom.finding.check) return false;
  return std::ranges::none_of(symptom.company, [&](const Finding& harmless) {
    return are_alike(finding, harmless) && (!ends_run || finding.step >= harmless.step);
  });
}

/// Why a case that lacks the symptom does not prove it absent, if it does not.
std::optional<std::string> find_doubt(const Symptom& symptom, const CaseResult& result) {
  for (const Finding& finding : result.findings) {
    if (!may_hide(finding, symptom, runs_script(result.scenario))) continue;
    return fmt::format("{} may hide it: {}", check_and_kind(finding.check, finding.kind),
                       finding.message);
  }
  const Check check = symptom.finding.check;
  // A check counts as judged if it had evidence in any one launch.
  for (const std::string& gap : result.gaps) {
    const Check owner = from_name<Check>(gap.substr(0, gap.find(':'))).value_or(Check::completion);
    if (owner == check || owner == Check::completion) return gap;
  }
  if (std::ranges::find(result.judged, check) != result.judged.end()) return std::nullopt;
  // A watched script that touches no file has given that check nothing to find.
  if (runs_script(result.scenario) && check == Check::checkpoint && !result.went_wrong())
    return std::nullopt;
  return result.reason.value_or(fmt::format("the {} check had no evidence", name_of(check)));
}

}  // namespace

bool Symptom::matches(const Finding& other) const { return are_alike(finding, other); }

Symptoms symptoms_of(const Results& bad) {
  Symptoms symptoms;
  for (const CaseResult& result : bad.cases) {
    std::set<std::string> taken;
    for (const Finding& finding : result.new_findings()) {
      if (taken.insert(check_and_kind(finding.check, finding.kind)).second) {
        symptoms.push_back({result.id, finding, result.findings});
      }
    }
  }
  return symptoms;
}

std::string describe(const Symptoms& symptoms) {
  std::set<std::string> names;
  std::set<std::string> cases;
  for (const Symptom& symptom : symptoms) {
    names.insert(symptom.name());
    cases.insert(symptom.case_id);
  }
  return fmt::format("{} in {}", fmt::join(names, ", "),
                     cases.size() == 1 ? *cases.begin() : count_of(cases.size(), "case"));
}

Mark Reading::mark() const {
  if (!absent.empty()) return Mark::good;
  const auto case_is_whole = [&](const Symptom& symptom) {
    return std::ranges::count(hidden, symptom.case_id, &Symptom::case_id) == 0;
  };
  return std::ranges::any_of(shown, case_is_whole) ? Mark::bad : Mark::skip;
}

Reading read_symptoms(const Symptoms& symptoms, const Results& results) {
  Reading reading;
  const auto hide = [&](const Symptom& symptom, const std::string& why) {
    if (reading.hidden.empty()) reading.why_hidden = why;
    reading.hidden.push_back(symptom);
  };
  for (const Symptom& symptom : symptoms) {
    const CaseResult* result = find_case(results, symptom.case_id);
    const auto is_it = [&](const Finding& finding) { return symptom.matches(finding); };
    if (result == nullptr) {
      hide(symptom, results.shortfalls.empty() ? symptom.case_id + " did not run"
                                               : results.shortfalls.front());
    } else if (std::ranges::any_of(result->findings, is_it)) {
      reading.shown.push_back(symptom);
    } else if (const std::optional<std::string> doubt = find_doubt(symptom, *result)) {
      hide(symptom, *doubt);
    } else {
      reading.absent.push_back(symptom);
    }
  }
  return reading;
}

Reading read_good_end(Symptoms symptoms, const Results& good) {
  for (Symptom& symptom : symptoms) {
    const CaseResult* result = find_case(good, symptom.case_id);
    if (result == nullptr) continue;
    for (const Finding& finding : result->findings) {
      if (finding.check != Check::completion) symptom.company.push_back(finding);
    }
  }
  return read_symptoms(symptoms, good);
}

}  // namespace rankcheck::bisect
