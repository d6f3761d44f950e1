#include "harness/commands/exec/exec.h"

#include <fmt/format.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <iostream>

#include "harness/checks/streams/deadlocks.h"
#include "harness/checks/streams/streams.h"
#include "harness/commands/exit_status.h"
#include "harness/launch/build_progress.h"
#include "harness/launch/process.h"
#include "harness/results/case_text.h"
#include "harness/support/interrupt.h"
#include "harness/support/layout.h"

namespace rankcheck::exec {
namespace {

constexpr std::chrono::milliseconds kPollPeriod{200};
/// A test may wait on purpose for a short timeout of torch's.
constexpr Seconds kPatienceForDeadlock{5};

Variables environment_for(const ExecOptions& options, const fs::path& reports) {
  Variables variables = current_environment(
      {{kGpuCountVariable, std::to_string(options.gpus)}, {kGpuReportsVariable, reports}});
  if (options.gpu_bytes) variables[kGpuBytesVariable] = std::to_string(*options.gpu_bytes);
  variables.erase("CUDA_VISIBLE_DEVICES");  // It was meant for real GPUs.
  variables.try_emplace("GLOO_SOCKET_IFNAME", "lo");
  variables[kSiteVariable] = python_folder() / "rankcheck/_watch/site";
  prepend_path(variables, "PYTHONPATH", variables[kSiteVariable]);
  preload(variables, kShimLibrary);
  preload(variables, kStandInsLibrary);  // A CPU-only torch never calls them.
  return variables;
}

/// A zombie has no working folder.
bool is_alive(int pid) {
  std::error_code gone;
  return !fs::read_symlink(fmt::format("/proc/{}/cwd", pid), gone).empty();
}

/// Ends the ranks of a deadlock, and only those, so that a test runner goes on with its next test.
class DeadlockWatch {
 public:
  void look(GpuReports& reports, Judgement& judgement) {
    std::map<std::string, Clock::time_point> still_there;
    for (JobDeadlock& each : find_deadlocks(reports.ranks, is_alive)) {
      const std::string key = fmt::format("{} {}", each.pids.front(), each.finding.detail);
      const Clock::time_point since = since_.try_emplace(key, Clock::now()).first->second;
      if (Clock::now() - since < kPatienceForDeadlock) {
        still_there[key] = since;
        continue;
      }
      for (const int pid : each.pids) ::kill(pid, SIGKILL);
      if (each.refusal) {
        reports.refusals.push_back(*std::move(each.refusal));
      } else {
        judgement.findings.push_back(std::move(each.finding));
      }
    }
    since_ = std::move(still_there);
  }

 private:
  std::map<std::string, Clock::time_point> since_;
};

ProcessTree start(const Process& process) try {
  return {process, {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}, std::nullopt};
} catch (const CannotStart& error) {
  throw UsageError(error.what());
}

/// Returns the command's wait status.
int follow(const ExecOptions& options, GpuReports& reports, Judgement& judgement) {
  const TemporaryFolder folder;
  const fs::path file = folder.path() / kGpuReportsFile;
  Variables environment = environment_for(options, file);
  BuildProgress build(environment);
  ProcessTree tree = start({options.command, environment});
  const bool ends_deadlocks = !is_ignored({.kind = "hang"}, options.ignored);
  DeadlockWatch deadlocks;
  bool has_passed_on = false;
  std::optional<int> status;
  while (!(status = tree.take_status())) {
    // The command has no terminal, so Ctrl-C has not reached it.
    if (interruption() != 0 && !std::exchange(has_passed_on, true)) {
      ::kill(tree.program(), interruption());
      wait_for_input(std::array{tree.descriptor()}, std::chrono::seconds(5));
    }
    throw_if_interrupted();
    build.relay();
    reports.read_more(file);
    if (ends_deadlocks) deadlocks.look(reports, judgement);
    wait_for_input(std::array{tree.descriptor()}, kPollPeriod);
  }
  tree.kill();
  build.relay();
  reports.read_more(file);
  return *status;
}

void print_findings(const std::vector<Finding>& findings) {
  for (const Finding& finding : findings) {
    CaseResult one;
    one.scenario = kWatchScenario;
    one.findings = {finding};
    print_error(check_and_kind(finding.check, finding.kind));
    std::cerr << printable(describe_findings(one));
  }
}

}  // namespace

int run_on_virtual_gpus(const ExecOptions& options) {
  constexpr int kSignalBase = 128;
  int own_status = 0;
  const int status = exit_status([&] {
    catch_interruptions();
    GpuReports reports;
    Judgement judgement;
    const int end = follow(options, reports, judgement);
    own_status = WIFEXITED(end) ? WEXITSTATUS(end) : kSignalBase + WTERMSIG(end);
    for (const std::string& note : judge_streams(reports, options.ignored, judgement)) {
      print_error(note);
    }
    print_findings(judgement.findings);
    const std::optional<std::string> unsupported = find_unsupported(reports);
    if (unsupported) print_error(*unsupported);
    if (!judgement.findings.empty()) return Conclusion::failed;
    return unsupported ? Conclusion::no_verdict : Conclusion::passed;
  });
  return status == 0 ? own_status : status;
}

}  // namespace rankcheck::exec
