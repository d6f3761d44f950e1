#include <fmt/format.h>
#include <gmock/gmock.h>

#include <csignal>

#include "tests/core/commands/validate/machine.h"

namespace rankcheck::validate::test {
namespace {

using testing::ElementsAre;
using testing::Field;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::SizeIs;

Assessment inventory_of(const Records& records, std::optional<int> expected_gpus = {}) {
  Hardware hardware;
  hardware.backend = Backend::nccl;
  gather_inventory(hardware, records);
  Assessment assessment;
  check_endings(hardware, records, assessment);
  check_inventory(hardware, records, expected_gpus, assessment);
  return assessment;
}

Assessment arithmetic_of(const Hardware& hardware) {
  Assessment assessment;
  check_arithmetic(hardware, /*finished=*/true, assessment);
  return assessment;
}

TEST(Inventory, NamesTheHostThatDiffers) {
  Records records = sound_inventory(3, 1);
  EXPECT_THAT(inventory_of(records, 1).findings, IsEmpty());
  records.ranks[0].sighting->host.facts["driver"] = "570";
  records.ranks[2].sighting->host.facts["kernel"] = "6.9";
  const Assessment assessment = inventory_of(records);
  EXPECT_THAT(blamed(assessment.suspects), ElementsAre("host node0: hardware/hosts-differ"));
  EXPECT_EQ(assessment.findings[0].message, "node0 has driver 570, and node1 has 580");
  EXPECT_THAT(assessment.notes, ElementsAre("node2 has kernel 6.9, and node0 has 6.8"));
}

TEST(Inventory, NamesBothOfTwoHostsThatDiffer) {
  Records records = sound_inventory(2, 1);
  records.ranks[0].sighting->host.facts["driver"] = "570";
  EXPECT_THAT(inventory_of(records).suspects, SizeIs(2));
}

TEST(Inventory, CannotPassWithAnExpectedGpuUntried) {
  Records records = sound_inventory(1, 4);
  records.ranks.resize(2);
  EXPECT_THAT(inventory_of(records).gaps, IsEmpty());
  EXPECT_THAT(inventory_of(records, 4).gaps, ElementsAre(HasSubstr("only the first 2")));
}

TEST(Endings, NameNoDeviceForAnAbortInMidTransfer) {
  Records records = sound_inventory(2, 1);
  records.ranks[1].end = {1, Ending::signalled, SIGABRT};
  records.ranks[1].activity = {Dependence::transport, "copying"};
  records.ranks[1].core_wait.reset();
  EXPECT_THAT(inventory_of(records).findings, SizeIs(1));
  EXPECT_THAT(inventory_of(records).suspects, IsEmpty());
}

TEST(Inventory, ComparesPeerAccess) {
  Records records = sound_inventory(3, 2);
  records.ranks[5].sighting->device->peer_access.clear();
  EXPECT_THAT(inventory_of(records).findings,
              ElementsAre(Field(&Finding::message,
                                "node2 has peer_access 1 of 2 pairs, and node0 has all")));
}

TEST(Inventory, FailsAHostThatHasLostItsGpus) {
  Records records = sound_inventory(2, 1);
  Sighting& seen = *records.ranks[0].sighting;
  seen.host.gpus = 0;
  seen.device.reset();
  seen.absent = "no driver";
  EXPECT_THAT(blamed(inventory_of(records).suspects),
              ElementsAre("host node0: hardware/hosts-differ"));
  EXPECT_THAT(blamed(inventory_of(records, 1).suspects),
              ElementsAre("host node0: hardware/too-few-gpus"));
  EXPECT_THAT(inventory_of(records).gaps, ElementsAre("no GPU for rank 0: no driver"));
}

TEST(Inventory, TellsApartHostsOfOneName) {
  Records records = sound_inventory(1, 2);
  records.ranks[1].sighting->boot_id = "another";
  Hardware hardware;
  gather_inventory(hardware, records);
  EXPECT_EQ(hardware.devices[1].host, "node0#2");
}

TEST(Endings, NameTheCauseAndNotItsVictims) {
  Records records = sound_inventory(1, 4);
  for (RankRecord& record : records.ranks) {
    record.end.ending = Ending::threw;
    record.error = "Connection closed by peer";
  }
  EXPECT_THAT(inventory_of(records).findings, SizeIs(4));
  EXPECT_THAT(inventory_of(records).suspects, IsEmpty());

  records.ranks[2].end = {2, Ending::signalled, SIGSEGV};
  EXPECT_THAT(inventory_of(records).findings, SizeIs(1));
  EXPECT_THAT(blamed(inventory_of(records).suspects), ElementsAre("device 2: completion/crash"));
}

TEST(Endings, CannotPassWithARankThatSaidNothing) {
  Records records = sound_inventory(1, 2);
  records.ranks[1] = {.end = {1, Ending::returned}};
  EXPECT_THAT(inventory_of(records).gaps, ElementsAre("the ranks did not finish their work"));
}

TEST(Arithmetic, OutvotesADeviceThatRoundingExcuses) {
  Hardware hardware = sound_machine(1, 3);
  EXPECT_THAT(arithmetic_of(hardware).findings, IsEmpty());
  work(hardware, 0).answers[0].digest = "bb";
  EXPECT_THAT(blamed(arithmetic_of(hardware).suspects),
              ElementsAre("device 0: hardware/disagreement"));
  hardware.devices[0].model = "A100";
  EXPECT_THAT(arithmetic_of(hardware).findings, IsEmpty());
}

TEST(Arithmetic, LeavesATieOpenUnlessTheOracleBreaksIt) {
  Hardware hardware = sound_machine(1, 2);
  work(hardware, 1).answers[0].digest = "bb";
  EXPECT_THAT(arithmetic_of(hardware).findings, SizeIs(2));
  EXPECT_THAT(arithmetic_of(hardware).suspects, IsEmpty());

  work(hardware, 1).answers[0].explained = false;
  EXPECT_THAT(arithmetic_of(hardware).findings, SizeIs(1));
  EXPECT_THAT(blamed(arithmetic_of(hardware).suspects),
              ElementsAre("device 1: hardware/wrong-result"));
}

TEST(Arithmetic, LetsTheOracleOverruleAMajority) {
  Hardware hardware = sound_machine(1, 3);
  for (const int rank : {0, 1}) work(hardware, rank).answers = {{"bb", 40, 0.5, false}};
  EXPECT_THAT(blamed(arithmetic_of(hardware).suspects),
              ElementsAre("device 0: hardware/wrong-result", "device 1: hardware/wrong-result"));
}

TEST(Arithmetic, CallsNoDeviceAStragglerForOneSlowWorkload) {
  Hardware hardware = sound_machine(1, 4);
  work(hardware, 2).timing->median_s *= 100;
  EXPECT_THAT(arithmetic_of(hardware).findings, IsEmpty());
  for (ArithmeticFigures& each : hardware.arithmetic) {
    each.timing->median_s = each.rank == 2 ? 1.3e-3 : 1e-3;
  }
  EXPECT_THAT(blamed(arithmetic_of(hardware).suspects),
              ElementsAre("device 2: hardware/straggler"));
  hardware.shared_gpus = true;
  EXPECT_THAT(arithmetic_of(hardware).findings, IsEmpty());
}

}  // namespace
}  // namespace rankcheck::validate::test
