// The kinds of race between streams.
#include "harness/checks/streams/streams.h"
#include "tests/core/findings/examples.h"

namespace rankcheck {

Examples stream_examples() {
  const auto race = [](const GpuCall& earlier, const GpuCall& later) {
    return [=](bool is_changed) {
      GpuReports reports{.peak_bytes = {{0, {{1, 1 << 21}}}}};
      if (is_changed) reports.races = {{earlier, later}};
      Judgement judgement;
      judge_streams(reports, {}, judgement);
      return judgement.findings;
    };
  };
  return {{"streams/missing-wait", race({"add"}, {"sum"})},
          {"streams/not-awaited", race({.name = "ncclSend", .is_nccl = true}, {"sum"})},
          {"streams/reused-too-early", race({.name = "add", .is_freed = true}, {"sum"})},
          {"streams/pinned-too-early", race({"copy_"}, {.name = "sum", .is_on_host = true})}};
}

}  // namespace rankcheck
