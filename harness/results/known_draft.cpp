#include "harness/results/known_draft.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <cmath>
#include <set>

#include "harness/results/known_file.h"
#include "harness/results/text.h"

namespace rankcheck {
namespace {

constexpr std::size_t kMostQuotedBytes = 200;
/// Room for another seed, but not for an error that is twice as large.
constexpr double kHeadroom = 1.5;

/// The findings of one kind, with one likely cause or one error.
struct Cause {
  std::string key;
  std::string first_case;
  Finding first;
  std::set<std::string> scenarios = {};
  /// Nothing if any of them has no size.
  std::optional<double> largest_error = first.relative_error;
};

/// The longest run of words that will be the same in the next run: no number, path or credential.
std::string lasting_words(std::string_view message) {
  const auto may_change = [](unsigned char c) {
    return std::isdigit(c) != 0 || std::isprint(c) == 0 || c == '/' || c == '*';
  };
  message = message.substr(0, message.find('\n'));
  if (message.starts_with("threw: ")) message.remove_prefix(message.find(' ') + 1);
  std::string_view longest;
  for (std::size_t start = 0, word = 0; word < message.size();) {
    const std::size_t end = std::min(message.find(' ', word), message.size());
    if (std::ranges::any_of(message.substr(word, end - word), may_change)) {
      start = end + 1;
    } else if (end - start > longest.size() && end - start <= kMostQuotedBytes) {
      longest = message.substr(start, end - start);
    }
    word = end + 1;
  }
  return std::string(longest);
}

/// Empty unless it is a crash. A signal's number is all that tells it from another.
std::string error_of(const Finding& finding) {
  if (finding.check != Check::completion || finding.kind != "crash") return "";
  const bool has_no_words =
      finding.message.starts_with("died of") || finding.message.starts_with("exited with");
  const std::string words = has_no_words ? "" : lasting_words(finding.message);
  return words.empty() ? printable(finding.message.substr(0, kMostQuotedBytes)) : words;
}

std::vector<Cause> find_causes(const std::vector<CaseResult>& cases) {
  std::vector<Cause> causes;
  for (const CaseResult& result : cases) {
    for (const Finding& finding : result.all_findings()) {
      const std::string kind = check_and_kind(finding.check, finding.kind);
      if (result.known.contains(kind)) continue;
      const std::string key =
          fmt::format("{}\n{}\n{}", kind, lasting_words(finding.likely), error_of(finding));
      auto cause = std::ranges::find(causes, key, &Cause::key);
      if (cause == causes.end()) cause = causes.insert(cause, {key, result.id, finding});
      cause->scenarios.insert(result.scenario);
      cause->largest_error = cause->largest_error && finding.relative_error
                                 ? std::max(cause->largest_error, finding.relative_error)
                                 : std::nullopt;
    }
  }
  return causes;
}

/// A trainer's words must not get out of the comment, or make the file invalid.
std::string comment(std::string_view text) {
  if (text.empty()) return "";
  return "# " + printable(text.substr(0, std::min(text.find_first_of("\r\n"), kMostQuotedBytes))) +
         "\n";
}

// A JSON string is a TOML string too.
std::string entry_for(const Cause& cause) {
  const Finding& first = cause.first;
  std::vector<std::string> names;
  names.reserve(cause.scenarios.size());
  for (const std::string& scenario : cause.scenarios) names.push_back(to_text(scenario));
  std::string text = comment("First in " + cause.first_case + ":") + comment(first.message) +
                     comment(first.likely);
  text += fmt::format("[[known]]\nscenario = {}\ncheck = \"{}\"\nkind = \"{}\"\n",
                      names.size() == 1 ? names[0] : fmt::format("[{}]", fmt::join(names, ", ")),
                      first.check, first.kind);
  if (const std::string error = error_of(first); !error.empty()) {
    text += fmt::format("error = {}\n", to_text(error));
  }
  if (cause.largest_error > 0) {
    text += fmt::format("max_relative_error = {:.2g}\n", kHeadroom * *cause.largest_error);
  }
  return text + fmt::format("reason = \"{}\"\n", kReasonToFillIn);
}

}  // namespace

std::string draft_known(const std::vector<CaseResult>& cases) {
  std::string text = fmt::format("format = {}\n", kKnownFormat);
  for (const Cause& cause : find_causes(cases)) text += "\n" + entry_for(cause);
  return text;
}

}  // namespace rankcheck
