#include "harness/commands/compare/fork_servers.h"

#include <cstdlib>

#include "harness/rank/shim/originals.h"
#include "harness/support/text.h"

namespace rankcheck::compare {
namespace {

/// Each takes some 200 MB, and a shell script may start any number of different Python programs.
constexpr std::size_t kMostServers = 32;

Process read_request(const fs::path& file) {
  Process process{.argv = {}, .environment = {}};
  for (const std::string& field : split(read_file(file), '\0')) {
    const std::string text = field.substr(1);
    const std::size_t equals = text.find('=');
    if (field.front() == 'f') process.folder = text;
    if (field.front() == 'a') process.argv.push_back(text);
    if (field.front() == 'v') process.environment[text.substr(0, equals)] = text.substr(equals + 1);
  }
  // A server outlives the run, so it must not write to the run's journal.
  process.environment.erase(originals::kSinceVariable);
  process.environment.erase(originals::kJournalVariable);
  return process;
}

/// Whoever waits for this server tries it now, finds none, and runs the script itself.
void stop_waiting(fs::path request) { replace_file(request.replace_extension(".ready"), ""); }

}  // namespace

std::optional<std::string> ForkServers::folder() const {
  const char* const setting = std::getenv(kForkVariable);
  if (setting != nullptr && std::string_view(setting) == "0") return std::nullopt;
  return folder_.path();
}

void ForkServers::start_wanted() {
  for (const fs::path& request : fs::directory_iterator(folder_.path())) {
    if (request.extension() != ".wanted") continue;
    const auto [entry, is_new] = servers_.try_emplace(request);
    std::optional<ProcessTree>& server = entry->second;
    if (server && server->take_status()) stop_waiting(request);
    if (!is_new) continue;
    if (servers_.size() > kMostServers) {
      stop_waiting(request);
      continue;
    }
    try {
      server.emplace(read_request(request), fs::path(request).replace_extension(".log"));
    } catch (const CannotStart&) {
      stop_waiting(request);
    }
  }
}

void ForkServers::kill_forks() {
  for (auto& [request, server] : servers_) {
    if (server) server->kill_orphans();
  }
}

}  // namespace rankcheck::compare
