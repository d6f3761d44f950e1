#include "harness/commands/bisect/trials.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "harness/commands/exit_status.h"
#include "harness/commands/watch/originals.h"
#include "harness/launch/process.h"
#include "harness/results/results_file.h"
#include "harness/support/interrupt.h"

namespace rankcheck::bisect {
namespace {

constexpr const char* kRunLog = "run.log";

/// A folder of its own making hides itself from git, since it is often in the user's checkout.
OutputFolder open_output(const fs::path& path) {
  std::error_code ignored;
  const bool is_new = !fs::exists(path, ignored);
  if (fs::exists(path / kResultsFile, ignored)) {
    throw UsageError(fmt::format("{} has the results of a run; pass another --out", path.string()));
  }
  OutputFolder folder(path);
  if (is_new) replace_file(path / ".gitignore", "*\n");
  return folder;
}

/// The error that ends the log of a command that would not run.
std::string refusal_in(const fs::path& log) {
  constexpr std::string_view kPrefix = "\nrankcheck: ";
  const std::string text = "\n" + read_file(log);
  const std::size_t start = text.rfind(kPrefix);
  return text.substr(start == std::string::npos ? 1 : start + kPrefix.size());
}

/// A run says where its results are, and they are about to move.
void readdress(const fs::path& log, const std::string& from, const std::string& to) {
  if (!fs::exists(log)) return;
  std::string text = read_file(log);
  for (std::size_t at = 0; (at = text.find(from, at)) != std::string::npos; at += to.size()) {
    text.replace(at, from.size(), to);
  }
  replace_file(log, text);
}

bool has_run_python(const Results& results) {
  const auto has_python = [](const auto& backend) {
    return backend.second.facts.contains("python");
  };
  return std::ranges::any_of(results.environment.backends, has_python);
}

}  // namespace

Trials::Trials(Series& series, InnerCommand command, const fs::path& out)
    : series_(series), command_(std::move(command)), out_(open_output(out)) {}

void Trials::narrow(const Symptoms& symptoms, const Results& bad) {
  Results followed = bad;
  std::erase_if(followed.cases, [&](const CaseResult& result) {
    return std::ranges::count(symptoms, result.id, &Symptom::case_id) == 0;
  });
  if (command_.name == "run") {
    const fs::path file = scratch_.path() / kResultsFile;
    replace_file(file, results_json(followed));
    command_.options.erase("--shard");
    command_.options["--failed"] = {{"--failed"}, {file}};
    return;
  }
  // A watched case's id has the options as they were given, and its ranks as they were seen.
  if (!command_.options.contains("--ranks")) return;
  std::vector<Word> ranks;
  ranks.reserve(followed.cases.size());
  for (const CaseResult& result : followed.cases) {
    ranks.push_back({"--ranks=" + result.id.substr(result.id.rfind('.') + 1)});
  }
  command_.options["--ranks"] = ranks;
}

std::vector<Word> Trials::words(const fs::path& logs) const {
  std::vector<Word> words = {{command_.name}, {"--no-config"}, {"--out=" + logs.string()}};
  for (const auto& [name, option] : command_.options) {
    words.insert(words.end(), option.begin(), option.end());
  }
  if (!command_.watched.empty()) words.push_back({"--"});
  words.insert(words.end(), command_.watched.begin(), command_.watched.end());
  return words;
}

const Trial& Trials::run(const Revision& revision) {
  if (const auto known = done_.find(revision); known != done_.end()) return known->second;
  const TemporaryFolder logs;
  const std::string name = fmt::format("{:02}-{}", done_.size() + 1, series_.label(revision));
  Trial trial;
  try {
    trial.results = attempt(revision, logs.path());
  } catch (const Refusal& error) {
    trial.results.shortfalls = {error.what()};
    trial.is_refused = true;
  } catch (const NoVerdict& error) {
    trial.results.shortfalls = {error.what()};
  } catch (const Interrupted&) {
    out_.keep(name, logs.path());  // They may show what the user gave up on.
    throw;
  }
  readdress(logs.path() / kRunLog, logs.path(), fs::absolute(out_.path() / name));
  trial.logs = out_.path() / out_.keep(name, logs.path());
  return done_[revision] = std::move(trial);
}

Results Trials::attempt(const Revision& revision, const fs::path& logs) {
  Setting setting = series_.set_up(revision, words(logs), logs);
  notes_.insert(setting.notes.begin(), setting.notes.end());
  const TemporaryFolder imports;
  revisions::record_imports(setting.code, imports.path(), setting.environment);
  setting.environment[watch::kLastingOutVariable] = fs::absolute(out_.path());
  setting.arguments.insert(setting.arguments.begin(), fs::canonical("/proc/self/exe"));

  // With no limit, since each wait of a run has its own.
  const fs::path log = logs / kRunLog;
  const ProcessEnd end = run_logged({setting.arguments, setting.environment, setting.folder}, log);
  if (end.status == kBadInputStatus) throw Refusal(refusal_in(log));
  if (!fs::exists(logs / kResultsFile)) throw NoVerdict(describe_failure(command_.name, end, log));
  Results results = read_results(logs);
  for (const CaseResult& result : results.cases) {
    if (result.originals.empty()) continue;
    notes_.insert(fmt::format(
        "The script overwrote or removed files, and what was there before is kept in {}/",
        (out_.path() / watch::kOriginalsFolder).string()));
  }
  check_origins(setting.code, revisions::read_imports(imports.path()), results);
  return results;
}

void Trials::check_origins(const Code& code, const std::vector<revisions::Import>& imports,
                           const Results& results) {
  if (done_.empty()) own_ = revisions::own_names(code, imports);
  if (imports.empty() && has_run_python(results)) {
    throw Refusal("there is no telling which code ran: Python ignored the PYTHONPATH it was given");
  }
  if (const auto stand_in = revisions::find_stand_in(code, imports, own_)) throw Refusal(*stand_in);
  if (code.must_be_imported && own_.empty() && !results.cases.empty()) {
    throw Refusal("the trainer imports nothing of this package");
  }
}

}  // namespace rankcheck::bisect
