#include <fmt/format.h>

#include <csignal>

#include "harness/commands/validate/checks.h"
#include "harness/support/text.h"

namespace rankcheck::validate {
namespace {

Finding completion_finding(const char* kind, int rank, std::string message) {
  return {.check = Check::completion, .kind = kind, .rank = rank, .message = std::move(message)};
}

/// NCCL's watchdog aborts each process that meets a network error or loses a peer.
bool is_ended_by_nccl(const Hardware& hardware, const RankRecord& record) {
  return hardware.has_real_gpus() && record.end.ending == Ending::signalled &&
         record.end.code == SIGABRT && record.activity.on != Dependence::device;
}

/// A device that is dead, or a process that has gone, takes its peers with it.
void blame_first_causes(const Hardware& hardware, const Records& records, Assessment& assessment) {
  for (const RankRecord& record : records.ranks) {
    const auto [rank, ending, code] = record.end;
    const bool is_stuck =
        records.stalled_s && ending == Ending::stopped && record.activity.on == Dependence::device;
    Finding finding;
    if (record.device_error) {
      finding = hardware_finding("dead-device", rank, "its device fails a trivial kernel");
      finding.detail = fmt::format("while {}: {}", record.activity.what, record.error.value_or(""));
    } else if (is_stuck) {
      finding = hardware_finding("dead-device", rank,
                                 fmt::format("its device gave no answer for {:g} s, while {}",
                                             *records.stalled_s, record.activity.what));
    } else if (ending == Ending::signalled && !is_ended_by_nccl(hardware, record)) {
      finding = completion_finding("crash", rank, "died of " + signal_name(code));
    } else if (ending == Ending::exited) {
      finding = completion_finding("crash", rank, fmt::format("exited with status {}", code));
    } else {
      continue;
    }
    if (finding.check == Check::hardware && hardware.has_real_gpus()) {
      finding.likely = "the GPU has failed or left the bus; look for an Xid in the kernel's log";
    }
    assessment.blame(device_suspect(hardware, rank), finding);
  }
}

void report_errors(const Hardware& hardware, const Records& records, Assessment& assessment) {
  for (const RankRecord& record : records.ranks) {
    if (!record.error && !is_ended_by_nccl(hardware, record)) continue;
    Finding finding =
        completion_finding("crash", record.end.rank, "failed while " + record.activity.what);
    finding.detail =
        record.error.value_or("it aborted, as NCCL does on an error; its log says more");
    assessment.findings.push_back(finding);
  }
}

void report_hang(const Hardware& hardware, const Records& records, Assessment& assessment) {
  for (const RankRecord& record : records.ranks) {
    const int rank = record.end.rank;
    if (record.end.ending != Ending::stopped || record.activity.on != Dependence::transport) {
      continue;
    }
    Finding finding = completion_finding(
        "hang", rank,
        fmt::format("stuck for {:g} s while {}", *records.stalled_s, record.activity.what));
    finding.likely = "a link is down or filtered, or a device has stopped in mid-transfer";
    if (const std::optional<int> peer = record.activity.peer) {
      assessment.blame(link_suspect(hardware, std::minmax(rank, *peer)), finding);
    } else {
      assessment.findings.push_back(finding);
    }
  }
}

}  // namespace

void check_endings(const Hardware& hardware, const Records& records, Assessment& assessment) {
  if (records.finished()) return;
  const std::size_t before = assessment.findings.size();
  const auto is_unexplained = [&] { return assessment.findings.size() == before; };
  blame_first_causes(hardware, records, assessment);
  if (is_unexplained()) report_errors(hardware, records, assessment);
  if (is_unexplained() && records.stalled_s) report_hang(hardware, records, assessment);
  if (is_unexplained()) assessment.gaps.emplace_back("the ranks did not finish their work");
}

}  // namespace rankcheck::validate
