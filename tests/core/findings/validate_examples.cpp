// The kinds of finding that `validate` adds.
#include "harness/commands/validate/like.h"
#include "tests/core/commands/validate/machine.h"
#include "tests/core/findings/examples.h"

namespace rankcheck {
namespace {

using namespace validate;
using namespace validate::test;

/// Of two hosts that are to have two GPUs each. `change` gets the second host's records.
Example of_inventory(void (*change)(RankRecord&)) {
  return [=](bool is_changed) {
    Records records = sound_inventory(2, 2);
    if (is_changed) {
      for (const int rank : {2, 3}) change(records.ranks[rank]);
    }
    Hardware hardware;
    hardware.backend = Backend::nccl;
    gather_inventory(hardware, records);
    Assessment assessment;
    check_endings(hardware, records, assessment);
    check_inventory(hardware, records, /*expected_gpus=*/2, assessment);
    return assessment.findings;
  };
}

/// Of one host with four GPUs, which is also held against a sound one.
Example of_machine(void (*change)(Hardware&)) {
  return [=](bool is_changed) {
    Hardware hardware = sound_machine(1, 4);
    const Accepted accepted{"accepted.json", "1.0", hardware};
    if (is_changed) change(hardware);
    Assessment assessment;
    check_links(hardware, assessment);
    check_arithmetic(hardware, /*finished=*/true, assessment);
    compare_bandwidth(Stage::links, hardware, accepted, /*busy=*/false, assessment);
    compare_arithmetic(hardware, accepted, "1.0", assessment);
    return assessment.findings;
  };
}

void slow_down_link(Hardware& hardware) {
  LinkFigures& slow = link(hardware, 1, 2);
  slow.alone_s = slow.timing.median_s = slow.timing.best_s *= 3;
}

void slow_down_device(Hardware& hardware) {
  for (ArithmeticFigures& each : hardware.arithmetic) {
    if (each.rank == 2) each.timing->median_s = each.timing->best_s *= 2;
  }
}

void change_result(Hardware& hardware) { work(hardware, 1).answers[0].digest = "bb"; }

}  // namespace

Examples validate_examples() {
  return {
      {"hardware/too-few-gpus", of_inventory([](RankRecord& its) { its.sighting->host.gpus = 1; })},
      {"hardware/hosts-differ",
       of_inventory([](RankRecord& its) { its.sighting->host.facts["driver"] = "570"; })},
      {"hardware/dead-device", of_inventory([](RankRecord& its) {
         its.end.ending = Ending::threw;
         its.device_error = "an illegal memory access was encountered";
       })},
      {"hardware/wrong-elements",
       of_machine([](Hardware& hardware) { link(hardware, 1, 2).tally.wrong = 1; })},
      {"hardware/unwritten", of_machine([](Hardware& hardware) {
         link(hardware, 1, 2).tally.wrong = link(hardware, 1, 2).tally.unwritten = 1;
       })},
      {"hardware/slow-link", of_machine(slow_down_link)},
      {"hardware/unrepeatable", of_machine([](Hardware& hardware) {
         work(hardware, 1).answers = {{.digest = "aa", .runs = 39}, {.digest = "bb", .runs = 1}};
       })},
      {"hardware/wrong-result",
       of_machine([](Hardware& hardware) { work(hardware, 1).answers[0].explained = false; })},
      {"hardware/disagreement", of_machine(change_result)},
      {"hardware/straggler", of_machine(slow_down_device)},
      {"hardware/unlike-bandwidth", of_machine(slow_down_link)},
      {"hardware/unlike-speed", of_machine(slow_down_device)},
      {"hardware/unlike-result", of_machine(change_result)},
  };
}

}  // namespace rankcheck
