#include "harness/results/results_file.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <fstream>

#include "harness/job/limits.h"
#include "harness/support/large_files.h"
#include "harness/support/user_files.h"

namespace rankcheck {

RANKCHECK_JSON_FIELDS(Repeats, runs, failed, known, errors)
RANKCHECK_JSON_FIELDS(CaseResult, id, scenario, variant, trainer, strategy, backend, ranks,
                      precision, fault, fault_must, seed, device_kind, shared_gpus, verdict, reason,
                      untested, caught_by, seconds, rerun, logs, originals, findings, consequences,
                      known, judged, gaps, notes, repeats, exhibits, log_tails)
RANKCHECK_JSON_FIELDS(BackendFacts, absent, gpus, facts)
RANKCHECK_JSON_FIELDS(Environment, rankcheck, host, system, cores, backends)
RANKCHECK_JSON_FIELDS(UnmatchedEntry, place, scenario, check, kind)
RANKCHECK_JSON_FIELDS(CaseKind, id, check, kind)
RANKCHECK_JSON_FIELDS(LostCase, id, reason)
RANKCHECK_JSON_FIELDS(Shard, index, count)

inline void to_json(Json& json, const BaselineOutcome& baseline) {
  json = {{"files", baseline.files},
          {"new", baseline.changes.added},
          {"fixed", baseline.changes.fixed},
          {"still_failing", baseline.changes.still_failing},
          {"no_longer_run", baseline.changes.no_longer_run}};
}

inline void from_json(const Json& json, BaselineOutcome& baseline) {
  json.at("files").get_to(baseline.files);
  json.at("new").get_to(baseline.changes.added);
  json.at("fixed").get_to(baseline.changes.fixed);
  json.at("still_failing").get_to(baseline.changes.still_failing);
  json.at("no_longer_run").get_to(baseline.changes.no_longer_run);
}

// All but the cases, which are written and read one at a time.
RANKCHECK_JSON_FIELDS(Results, command, complete, shortfalls, unmatched_known, shard, repeat,
                      baseline, seconds, environment, hardware)

namespace {

constexpr int kResultsFormat = 1;

/// Without the library's "[json.exception.type_error.302] ".
std::string_view problem_of(const std::exception& error) {
  const std::string_view text = error.what();
  return text.starts_with("[json.") ? text.substr(text.find(' ') + 1) : text;
}

void check_format(const Json& json) {
  const bool is_ours = json.is_object() && json.value("tool", Json("rankcheck")) == "rankcheck" &&
                       json.value("format", Json()).is_number_integer();
  if (is_ours && json["format"] > kResultsFormat) {
    throw UsageError(fmt::format("format {} needs a newer rankcheck; this one reads format {}",
                                 to_text(json["format"]), kResultsFormat));
  }
  if (!is_ours || json["format"] != kResultsFormat || !json.contains("cases") ||
      !json["cases"].is_array()) {
    throw UsageError("this is not a results.json of rankcheck");
  }
}

constexpr std::array kTrainingAxes = {"strategy", "precision"};

Json write_case(const CaseResult& result) {
  Json json = result;
  json["strategy"] = result.strategy_name();
  if (result.is_hardware_stage()) {
    for (const char* key : kTrainingAxes) json[key] = nullptr;
  }
  return json;
}

CaseResult read_case(Json json) {
  for (const char* key : kTrainingAxes) {
    if (json.contains(key) && json[key].is_null()) json.erase(key);
  }
  for (const char* key : {"id", "verdict", "findings"}) static_cast<void>(json.at(key));
  for (const Json& finding : json["findings"]) {
    for (const char* key : {"check", "kind"}) static_cast<void>(finding.at(key));
  }
  std::string parallelism;
  if (const std::string strategy = json.value("strategy", "ddp");
      !from_name<Strategy>(strategy) && runs_script(json.value("scenario", ""))) {
    parallelism = strategy;
    json.erase("strategy");
  }
  auto result = json.get<CaseResult>();
  result.parallelism = std::move(parallelism);
  return result;
}

std::string line_for_each_key(const Json& object, std::string_view indent) {
  std::string text;
  for (const auto& entry : object.items()) {
    text += fmt::format("{}\n{}\"{}\": {}", text.empty() ? "" : ",", indent, entry.key(),
                        to_text(entry.value()));
  }
  return text;
}

/// A smaller file is parsed, which gives the better message.
constexpr std::uintmax_t kLargeResultsBytes = 1 << 20;

/// The key "tool" comes first or, once a program has sorted the keys, nearly last.
bool names_rankcheck(const fs::path& file, std::uintmax_t size) {
  constexpr std::uintmax_t kEndBytes = 65'536;
  std::ifstream stream(file, std::ios::binary);
  for (const std::uintmax_t offset : {std::uintmax_t{0}, size - kEndBytes}) {
    std::string end(kEndBytes, '\0');
    stream.seekg(static_cast<std::streamoff>(offset)).read(end.data(), std::ssize(end));
    std::erase(end, '\0');  // `report` also reads UTF-16.
    if (end.find("\"rankcheck\"") != std::string::npos) return true;
  }
  return false;
}

}  // namespace

std::string results_json(const Results& results) {
  std::string text = fmt::format("{}\n  \"format\": {},{},\n  \"cases\": [", kResultsJsonStart,
                                 kResultsFormat, line_for_each_key(results, "  "));
  for (const CaseResult& result : results.cases) {
    text += fmt::format("{}{{{}\n  }}", &result == results.cases.data() ? "" : ", ",
                        line_for_each_key(write_case(result), "    "));
  }
  return text + "]\n}\n";
}

Results read_results(const fs::path& path) {
  std::error_code ignored;
  const fs::path file = fs::is_directory(path, ignored) ? path / kResultsFile : path;
  std::string text;
  try {
    text = read_at_most(file, kMaxResultsBytes);
  } catch (const HarnessError& error) {
    throw UsageError(error.what());
  }

  std::string place = file;
  try {
    const Json json = Json::parse(text);
    check_format(json);
    Results results;
    results.command = "run";
    results.complete = true;
    json.get_to(results);
    for (const Json& each : json["cases"]) {
      place = fmt::format("{}: case {}", file.string(), results.cases.size() + 1);
      results.cases.push_back(read_case(each));
    }
    return results;
  } catch (const Json::parse_error& error) {
    throw UsageError(fmt::format("{}: not valid JSON in UTF-8: {}", place, problem_of(error)));
  } catch (const std::exception& error) {
    throw UsageError(fmt::format("{}: {}", place, problem_of(error)));
  }
}

std::vector<fs::path> find_results_files(const fs::path& path) {
  std::error_code error;
  const fs::file_status status = fs::status(path, error);
  if (error) throw UsageError(fmt::format("cannot read {}: {}", path.string(), error.message()));
  if (!fs::is_directory(status)) return {path};

  std::vector<fs::path> files;
  for (const fs::directory_entry& entry : fs::directory_iterator(path, error)) {
    const fs::path file = entry.path() / kResultsFile;
    if (fs::exists(file, error)) files.push_back(file);
  }
  if (const fs::path own = path / kResultsFile; fs::exists(own, error)) {
    if (files.empty()) return {own};
    throw UsageError(
        fmt::format("there are both {} and {}; name the files or the folders that you mean",
                    own.string(), std::ranges::min(files).string()));
  }
  if (files.empty()) {
    throw UsageError(
        fmt::format("there is no {} in {}, or in a folder in it", kResultsFile, path.string()));
  }
  std::ranges::sort(files);
  return files;
}

void refuse_unlikely_results(const fs::path& file) {
  std::error_code no_size;  // The reader says why, unless it is a pipe.
  const std::uintmax_t size = fs::file_size(file, no_size);
  if (!no_size && size > kMaxResultsBytes) {
    throw UsageError(
        fmt::format("{} is too long: the limit is {} bytes", file.string(), kMaxResultsBytes));
  }
  const bool is_large = !no_size && size > kLargeResultsBytes;
  if (fs::is_character_file(file, no_size) || (is_large && !names_rankcheck(file, size))) {
    throw UsageError(fmt::format("{} does not hold rankcheck's results", file.string()));
  }
}

std::vector<fs::path> find_earlier_results(const fs::path& path) {
  std::vector<fs::path> files = find_results_files(path);
  for (const fs::path& file : files) {
    refuse_unlikely_results(file);
    refuse_utf16(file);
  }
  return files;
}

}  // namespace rankcheck
